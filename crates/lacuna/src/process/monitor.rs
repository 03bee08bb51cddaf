//! Starts the monitor, and has it read the files that the warden opens.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail};
use lacuna_erase::module::EndedBy;
use lacuna_protocol::hardware::HardwareCommand;
use lacuna_protocol::network::TunnelFacts;
use lacuna_protocol::token::PublicKey;
use lacuna_protocol::{
    Descriptor, ImageFacts, MonitorCommand, ProcessEvent, SandboxNeeds, ShareConfig,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::child_process::ChildProcess;
use crate::host::image::{ImageChain, open_quietly};
use crate::host::protection::Protection;

/// Dropping it ends the monitor and wipes.
pub struct MonitorProcess(ChildProcess<MonitorCommand>);

/// It hangs up when the monitor dies.
impl AsFd for MonitorProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.link.as_fd()
    }
}

pub struct OpenedImage {
    pub chain: ImageChain,
    pub disks: Vec<ImageFacts>,
    /// What an appliance asks for.
    pub memory_mib: Option<u64>,
}

impl MonitorProcess {
    /// Without protection the monitor is good only for looking at an image.
    pub fn start(
        protection: Option<&Protection>,
        needs: SandboxNeeds,
        share: Option<ShareConfig>,
    ) -> Result<Self> {
        lacuna_erase::process::forbid_core_dumps()?;
        // Each 64 MiB of pinned memory takes a descriptor, and so does each of NAT's flows.
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

        let mut monitor = ChildProcess::start("lacuna-monitor", Command::env_clear)?;
        let memory = match protection.and_then(Protection::module_session) {
            Some(session) => monitor.give_session(session.try_clone()?)?,
            None => monitor.give_memfd(protection)?,
        };
        let monitor = Self(monitor);
        monitor.send(&MonitorCommand::Adopt { memory, needs, share })?;
        Ok(monitor)
    }

    pub fn send(&self, command: &MonitorCommand) -> Result<()> {
        self.0.link.send(command).context("cannot reach the session's monitor process")
    }

    /// If the monitor has died, its link says so next.
    pub fn send_hardware(&self, commands: Vec<HardwareCommand>) {
        let _ = commands
            .into_iter()
            .try_for_each(|command| self.send(&MonitorCommand::Hardware(command)));
    }

    /// Has the monitor check an image. `other` gets its requests for more than backing files.
    pub fn open_image(
        &self,
        path: &Path,
        allow_backing: &[PathBuf],
        mut other: impl FnMut(ProcessEvent) -> Result<()>,
    ) -> Result<OpenedImage> {
        let (mut chain, file) = ImageChain::start(path, allow_backing)?;
        self.send(&MonitorCommand::OpenImage(Descriptor::new(file)))?;
        loop {
            match self.receive()? {
                Some(ProcessEvent::NeedBacking(name)) => self
                    .send(&MonitorCommand::Backing(Descriptor::new(chain.open_backing(&name)?)))?,
                Some(ProcessEvent::ImageOpened { disks, memory_mib }) => {
                    return Ok(OpenedImage { chain, disks, memory_mib });
                }
                Some(ProcessEvent::BadImage { layer, cause }) => {
                    bail!("{}: {cause}", chain.name(layer))
                }
                Some(event) => other(event).with_context(|| chain.name(0))?,
                None => {
                    bail!("{}: the monitor ended while it was reading the image", chain.name(0))
                }
            }
        }
    }

    pub fn give_blank_disk(&self, file: File) -> Result<ImageFacts> {
        self.send(&MonitorCommand::OpenImage(Descriptor::new(file)))?;
        match self.receive()? {
            Some(ProcessEvent::ImageOpened { disks, .. }) if !disks.is_empty() => Ok(disks[0]),
            _ => bail!("the monitor cannot read the blank disk"),
        }
    }

    /// Has the monitor read cloud-init's user data.
    pub fn open_seed(&self, path: &Path) -> Result<()> {
        self.send(&MonitorCommand::OpenSeed(Descriptor::new(open_quietly(path)?)))?;
        match self.receive()? {
            Some(ProcessEvent::SeedOpened(Ok(()))) => Ok(()),
            Some(ProcessEvent::SeedOpened(Err(cause))) => bail!("{}: {cause}", path.display()),
            _ => bail!("{}: the monitor ended while it was reading it", path.display()),
        }
    }

    /// Has the monitor read a wg-quick file.
    pub fn open_tunnel(&self, file: File) -> Result<TunnelFacts> {
        self.send(&MonitorCommand::OpenTunnel(Descriptor::new(file)))?;
        match self.receive()? {
            Some(ProcessEvent::TunnelOpened(facts)) => facts.map_err(anyhow::Error::msg),
            _ => bail!("the monitor ended while it was reading it"),
        }
    }

    /// Has the monitor read a private key. `passphrase` returns where the next try waits.
    pub fn open_key(
        &self,
        key: File,
        certificate: Option<File>,
        mut passphrase: impl FnMut() -> Result<Descriptor>,
    ) -> Result<PublicKey> {
        self.send(&MonitorCommand::OpenKey(
            Descriptor::new(key),
            certificate.map(Descriptor::new),
        ))?;
        loop {
            match self.receive()? {
                Some(ProcessEvent::NeedPassphrase) => {
                    self.send(&MonitorCommand::Passphrase(passphrase()?))?
                }
                Some(ProcessEvent::KeyOpened(key)) => return key.map_err(anyhow::Error::msg),
                _ => bail!("the monitor ended while it was reading it"),
            }
        }
    }

    /// `None` once the monitor has gone.
    pub fn receive(&self) -> io::Result<Option<ProcessEvent>> {
        self.0.link.receive()
    }

    /// Ends the monitor and wipes.
    pub fn finish(&mut self) -> Result<(ExitStatus, EndedBy)> {
        self.0.finish()
    }
}
