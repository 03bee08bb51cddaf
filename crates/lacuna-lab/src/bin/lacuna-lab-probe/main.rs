//! Small programs that tests and benchmarks run inside the lab. A failed check is a panic.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod bases;
mod charged;
mod file_speed;
mod input_reader;
mod memory_speed;
mod ports;
mod provoke;
mod rules;
mod scan_forms;
mod session;
mod stress;
mod swap_speed;
mod usb_claims;

use lacuna_lab::traffic;

fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["behave", server, count] => {
            traffic::behaves_as_a_real_network(server.parse().unwrap(), count.parse().unwrap());
        }
        ["charged", cgroup] => charged::print_kernel_pages(cgroup),
        ["cipher-time"] => ports::print_cipher_time(),
        ["file-speed", mib] => file_speed::run(mib.parse().unwrap()),
        ["input-reader", kind, doubts] => {
            input_reader::serve(kind == "window", doubts.parse().unwrap())
        }
        ["input-rules", keyboard] => {
            input_reader::a_reader_gets_only_what_its_files_allow(keyboard)
        }
        ["memory-speed", work] => memory_speed::run(work == "write"),
        ["mergeable", program, ref arguments @ ..] => provoke::run_mergeable(program, arguments),
        ["move", server, mb] => traffic::moves_intact(server.parse().unwrap(), mb.parse().unwrap()),
        ["nudge"] => provoke::nudge(),
        ["restore-fpu"] => provoke::restore_fpu(),
        ["rule", name] => rules::check(name),
        ["scan-forms"] => scan_forms::run(),
        ["serve", ref addresses @ ..] => {
            traffic::serve(&Vec::from_iter(addresses.iter().map(|it| it.parse().unwrap())));
            loop {
                std::thread::park();
            }
        }
        ["speed", server, work, size] => {
            println!("{}", traffic::speed(server.parse().unwrap(), work, size.parse().unwrap()));
        }
        ["stress", seed, rounds] => stress::run(seed.parse().unwrap(), rounds.parse().unwrap()),
        ["stress-worker", seed] => stress::work(seed.parse().unwrap()),
        ["swap-speed", kind, mib] => swap_speed::run(kind == "private", mib.parse().unwrap()),
        _ => panic!("unknown probe"),
    }
}
