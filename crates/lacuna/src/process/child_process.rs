//! A process that the warden starts, outlives, and wipes after.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_erase::module::EndedBy;
use lacuna_erase::{PinHolder, PrivateMemory};
use lacuna_protocol::{Descriptor, Link, MemoryProvider, Pinning, ProcessEvent, SessionMemory};
use nix::sys::signal::Signal;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Serialize;

use crate::host::protection::Protection;

/// A process that takes longer to end is killed, and the warden does the wipe.
const GRACE: Duration = Duration::from_secs(10);

/// Dropping it ends the process and wipes.
pub struct ChildProcess<Message: Serialize> {
    pub link: Link<Message, ProcessEvent>,
    process: Child,
    exited: OwnedFd,
    memory: Option<(PrivateMemory, Option<PinHolder>)>,
}

impl<Message: Serialize> ChildProcess<Message> {
    /// `name` is that of a program beside this one.
    pub fn start(name: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<Self> {
        let (link, socket) = Link::pair()?;
        let program = std::env::current_exe()?.with_file_name(name);
        let mut command = Command::new(&program);
        command.arg(lacuna_protocol::VERSION).stdin(socket).stdout(Stdio::null());
        let process = prepare(&mut command).spawn().with_context(|| {
            format!("cannot start {}; it must be installed beside lacuna", program.display())
        })?;
        let exited = pidfd_open(Pid::from_child(&process), PidfdFlags::empty())?;
        Ok(Self { link, process, exited, memory: None })
    }

    /// Takes charge of a session of the kernel module, and returns it as the process adopts it.
    pub fn give_session(&mut self, session: OwnedFd) -> Result<SessionMemory> {
        let memory = PrivateMemory::from_parts(session, lacuna_erase::MemoryBacking::Module);
        self.give(memory, MemoryProvider::Module, None)
    }

    /// Makes a memfd for the process's private memory, and returns it as the process adopts it.
    pub fn give_memfd(&mut self, protection: Option<&Protection>) -> Result<SessionMemory> {
        let stock = protection.and_then(Protection::stock);
        if let Some(cgroup) = stock.and_then(|stock| stock.cgroup) {
            cgroup
                .add(self.process.id())
                .context("cannot move a process into the session's cgroup")?;
        }
        let memory = PrivateMemory::create().context("cannot create the session's memory")?;
        let device = stock.and_then(|stock| stock.udmabuf.as_ref());
        let device = device.map(OwnedFd::try_clone).transpose()?;
        let (pins, pinner) = device.map(PinHolder::start).transpose()?.unzip();
        let pinning = pinner.map(|pinner| Pinning {
            device: Descriptor::new(pinner.device),
            holder: Descriptor::new(pinner.holder),
        });
        let secret_memory = stock.is_some_and(|stock| stock.secret.is_some());
        self.give(memory, MemoryProvider::Memfd { pinning, secret_memory }, pins)
    }

    fn give(
        &mut self,
        memory: PrivateMemory,
        provider: MemoryProvider,
        pins: Option<PinHolder>,
    ) -> Result<SessionMemory> {
        let file = Descriptor::copy_of(&memory)?;
        self.memory = Some((memory, pins));
        Ok(SessionMemory { file, provider })
    }

    /// Its private memory, if that is a session of the kernel module.
    pub fn module_session(&self) -> Option<BorrowedFd<'_>> {
        let (memory, _) = self.memory.as_ref()?;
        memory.is_in_module().then(|| memory.as_fd())
    }

    pub fn finish(&mut self) -> Result<(ExitStatus, EndedBy)> {
        self.link.close();
        if !matches!(
            until_ready(&self.exited, PollFlags::IN, Some(Instant::now() + GRACE)),
            Ok(true)
        ) {
            let _ = self.process.kill();
        }
        let status = self.process.wait();
        // Whatever the process said or did: after its own wipe this finds no page, and costs nothing.
        let ended_by =
            self.memory.as_ref().map_or(Ok(EndedBy::Owner), |(memory, _)| memory.wipe())?;
        Ok((status?, ended_by))
    }
}

impl<Message: Serialize> Drop for ChildProcess<Message> {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

pub fn describe_death(who: &str, status: ExitStatus) -> String {
    match status.signal().map(Signal::try_from) {
        Some(Ok(signal)) => format!("{who} was killed by {signal}"),
        _ => format!("{who} ended unexpectedly"),
    }
}
