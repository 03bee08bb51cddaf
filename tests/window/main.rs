//! The window and its sound, with `--emulate`, on displays and a sound server that the tests start.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod bar;
mod desktops;
mod endings;
mod files;
mod firmware;
mod messages;
mod recovery;
mod rig;
mod sandbox;
mod sound;
mod standard;
mod stream;
mod suspend;
mod working;

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use lacuna_images::recipe::STARTER;
use lacuna_lab::{Process, native_spawn, probe_guest};

/// Two emulators at once would starve each other.
fn in_turn(case: impl FnOnce(&Path)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    case(tempfile::tempdir().unwrap().path());
}

/// Runs the probe guest with this `lacuna`, and waits for its shell.
fn boot_probe(folder: &Path, lacuna: &mut Command, options: &[&str]) -> Process<'static> {
    probe_guest::make(folder);
    lacuna
        .args(["run", "--emulate", "--net=none", "--console", "--memory=256", "--initrd=initrd"])
        .args(options);
    lacuna
        .args(["--cmdline", probe_guest::CMDLINE, "--kernel"])
        .arg(STARTER.get().unwrap().join("kernel"));
    let mut guest = native_spawn(lacuna);
    guest.enter_guest();
    guest
}
