//! Starts the monitor, opens files for it, outlives it, and wipes. It never reads the session's memory.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use lacuna_erase::module::EndedBy;
use lacuna_protocol::hardware::{HardwareCommand, Holder};
use lacuna_protocol::network::TunnelFacts;
use lacuna_protocol::token::PublicKey;
use lacuna_protocol::{
    Backends, Descriptor, Ending, ImageFacts, Machine, MonitorCommand, Needs, ProcessEvent, Share,
    WardenLink,
};
use nix::sys::signal::Signal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::control_server::{ControlServer, Wakeup};
pub use super::desktop::{Desktop, DesktopSetup, renderer};
use crate::host::hardware::Hardware;
use crate::host::image::{Chain, open_quietly};
use crate::host::network::NetlinkWatcher;
use crate::host::protection::Protection;
use crate::process::child_process::ChildProcess;
pub use crate::process::message_box::MessageBoxWindow;
use crate::ui::message::say;

/// Dropping it ends the monitor and wipes.
pub struct Warden {
    monitor: ChildProcess<MonitorCommand>,
}

pub fn exit_status(ending: Ending) -> Result<u8> {
    match ending {
        Ending::PoweredOff | Ending::Stopped => Ok(0),
        Ending::Signal(number) => Ok(number.saturating_add(128)),
        Ending::Failed(cause) => bail!(cause),
    }
}

pub fn describe_death(who: &str, status: ExitStatus) -> String {
    match status.signal().map(Signal::try_from) {
        Some(Ok(signal)) => format!("{who} was killed by {signal}"),
        _ => format!("{who} ended unexpectedly"),
    }
}

/// It hangs up when the monitor dies.
impl AsFd for Warden {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.monitor.link.as_fd()
    }
}

impl Warden {
    /// Without protection the monitor is good only for looking at an image.
    pub fn start(
        protection: Option<&Protection>,
        needs: Needs,
        share: Option<Share>,
    ) -> Result<Self> {
        lacuna_erase::process::forbid_core_dumps()?;
        // Each 64 MiB of pinned memory takes a descriptor, and so does each of NAT's flows.
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

        let mut monitor = ChildProcess::start("lacuna-monitor", Command::env_clear)?;
        let memory = match protection.map(|protection| &protection.module) {
            Some(Ok(session)) => monitor.give_session(session.try_clone()?)?,
            _ => monitor.give_memfd(protection)?,
        };
        let warden = Self { monitor };
        warden.order(&MonitorCommand::Adopt { memory, needs, share })?;
        Ok(warden)
    }

    fn order(&self, order: &MonitorCommand) -> Result<()> {
        self.monitor.link.send(order).context("cannot instruct the monitor")
    }

    /// If the monitor has died, its link says so next.
    fn delegate(&self, commands: Vec<HardwareCommand>) {
        let _ = commands
            .into_iter()
            .try_for_each(|command| self.order(&MonitorCommand::Hardware(command)));
    }

    /// Has the monitor check an image.
    pub fn open_image(
        &self,
        path: &Path,
        allow_backing: &[PathBuf],
    ) -> Result<(Chain, ImageFacts)> {
        let (mut chain, file) = Chain::start(path, allow_backing)?;
        self.order(&MonitorCommand::OpenImage(Descriptor::new(file)))?;
        loop {
            match self.monitor.link.receive()? {
                Some(ProcessEvent::NeedBacking(name)) => self
                    .order(&MonitorCommand::Backing(Descriptor::new(chain.open_backing(&name)?)))?,
                Some(ProcessEvent::ImageOpened(facts)) => return Ok((chain, facts)),
                Some(ProcessEvent::BadImage { layer, cause }) => {
                    bail!("{}: {cause}", chain.name(layer))
                }
                _ => bail!("{}: the monitor ended while it was reading the image", chain.name(0)),
            }
        }
    }

    pub fn give_blank_disk(&self, file: File) -> Result<ImageFacts> {
        self.order(&MonitorCommand::OpenImage(Descriptor::new(file)))?;
        match self.monitor.link.receive()? {
            Some(ProcessEvent::ImageOpened(facts)) => Ok(facts),
            _ => bail!("the monitor cannot read the blank disk"),
        }
    }

    /// Has the monitor read cloud-init's user data.
    pub fn open_seed(&self, path: &Path) -> Result<()> {
        self.order(&MonitorCommand::OpenSeed(Descriptor::new(open_quietly(path)?)))?;
        match self.monitor.link.receive()? {
            Some(ProcessEvent::SeedOpened(Ok(()))) => Ok(()),
            Some(ProcessEvent::SeedOpened(Err(cause))) => bail!("{}: {cause}", path.display()),
            _ => bail!("{}: the monitor ended while it was reading it", path.display()),
        }
    }

