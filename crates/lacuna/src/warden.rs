//! Starts the monitor, opens files for it, outlives it, and wipes. It never reads the session's memory.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use lacuna_erase::module::EndedBy;
use lacuna_erase::{PinKeeper, PrivateMemory};
use lacuna_protocol::{
    Descriptor, Ending, ImageFacts, Machine, Order, Pinning, Provider, Report, WardenLink,
};
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getrlimit, pidfd_open, setrlimit};

use crate::host::protection::Protection;
use crate::image::Chain;
use crate::message::say;
use crate::options::ImageOptions;
use crate::sessions::{Announcement, Wakeup};

/// A monitor that takes longer to end is killed, and the warden does the wipe.
const GRACE: Duration = Duration::from_secs(10);

/// Dropping it ends the monitor and wipes.
pub struct Warden {
    link: WardenLink,
    monitor: Child,
    exited: OwnedFd,
    memory: PrivateMemory,
    _pins: Option<PinKeeper>,
}

fn create_memory(
    protection: Option<&Protection>,
) -> Result<(PrivateMemory, Provider, Option<PinKeeper>)> {
    if let Some(Ok(session)) = protection.map(|protection| &protection.module) {
        let memory =
            PrivateMemory::from_parts(session.try_clone()?, lacuna_erase::Provider::Module);
        return Ok((memory, Provider::Module, None));
    }
    let memory = PrivateMemory::create().context("cannot create the session's memory")?;
    let device = protection.and_then(|protection| protection.udmabuf.as_ref());
    let device = device.map(OwnedFd::try_clone).transpose()?;
    let (pins, pinner) = device.map(PinKeeper::start).transpose()?.unzip();
    let pinning = pinner.map(|pinner| Pinning {
        device: Descriptor::new(pinner.device),
        keeper: Descriptor::new(pinner.keeper),
    });
    let secret_memory = protection.is_some_and(|protection| protection.secret.is_some());
    Ok((memory, Provider::Memfd { pinning, secret_memory }, pins))
}

impl Warden {
    /// Without protection the monitor is good only for looking at an image.
    pub fn start(protection: Option<&Protection>) -> Result<Self> {
        lacuna_erase::process::forbid_core_dumps()?;
        // Each 64 MiB of pinned memory takes a descriptor.
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

        let (memory, provider, pins) = create_memory(protection)?;
        let (link, socket) = WardenLink::pair()?;
        let program = std::env::current_exe()?.with_file_name("lacuna-monitor");
        let monitor = Command::new(&program)
            .arg(lacuna_protocol::VERSION)
            .env_clear()
            .stdin(socket)
            .stdout(Stdio::null())
            .spawn()
            .with_context(|| {
                format!("cannot start {}; it must be installed beside lacuna", program.display())
            })?;
        let exited = pidfd_open(Pid::from_child(&monitor), PidfdFlags::empty())?;
        let warden = Self { link, monitor, exited, memory, _pins: pins };
        warden.order(&Order::Adopt { memory: Descriptor::copy_of(&warden.memory)?, provider })?;
        Ok(warden)
    }

    fn order(&self, order: &Order) -> Result<()> {
        self.link.send(order).context("cannot instruct the monitor")
    }

    /// Has the monitor check the image, if there is one.
    pub fn open_image(&self, options: &ImageOptions) -> Result<Option<(Chain, ImageFacts)>> {
        let Some(path) = &options.path else { return Ok(None) };
        let (mut chain, file) = Chain::start(path, &options.allow_backing)?;
        self.order(&Order::OpenImage(Descriptor::new(file)))?;
        loop {
            match self.link.receive()? {
                Some(Report::NeedBacking(name)) => {
                    self.order(&Order::Backing(Descriptor::new(chain.open_backing(&name)?)))?
                }
                Some(Report::ImageOpened(facts)) => return Ok(Some((chain, facts))),
                Some(Report::BadImage { layer, cause }) => bail!("{}: {cause}", chain.name(layer)),
                _ => bail!("{}: the monitor ended while it was reading the image", chain.name(0)),
            }
        }
    }

    /// Runs the guest, and returns the exit status for `lacuna` once the wipe is done.
    pub fn run(mut self, machine: Machine, announcement: &Announcement) -> Result<u8> {
        self.order(&Order::Start(machine))?;
        let ending = loop {
            match announcement.wait(self.link.as_fd())? {
                Wakeup::End(status) => break Some(Ok(status)),
                Wakeup::Ready => match self.link.receive()? {
                    Some(Report::Notice(text)) => say(&text),
                    Some(Report::Ended(Ending::PoweredOff | Ending::Stopped)) => break Some(Ok(0)),
                    Some(Report::Ended(Ending::Signal(number))) => {
                        break Some(Ok(number.saturating_add(128)));
                    }
                    Some(Report::Ended(Ending::Failed(cause))) => break Some(Err(anyhow!(cause))),
                    _ => break None,
                },
            }
        };
        let (status, ended_by) = self.finish().context("the wipe is incomplete")?;
        let cause = match (ended_by, ending, status.signal().map(Signal::try_from)) {
            (EndedBy::Hibernation, ..) => "the host began to hibernate".into(),
            (EndedBy::Shutdown, ..) => "the host began to shut down".into(),
            (EndedBy::BadSwap, ..) => {
                "a page of the session was changed in swap, or could not be read".into()
            }
            (EndedBy::Owner, Some(ending), _) => return ending,
            (_, _, Some(Ok(signal))) => format!("the monitor was killed by {signal}"),
            _ => "the monitor ended unexpectedly".into(),
        };
        bail!("{cause}; the session is over, and its memory is wiped")
    }

    fn finish(&mut self) -> Result<(ExitStatus, EndedBy)> {
        self.link.close();
        let grace = Timespec::try_from(GRACE)?;
        let waited =
            retry_on_intr(|| poll(&mut [PollFd::new(&self.exited, PollFlags::IN)], Some(&grace)));
        if waited != Ok(1) {
            let _ = self.monitor.kill();
        }
        let status = self.monitor.wait();
        // Whatever the monitor said or did: after its own wipe this finds no page, and costs nothing.
        let ended_by = self.memory.wipe()?;
        Ok((status?, ended_by))
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
