//! An experiment for each channel beyond memory and disk. Memory is sealed, so whatever is found lies
//! outside Lacuna. Each control is the same work, done by an ordinary program of the host's.

mod desktop;
mod files;
mod network;
mod sound;
mod usb;

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use lacuna_protocol::packages::{ALSA_UTILS, XCLIP, XDOTOOL, XVFB, advice};

use crate::endings::Way;
use crate::report::{Finding, Kernel};
use crate::scanner::{Copies, marker};
use crate::scripts::{FILL, in_cgroup, kill_cgroup};
use crate::trial::{Ending, POWER_OFF};
use crate::{Host, Process, wait_until};

/// The seeds of the markers of a session and of a control follow the channel's name.
const SIDES: [&str; 2] = ["lacuna", "control"];

pub struct Experiment {
    pub channel: &'static str,
    /// A script that gives the host what the channel needs.
    prepare: &'static str,
    /// What `doctor` must know to give the level.
    route: &'static str,
    /// What an ordinary user runs.
    command: &'static str,
    /// Gets the seed, and the shell of the guest or of the control.
    plant: fn(&Host, &str, &mut Process, Side) -> Result<()>,
    /// The forms in which the seed's marker could be left.
    forms: fn(&str) -> Vec<Vec<u8>>,
    is_killed: bool,
    pub control: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Guest,
    Host,
}

fn as_it_is(seed: &str) -> Vec<Vec<u8>> {
    vec![marker(seed)]
}

/// Fails if a program that they need is missing.
pub fn all() -> Result<&'static [Experiment]> {
    let needs = [("aplay", ALSA_UTILS), ("Xvfb", XVFB), ("xdotool", XDOTOOL), ("xclip", XCLIP)];
    let lacks = |program| !Path::new("/usr/bin").join(program).exists();
    let missing: Vec<_> = needs.into_iter().filter(|it| lacks(it.0)).map(|it| it.1).collect();
    ensure!(missing.is_empty(), "--all needs some more programs; {}", advice(&missing));
    Ok(&[
        files::CONSOLE,
        files::FILES,
        files::TOKEN,
        network::BRIDGE,
        sound::CARD,
        usb::STICK,
        usb::KEYBOARD,
        desktop::DISPLAY,
        desktop::CLIPBOARD,
    ])
}

/// What `state/` and `images/` do not hold, the host never reads.
pub fn write_files(folder: &Path) -> Result<()> {
    for side in SIDES {
        files::write(&folder.join("images"), side)?;
        network::write(folder, side)?;
        usb::write(folder, side)?;
    }
    Ok(())
}

/// QEMU runs in `state/`.
pub fn equip(qemu: &mut Command, state: &Path) {
    crate::machine_control::add(qemu, state);
    let devices = [network::DEVICES, sound::DEVICES, usb::DEVICES, desktop::DEVICES];
    qemu.args(devices.iter().flat_map(|options| options.split_whitespace()));
}

impl Experiment {
    pub fn run(&self, host: &Host) -> Result<(Finding, Copies)> {
        let Self { channel, route, .. } = *self;
        let [ours, control] = SIDES.map(|side| format!("{channel}-{side}"));
        host.sh(&format!("PATH=$PATH:/emulated; {}", self.prepare))?;
        let doctor = format!("as-tester \"env {} lacuna doctor --json {route}\"", desktop::CLIENT);
        let (level, _) = host.finding(&doctor, channel)?;

        let older_keys = host.keys()?;
        let command = format!("{}; as-tester \"{} {route}\"", in_cgroup(&ours, 1000), self.command);
        let mut guest = host.enter(&command)?;
        self.plant_until_found(host, &ours, &mut guest, Side::Guest)?;
        let keys = &host.keys()? - &older_keys;
        let kill = kill_cgroup(&ours);
        let (way, ending) = if self.is_killed {
            (Way::KillAll, Ending::Run(&kill))
        } else {
            (Way::PowerOff, POWER_OFF)
        };
        ending.apply(host, guest)?;
        let finding = Finding {
            channel,
            kernel: Kernel::Modules,
            ending: way.name(),
            level,
            found: self.search(host, &ours)?,
            has_lost_sight_of_keys: keys.is_empty(),
            keys_left: host.search_keys(keys)?,
            may_stay_in_ram: false,
        };

        let mut shell = host.spawn(&format!("{}; exec sh 2>&1", in_cgroup(&control, 1000)))?;
        shell.enter_shell()?;
        self.plant_until_found(host, &control, &mut shell, Side::Host)?;
        Ending::Run(&kill_cgroup(&control)).apply(host, shell)?;
        Ok((finding, self.search(host, &control)?))
    }

    fn plant_until_found(
        &self,
        host: &Host,
        seed: &str,
        shell: &mut Process,
        side: Side,
    ) -> Result<()> {
        shell.ask(FILL)?;
        (self.plant)(host, seed, shell, side)?;
        let is_found = || Ok(self.search(host, seed)?.ram > 0);
        // A control that finds nothing is a result.
        if side == Side::Host { Ok(()) } else { wait_until("the markers are planted", is_found) }
    }

    fn search(&self, host: &Host, seed: &str) -> Result<Copies> {
        (self.forms)(seed).iter().map(|form| Ok(host.search([form])?[0])).sum()
    }
}