    /// Has the monitor read a wg-quick file.
    pub fn open_tunnel(&self, file: File) -> Result<TunnelFacts> {
        self.order(&MonitorCommand::OpenTunnel(Descriptor::new(file)))?;
        match self.monitor.link.receive()? {
            Some(ProcessEvent::TunnelOpened(facts)) => facts.map_err(anyhow::Error::msg),
            _ => bail!("the monitor ended while it was reading it"),
        }
    }

    /// Has the monitor read a private key. `passphrase` returns where the next try waits.
    pub fn open_key(
        &self,
        file: File,
        mut passphrase: impl FnMut() -> Result<Descriptor>,
    ) -> Result<PublicKey> {
        self.order(&MonitorCommand::OpenKey(Descriptor::new(file)))?;
        loop {
            match self.monitor.link.receive()? {
                Some(ProcessEvent::NeedPassphrase) => {
                    self.order(&MonitorCommand::Passphrase(passphrase()?))?
                }
                Some(ProcessEvent::KeyOpened(key)) => return key.map_err(anyhow::Error::msg),
                _ => bail!("the monitor ended while it was reading it"),
            }
        }
    }

    /// Runs the guest, and returns the exit status for `lacuna` once the wipe is done.
    pub fn run(
        self,
        machine: Machine,
        (desktop, netlink_watcher): (Option<Desktop>, Option<NetlinkWatcher>),
        hardware: &mut Hardware,
        control_server: ControlServer,
    ) -> Result<u8> {
        self.delegate(hardware.newcomers());
        self.order(&MonitorCommand::Start(machine.into()))?;
        self.supervise((desktop, netlink_watcher), hardware, control_server, None)
    }

    /// The same with `--emulate`. `emulated_status` is that of the command in the emulated host, once it has ended.
    pub fn serve(
        self,
        backends: Backends,
        (desktop, netlink_watcher): (Option<Desktop>, Option<NetlinkWatcher>),
        (hardware, control_server): (&mut Hardware, ControlServer),
        emulated_status: &dyn Fn() -> Result<u8>,
    ) -> Result<u8> {
        self.order(&MonitorCommand::Serve(backends.into()))?;
        self.supervise((desktop, netlink_watcher), hardware, control_server, Some(emulated_status))
    }

    fn supervise(
        mut self,
        (mut desktop, netlink_watcher): (Option<Desktop>, Option<NetlinkWatcher>),
        hardware: &mut Hardware,
        mut control_server: ControlServer,
        emulated_status: Option<&dyn Fn() -> Result<u8>>,
    ) -> Result<u8> {
        if let Some(netlink_watcher) = netlink_watcher {
            let link = WardenLink::new(self.monitor.link.as_fd().try_clone_to_owned()?);
            // A monitor that does not know the host's new networks would let the guest into them.
            netlink_watcher.follow(move |now| {
                link.send(&MonitorCommand::Moved(now)).unwrap_or_else(|_| link.close())
            })?;
        }
        let ending = loop {
            match control_server.wait(
                self.monitor.link.as_fd(),
                desktop.as_mut(),
                hardware.source(),
            )? {
                Wakeup::End(outcome) => break Some(outcome),
                Wakeup::Switch => self.delegate(hardware.switch()),
                // If the monitor has died, its link says so next.
                Wakeup::NewDesktop(stream) => drop(self.order(&MonitorCommand::Desktop(stream))),
                Wakeup::Plugged => self.delegate(hardware.newcomers()),
                Wakeup::Ready => match self.monitor.link.receive()? {
                    Some(ProcessEvent::Notice(text)) => say(&text),
                    Some(ProcessEvent::Ended(ending)) => {
                        let status = match (ending, emulated_status) {
                            (Ending::PoweredOff, Some(status)) => status(),
                            (ending, _) => exit_status(ending),
                        };
                        break Some(status.and_then(|it| control_server.conclude(it)));
                    }
                    Some(ProcessEvent::InputTaken) => {
                        desktop.iter_mut().for_each(|it| it.show_holder(Holder::Session))
                    }
                    Some(ProcessEvent::InputReturned) => {
                        desktop.iter_mut().for_each(|it| it.show_holder(Holder::Host));
                        hardware.input_returned();
                    }
                    _ => break None,
                },
            }
        };
        desktop.iter().for_each(Desktop::dismiss);
        let (status, ended_by) = self.monitor.finish().context("the wipe is incomplete")?;
        desktop.iter_mut().try_for_each(Desktop::finish)?;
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
}
