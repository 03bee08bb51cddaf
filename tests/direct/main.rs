//! `--display direct`, on the lab's own screen and keyboard.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod console;
mod desktop;
mod drivers;
mod gnome_and_kde;
mod standard;
mod volume;
mod whole;

use lacuna_lab::experiment::FILL;
use lacuna_lab::residue::marker_in_guest;
use lacuna_lab::seat::{self, Screenshot};
use lacuna_lab::{Lab, Plan, Process, probe_guest};

const HOST: Plan = Plan {
    with_lacuna_modules: true,
    modules: seat::DESKTOP_MODULES,
    make_images: probe_guest::make_with_agent,
    equip: seat::add_virtio_gpu,
    ..Plan::named("direct")
};

/// The serial console lets a test drive the guest.
fn command() -> String {
    format!("{} --display direct --audio none --console", probe_guest::run_in_lab())
}

/// Has the guest fill its screen with the seed's marker, and waits until the host's shows that.
fn show_marker(lab: &Lab, guest: &mut Process, seed: &str) -> Screenshot {
    // Linux does not flush a write of exactly one row.
    let write = "dd of=/dev/fb0 bs=64k iflag=fullblock 2>/dev/null";
    guest.ask(&format!("{FILL}; (fill {} 400 | {write})", marker_in_guest(seed)));
    Screenshot::once(lab, seed, |screen| screen.shows_marker(seed))
}

/// Types a line on the host's keyboard, which the guest must get.
fn type_to_guest(lab: &Lab, guest: &mut Process, line: &str) {
    guest.ask("stty -echo </dev/tty1; timeout 60 head -n 1 /dev/tty1 >/tmp/typed & sleep 1");
    seat::type_text(lab, &format!("{line}\n"));
    assert_eq!(guest.ask("wait $!; cat /tmp/typed"), line);
}

fn display_level(lab: &Lab) -> String {
    let report = lab.sh("lacuna doctor --json --display direct");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let mut rows = report["channels"].as_array().unwrap().iter();
    rows.find(|row| row["channel"] == "display").unwrap()["level"].as_str().unwrap().into()
}
