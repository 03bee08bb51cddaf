//! Compiles the agent as a static program, which Cargo cannot do for one target of a build.

use std::env::var_os;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const SOURCES: [&str; 3] = [
    "src/bin/lacuna-agent.rs",
    "../lacuna-protocol/src/agent.rs",
    "../lacuna-protocol/src/chord.rs",
];
const SETTINGS: [&str; 6] = [
    "target-feature=+crt-static",
    "opt-level=s",
    "panic=abort",
    "lto",
    "codegen-units=1",
    "strip=symbols",
];

fn main() -> Result<(), Box<dyn Error>> {
    SOURCES.iter().for_each(|source| println!("cargo::rerun-if-changed={source}"));
    let [compiler, folder] = ["RUSTC", "OUT_DIR"].map(|name| var_os(name).ok_or(name));
    let mut command = Command::new(compiler?);
    command
        .args(["--edition=2024", SOURCES[0], "-o"])
        .arg(Path::new(&folder?).join("lacuna-agent"));
    let status = command.args(SETTINGS.map(|setting| format!("-C{setting}"))).status()?;
    Ok(status.success().then_some(()).ok_or("the guest's agent did not compile")?)
}
