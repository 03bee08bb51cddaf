//! Small programs that tests and benchmarks run inside the lab. A failed check is a panic.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

mod charged;
mod fragment;
mod provoke;
mod rules;
mod session;
mod stress;
mod swap_speed;

fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["charged", cgroup] => charged::print_kernel_pages(cgroup),
        ["fragment"] => fragment::run().unwrap(),
        ["nudge"] => provoke::nudge(),
        ["restore-fpu"] => provoke::restore_fpu(),
        ["rule", name] => rules::check(name),
        ["stress", seed, rounds] => stress::run(seed.parse().unwrap(), rounds.parse().unwrap()),
        ["stress-worker", seed] => stress::work(seed.parse().unwrap()),
        ["swap-speed", kind, mib] => swap_speed::run(kind == "private", mib.parse().unwrap()),
        _ => panic!("unknown probe"),
    }
}
