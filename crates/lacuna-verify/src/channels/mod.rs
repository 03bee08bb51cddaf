//! An experiment for each channel beyond memory and disk. Memory is sealed, so whatever is found lies
//! outside Lacuna. Each control is the same work, done by an ordinary program of the host's.

mod desktop;
mod direct;
mod files;
mod input;
mod network;
mod sound;
mod usb;

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::endings::{EndingKind, KILLED};
use crate::report::{ControlResult, ExperimentResult, KernelKind};
use crate::scanner::{Copies, marker};
use crate::scripts::{FILL, in_cgroup, kill_cgroup};
use crate::trial::{POWER_OFF, TrialEnding};
use crate::{DrivenProcess, SearchableHost, wait_until};

/// The seeds of the markers of a session and of a control follow the channel's name.
const SIDES: [&str; 2] = ["lacuna", "control"];

pub struct Experiment {
    pub channel: &'static str,
    /// A script that gives the host what the channel needs.
    prepare: &'static str,
    /// Then plugs devices in or out.
    arrange_devices: fn(&SearchableHost) -> Result<()>,
    /// What `doctor` must know to give the level.
    route: &'static str,
    command: &'static str,
    /// Otherwise an ordinary user runs the command.
    is_roots: bool,
    /// Gets the seed, and the shell of the guest or of the control.
    plant: fn(&SearchableHost, &str, &mut DrivenProcess, Side) -> Result<()>,
    /// The forms in which the seed's marker could be left.
    forms: fn(&str) -> Vec<Vec<u8>>,
    /// How many AES keys the session has at least, for its channels.
    keys: usize,
    is_killed: bool,
    control: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Guest,
    Host,
}

fn wait_while_it_runs(
    shell: &mut DrivenProcess,
    what: &str,
    is_so: impl Fn() -> Result<bool>,
) -> Result<()> {
    wait_until(what, || shell.ask(":").and_then(|_| is_so()))
}

fn as_it_is(seed: &str) -> Vec<Vec<u8>> {
    vec![marker(seed)]
}

pub const ALL: &[Experiment] = &[
    files::CONSOLE,
    files::FILES,
    files::TOKEN,
    network::BRIDGE,
    network::GATEWAY,
    sound::CARD,
    usb::STICK,
    usb::KEYBOARD,
    desktop::DISPLAY,
    desktop::CLIPBOARD,
    direct::SCREEN,
    input::KEYBOARD,
    input::TOUCHPAD,
];

/// What `state/` and `images/` do not hold, the host never reads.
pub fn write_files(folder: &Path) -> Result<()> {
    for side in SIDES {
        files::write(&folder.join("images"), side)?;
        network::write(folder, side)?;
        usb::write(folder, side)?;
    }
    network::link_gateway(&folder.join("state"))
}

/// QEMU runs in `state/`.
pub fn equip(qemu: &mut Command, state: &Path) {
    crate::machine_control::add(qemu, state);
    let devices =
        [network::DEVICES, sound::DEVICES, usb::DEVICES, desktop::DEVICES, direct::DEVICES];
    qemu.args(devices.iter().flat_map(|options| options.split_whitespace()));
}

impl Experiment {
    pub fn unfinished(&self) -> (ExperimentResult, ControlResult) {
        let way = if self.is_killed { EndingKind::KillAll } else { EndingKind::PowerOff };
        (
            ExperimentResult::unfinished(self.channel, KernelKind::Modules, way.name()),
            ControlResult::unfinished(self.control),
        )
    }

    /// A channel's experiments need markers and cgroups of their own, so each is told how many came `earlier`.
    pub fn run(
        &self,
        host: &SearchableHost,
        earlier: usize,
    ) -> Result<(ExperimentResult, ControlResult)> {
        let again = "again-".repeat(earlier);
        let [ours, control] = SIDES.map(|side| format!("{}-{again}{side}", self.channel));
        host.sh(&format!("PATH=$PATH:/emulated; {}", self.prepare))?;
        (self.arrange_devices)(host)?;
        Ok((self.run_session(host, &ours)?, self.run_control(host, &control)?))
    }

    fn run_session(&self, host: &SearchableHost, seed: &str) -> Result<ExperimentResult> {
        let Self { channel, route, command, .. } = *self;
        let doctor = format!("as-tester \"env {} lacuna doctor --json {route}\"", desktop::CLIENT);
        let level = host.diagnose(&doctor)?.channel(channel)?.level.clone();
        let mut older_keys = host.keys()?;
        // NIST SP 800-90A fixes this key, so each program that uses OpenSSL expands it, as the gateway's tor does.
        older_keys.insert(std::array::from_fn(|index| index.to_le_bytes()[0]));
        let shell = if self.is_roots { "sh -c" } else { "as-tester" };
        let mut guest =
            host.enter(&format!("{}; {shell} \"{command} {route}\"", in_cgroup(seed, 1000)))?;
        guest.ask(FILL)?;
        (self.plant)(host, seed, &mut guest, Side::Guest)?;
        wait_while_it_runs(&mut guest, "the markers are planted", || {
            Ok(self.search(host, seed)?.ram > 0)
        })?;
        let (keys, kill) = (&host.keys()? - &older_keys, kill_cgroup(seed));
        let (ending, status) =
            if self.is_killed { (TrialEnding::Run(&kill), KILLED) } else { (POWER_OFF, 0) };
        Ok(ExperimentResult {
            level,
            is_complete: ending.apply(host, guest)? == status,
            found: self.search(host, seed)?,
            // One more is the swap module's.
            has_lost_sight_of_keys: keys.len() <= self.keys,
            keys_left: Some(host.search_keys(keys)?),
            ..self.unfinished().0
        })
    }

    fn run_control(&self, host: &SearchableHost, seed: &str) -> Result<ControlResult> {
        let mut shell = host.spawn(&format!("{}; exec sh 2>&1", in_cgroup(seed, 1000)))?;
        shell.enter_shell()?;
        shell.ask(FILL)?;
        (self.plant)(host, seed, &mut shell, Side::Host)?;
        TrialEnding::Run(&kill_cgroup(seed)).apply(host, shell)?;
        let found = self.search(host, seed)?;
        Ok(ControlResult { name: self.control, found, is_complete: found != Copies::NONE })
    }

    fn search(&self, host: &SearchableHost, seed: &str) -> Result<Copies> {
        (self.forms)(seed).iter().map(|form| Ok(host.search([form])?[0])).sum()
    }
}
