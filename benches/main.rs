//! Measures each figure beside its peer. `make bench` prints those that need no lab, and `make figures` writes all into the docs.
//! Arguments choose some by name.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../crates/lacuna-monitor/tests/agent_service/session.rs"]
mod agent_service_rig;
mod bridge;
mod builds;
mod checkpoints;
mod child;
mod density;
mod desktop_process;
mod disk;
mod display;
mod exec;
mod fork;
mod gateway;
mod hardware;
mod lines;
mod measure;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/network/namespace.rs"]
mod namespace;
mod nat;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/network/rig.rs"]
mod network_rig;
mod opening;
mod plot;
mod record;
#[path = "../tests/window/rig.rs"]
mod rig;
mod scaling;
mod scan;
mod session;
mod site;
mod sound;
mod standard;
mod swap;
mod table;
#[path = "../tests/network/tap.rs"]
mod tap;
mod token;
mod wipe;
mod workloads;

use std::panic::catch_unwind;
use std::process::ExitCode;

use crate::measure::Row;
use crate::record::Place::{self, Emulated, Kvm, Native, Source};
use crate::record::{Figure, this_machine};

/// The text names the programs that it needs beside Lacuna.
type Benchmark = (&'static str, Place, &'static str, fn() -> Vec<Row>);

const QEMU: &str = "qemu-system-x86_64";
const BENCHMARKS: [Benchmark; 29] = [
    ("lines", Source, "", lines::count),
    ("disk", Native, "qemu-img qemu-io", disk::run),
    ("wipe", Native, "", wipe::run),
    ("frame", Native, "", display::frame),
    ("decrypt", Native, "", display::decrypt),
    ("window", Native, "Xvfb", display::window),
    ("sound", Native, "pulseaudio pactl", sound::run),
    ("nat", Native, "slirp4netns pasta", nat::run),
    ("token", Native, "openssl", token::run),
    ("scan", Native, "", scan::run),
    ("builds", Native, "", builds::run),
    ("start", Kvm, QEMU, session::start),
    ("workloads", Kvm, "qemu-system-x86_64 Xvfb xdotool mmdebstrap fakeroot", workloads::run),
    ("memory", Emulated, QEMU, session::memory),
    ("files", Emulated, QEMU, exec::files),
    ("exec", Emulated, QEMU, exec::start_and_search),
    ("restore", Emulated, QEMU, checkpoints::restore),
    ("opening", Kvm, "Xvfb xdotool", opening::run),
    ("fork", Emulated, QEMU, fork::run),
    ("child", Emulated, QEMU, child::run),
    ("eight", Kvm, QEMU, density::eight_at_once),
    ("density", Emulated, QEMU, density::memory),
    ("scaling", Emulated, QEMU, scaling::run),
    ("bridge", Emulated, QEMU, bridge::run),
    ("gateway", Emulated, QEMU, gateway::run),
    ("standard", Emulated, QEMU, standard::run),
    ("switch", Emulated, QEMU, hardware::switch),
    ("cpu", Emulated, QEMU, hardware::cpu_use),
    ("swap", Emulated, QEMU, swap::run),
];

fn is_installed(program: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| folder.join(program).is_file())
}

fn main() -> ExitCode {
    if std::env::var_os(nat::APART).is_some() {
        println!("{}", serde_json::to_string(&nat::run_apart()).unwrap());
        return ExitCode::SUCCESS;
    }
    let (options, chosen): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let is_for_docs = options.iter().any(|it| it == "--for-docs");
    let names = BENCHMARKS.map(|(name, ..)| name);
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no benchmark {unknown}; choose from {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    let (mut figures, mut remarks, mut status) = (Vec::new(), String::new(), ExitCode::SUCCESS);
    for (name, wanted, programs, run) in BENCHMARKS {
        let place = if wanted == Kvm && !site::has_kvm() { Emulated } else { wanted };
        let is_usual = chosen.is_empty() && (is_for_docs || matches!(wanted, Native | Kvm));
        if !is_usual && !chosen.iter().any(|word| word == name) {
            continue;
        }
        if is_usual && !is_for_docs && place == Emulated {
            remarks += &format!("- `{name}` needs KVM.\n");
        } else if let Some(missing) = programs.split_whitespace().find(|it| !is_installed(it)) {
            remarks +=
                &format!("- `{name}` needs {missing}, which `make bench-packages` installs.\n");
        } else if let Ok(rows) = catch_unwind(run) {
            let figure = Figure { place, machine: this_machine(), rows };
            if is_for_docs {
                record::keep(name, &figure);
            }
            figures.push((name, figure));
        } else {
            remarks += &format!("- `{name}` has failed.\n");
            status = ExitCode::FAILURE;
        }
    }
    let (version, table) = (lacuna_protocol::VERSION, table::of_all(&figures));
    print!("\nLacuna {version} on {}\n\n{table}\n{remarks}", this_machine());
    status
}
