//! Runs each argument as a script in a new lab, for trying things out.

use lacuna_lab::{Finished, Plan, SharedLab};

fn main() {
    SharedLab::new(Plan { with_lacuna_modules: true, ..Plan::named("by-hand") }).with(|lab| {
        for script in std::env::args().skip(1) {
            let Finished { status, output, errors } = lab.try_sh(&script);
            println!("{output}{errors}[exit {status}]");
        }
    });
}
