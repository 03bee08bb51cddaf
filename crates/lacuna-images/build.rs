//! Compiles what runs in guests, under its own profile: the agent as a static program, and the PKCS#11 module.

use std::env::{var_os, vars_os};
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";
/// What Cargo is told, the file that it makes, and that file's name here.
const PARTS: [(&str, &str, &str); 2] = [
    (
        "--package=lacuna-guest --bin=lacuna-agent -- -Ctarget-feature=+crt-static",
        "lacuna-agent",
        "lacuna-agent",
    ),
    ("--package=lacuna-pkcs11", "liblacuna_pkcs11.so", "lacuna-pkcs11.so"),
];

fn main() -> Result<(), Box<dyn Error>> {
    for source in [
        "../lacuna-base",
        "../lacuna-guest",
        "../lacuna-pkcs11",
        "../../Cargo.lock",
        "../../Cargo.toml",
    ] {
        println!("cargo::rerun-if-changed={source}");
    }
    let [cargo, output] =
        ["CARGO", "OUT_DIR"].map(|name| var_os(name).map(PathBuf::from).ok_or(name));
    let (cargo, output) = (cargo?, output?);
    // Beside the profiles' folders, so that they share one build.
    let folder = output.ancestors().nth(4).unwrap_or(&output).join("guest");
    let is_for_the_host =
        |name: &str| name.starts_with("CARGO_BUILD_") || name == "RUSTC_WORKSPACE_WRAPPER";
    for (choice, made, name) in PARTS {
        let mut command = Command::new(&cargo);
        command.args(["rustc", "--locked", "--profile=guest", "--target", TARGET]);
        command.arg("--target-dir").arg(&folder).args(choice.split(' '));
        for (name, _) in vars_os().filter(|(name, _)| name.to_str().is_some_and(is_for_the_host)) {
            command.env_remove(name);
        }
        let status = command.env("CARGO_ENCODED_RUSTFLAGS", "").status()?;
        status.success().then_some(()).ok_or(format!("{name} did not compile"))?;
        std::fs::copy(folder.join(TARGET).join("guest").join(made), output.join(name))?;
    }
    Ok(())
}
