//! `make bench`: measures each figure beside its peer, and writes it into docs/performance.md. Arguments choose
//! some by name.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../crates/lacuna-monitor/tests/agent_service/session.rs"]
mod agent_service_rig;
mod bridge;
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
#[path = "../tests/network/tap.rs"]
mod tap;
mod token;
mod wipe;
mod workloads;

use std::process::ExitCode;

use crate::measure::Row;
use crate::record::Figure;
use crate::record::Place::{self, Emulated, Kvm, Native, Source};

type Benchmark = (&'static str, Place, fn() -> Vec<Row>);

const BENCHMARKS: [Benchmark; 28] = [
    ("lines", Source, lines::count),
    ("disk", Native, disk::run),
    ("wipe", Native, wipe::run),
    ("frame", Native, display::frame),
    ("decrypt", Native, display::decrypt),
    ("window", Native, display::window),
    ("sound", Native, sound::run),
    ("nat", Native, nat::run),
    ("token", Native, token::run),
    ("scan", Native, scan::run),
    ("start", Kvm, session::start),
    ("workloads", Kvm, workloads::run),
    ("memory", Emulated, session::memory),
    ("files", Emulated, exec::files),
    ("exec", Emulated, exec::start_and_search),
    ("restore", Emulated, checkpoints::restore),
    ("opening", Kvm, opening::run),
    ("fork", Emulated, fork::run),
    ("child", Emulated, child::run),
    ("eight", Kvm, density::eight_at_once),
    ("density", Emulated, density::memory),
    ("scaling", Emulated, scaling::run),
    ("bridge", Emulated, bridge::run),
    ("gateway", Emulated, gateway::run),
    ("standard", Emulated, standard::run),
    ("switch", Emulated, hardware::switch),
    ("cpu", Emulated, hardware::cpu_use),
    ("swap", Emulated, swap::run),
];

fn main() -> ExitCode {
    if std::env::var_os(nat::APART).is_some() {
        println!("{}", serde_json::to_string(&nat::run_apart()).unwrap());
        return ExitCode::SUCCESS;
    }
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = BENCHMARKS.map(|(name, ..)| name);
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no benchmark {unknown}; choose from {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    for (name, place, run) in BENCHMARKS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            let place = if place == Kvm && !site::has_kvm() { Emulated } else { place };
            let figure = Figure::new(place, run());
            println!("\n{name}\n\n{}", figure.table());
            record::keep(name, figure);
        }
    }
    ExitCode::SUCCESS
}
