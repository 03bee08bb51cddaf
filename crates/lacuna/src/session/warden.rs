//! The warden's loop. It outlives the monitor and wipes, and never reads the session's memory.

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use lacuna_erase::module::EndedBy;
use lacuna_protocol::hardware::InputHolder;
use lacuna_protocol::{MonitorCommand, ProcessEnding, ProcessEvent, WardenLink};

use super::control_server::ControlServer;
use super::desktop::DesktopSupervisor;
use super::wakeup::{Wakeup, exit_status};
use crate::host::hardware::HostDevices;
use crate::host::network::NetworkWatcher;
use crate::process::{MonitorProcess, describe_death};
use crate::ui::message::say;

/// Returns the exit status for `lacuna`, once the wipe is done. `emulated_status` gives that of the command in the
/// emulated host. The arguments are dropped last to first, so even after an error the monitor is the last to go.
pub fn supervise(
    mut monitor: MonitorProcess,
    mut desktop: Option<DesktopSupervisor>,
    network_watcher: Option<NetworkWatcher>,
    hardware: &mut HostDevices,
    mut control_server: ControlServer,
    emulated_status: Option<&dyn Fn() -> Result<u8>>,
) -> Result<u8> {
    let link = WardenLink::new(monitor.as_fd().try_clone_to_owned()?);
    // A monitor that does not know the host's new networks would let the guest into them.
    let tell = move |now| link.send(&MonitorCommand::Moved(now)).unwrap_or_else(|_| link.close());
    let silent_peers = network_watcher.map(|it| it.follow(tell)).transpose()?;
    let ending = loop {
        match control_server.wait(monitor.as_fd(), desktop.as_mut(), hardware.source())? {
            Wakeup::End(outcome) => break Some(outcome),
            Wakeup::Switch => monitor.send_hardware(hardware.switch()),
            // If the monitor has died, its link says so next.
            Wakeup::NewDesktop(stream) => drop(monitor.send(&MonitorCommand::Desktop(stream))),
            Wakeup::Plugged => monitor.send_hardware(hardware.newcomers()),
            Wakeup::Monitor => match monitor.receive()? {
                Some(ProcessEvent::Notice(text)) => say(&text),
                Some(ProcessEvent::Ended(ending)) => {
                    let status = match (ending, emulated_status) {
                        (ProcessEnding::PoweredOff, Some(status)) => status(),
                        (ending, _) => exit_status(ending),
                    };
                    break Some(status.and_then(|it| control_server.conclude(it)));
                }
                Some(ProcessEvent::PeerIsSilent(peer)) => {
                    silent_peers.iter().for_each(|it| _ = it.try_send(peer))
                }
                Some(ProcessEvent::InputTaken) => {
                    desktop.iter_mut().for_each(|it| it.show_holder(InputHolder::Session))
                }
                Some(ProcessEvent::InputReturned) => {
                    desktop.iter_mut().for_each(|it| it.show_holder(InputHolder::Host));
                    hardware.input_returned();
                }
                _ => break None,
            },
        }
    };
    desktop.iter().for_each(DesktopSupervisor::dismiss);
    let (status, ended_by) = monitor.finish().context("the wipe is incomplete")?;
    desktop.iter_mut().try_for_each(DesktopSupervisor::finish)?;
    let cause = match (ended_by, ending) {
        (EndedBy::Hibernation, _) => "the host began to hibernate".into(),
        (EndedBy::Shutdown, _) => "the host began to shut down".into(),
        (EndedBy::BadSwap, _) => {
            "a page of the session was changed in swap, or could not be read".into()
        }
        (EndedBy::Owner, Some(ending)) => return ending,
        (EndedBy::Owner, None) => describe_death("the monitor", status),
    };
    ensure!(emulated_status.is_none(), "{cause}; the session is over");
    bail!("{cause}; the session is over, and its memory is wiped")
}
