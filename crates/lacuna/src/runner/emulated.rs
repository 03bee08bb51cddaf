//! `--emulate`: runs this same command in the emulated host, and relays its standard streams. Nothing
//! here parses what the guest sends: a monitor on the real host does, in its sandbox.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use anyhow::{Context, Result};
use lacuna_base::text::awaits_space;
use lacuna_emulator::{Config, Drive, EmulatedHost, Event, Task};
use lacuna_images::{format_ext4, recipe};
use lacuna_protocol::saving::RequestWithReply;
use lacuna_protocol::{Descriptor, Link};
use rustix::fs::{OFlags, fcntl_setfl};
use tempfile::NamedTempFile;

use super::emulated_saving;
use crate::cli::checkpoint::Store;
use crate::cli::options::{SessionOptions, with_flags};
use crate::host::folders;
use crate::host::keyboard::Layout;
use crate::host::scratch::Scratch;
use crate::plan::peripherals::{Console, Peripherals};
use crate::session::registry::Details;
use crate::ui::message::say;

/// For the emulated host's own kernel and page cache.
const HOST_MEMORY_MIB: u64 = 512;
const SMALLEST_SCRATCH: u64 = 64 << 30;
const LARGEST_SCRATCH: u64 = 1 << 40;
pub const AGENT_PORT: &str = "agent";
pub const FILES_PORT: &str = "files";
pub const NETWORK_PORT: &str = "network";

/// One for the desktop process, and one for each that may replace it.
pub fn desktop_ports() -> impl Iterator<Item = String> {
    (0..8).map(|index| format!("desktop{index}"))
}

pub struct Emulated {
    config: Config,
    task: Task,
    console: Console,
    /// The monitor's end of the socket through which a public machine is saved.
    saver: Option<Link<(), RequestWithReply>>,
    /// Of a frozen primary, in the store.
    copy: Option<NamedTempFile>,
}

/// This process's ends of the guest's console.
pub struct ConsolePipes {
    typed: PipeReader,
    printed: PipeWriter,
}

pub struct Running {
    outcome: Receiver<Result<u8>>,
    _copy: Option<NamedTempFile>,
}

impl ConsolePipes {
    /// Also returns the monitor's ends: to the console, and from it.
    pub fn new() -> io::Result<(Self, [Descriptor; 2])> {
        let ((typed, to_console), (from_console, printed)) = (io::pipe()?, io::pipe()?);
        let theirs = [OwnedFd::from(to_console), from_console.into()];
        theirs.iter().try_for_each(|end| fcntl_setfl(end, OFlags::NONBLOCK))?;
        Ok((Self { typed, printed }, theirs.map(Descriptor::new)))
    }
}

impl Emulated {
    /// Each of the ports has its name in the emulated host.
    pub fn prepare(
        (details, options): (&Details, &SessionOptions),
        peripherals: Peripherals,
        (saver, scratch): (Option<Descriptor>, Option<Scratch>),
        ports: Vec<(String, OwnedFd)>,
    ) -> Result<Self> {
        let mut config = host_config(details, scratch)?;
        if options.origin.is_some() {
            config.state = Some(Store::of_user()?.make()?.into());
        }
        let (copy, saved_as) = match options.origin.as_ref().map(|it| (it.file(), &it.stored_as)) {
            Some((file, None)) => Some(emulated_saving::store_copy(file)?).unzip(),
            stored => (None, stored.and_then(|(_, name)| name.clone())),
        };
        let task = inner_command(details, options, peripherals, saved_as)?;
        let saver = saver.map(Descriptor::into_file).transpose()?.map(|it| Link::new(it.into()));
        config.streams = ports;
        Ok(Self { config, task, console: peripherals.console, saver, copy })
    }

    /// Its threads may wait on the emulator for ever. They end with the process, and the emulator with them:
    /// there is nothing to wipe.
    pub fn start(self, ConsolePipes { typed, printed }: ConsolePipes) -> Running {
        let (Self { config, task, console, saver, copy }, (outcomes, outcome)) = (self, channel());
        thread::spawn(move || {
            let host = start_host(config, saver);
            let _ended =
                outcomes.send(host.and_then(|it| relay(&it, task, typed, (console, &printed))));
        });
        Running { outcome, _copy: copy }
    }
}

impl Running {
    /// It has one once the console's output has ended.
    pub fn status(&self) -> Result<u8> {
        self.outcome.try_recv().context("the monitor ended before the emulated host")?
    }
}

fn host_config(details: &Details, scratch: Option<Scratch>) -> Result<Config> {
    let memory_mib = details.memory_mib + details.memory_mib / 16 + HOST_MEMORY_MIB;
    let mut config = Config { agent: std::env::current_exe()?, memory_mib, ..Config::default() };
    if let Some(scratch) = scratch {
        // It is sparse, and larger than the room, so that it can use the space that the user frees later.
        let size = scratch.room()?.clamp(SMALLEST_SCRATCH, LARGEST_SCRATCH).min(scratch.capacity);
        format_ext4(&scratch.file, size, 4096)?;
        let Scratch { file, place, .. } = scratch;
        config.drives.push(Drive { file, sector_size: 512 });
        config.on_full_disk = Some(Box::new(move || say(&awaits_space(&place))));
    }
    Ok(config)
}

fn inner_command(
    details: &Details,
    options: &SessionOptions,
    peripherals: Peripherals,
    saved_as: Option<String>,
) -> Result<Task> {
    // The defaults were worked out for the real host. The user's own flags follow, and agree with them.
    let has_window = peripherals.has_window || peripherals.has_screen && options.role.is_template();
    let display = if has_window { "window" } else { "none" };
    let settled = format!(
        "--in-emulated-host --memory={} --cpus={} --display={display}",
        details.memory_mib, details.cpus
    );
    let saved_as = saved_as.map(|file| format!("--saved-as={file}"));
    let arguments =
        with_flags(&options.arguments, settled.split(' ').map(Into::into).chain(saved_as));
    let cache = recipe::cache_folder()?.with_file_name("");
    let mut environment = vec![("XDG_CACHE_HOME".into(), cache.into())];
    environment.extend(folders::data().map(|folder| ("XDG_DATA_HOME".into(), folder.into())));
    if peripherals.has_screen {
        environment
            .extend(Layout::of_host().variables().map(|(name, value)| (name.into(), value.into())));
    }
    Ok(Task {
        program: std::env::current_exe()?.into(),
        arguments,
        // A program's own folder is the real host's affair.
        folder: details
            .program
            .is_none()
            .then(std::env::current_dir)
            .transpose()
            .context("the current folder is gone")?
            .map(Into::into),
        environment,
    })
}

fn start_host(
    config: Config,
    saver: Option<Link<(), RequestWithReply>>,
) -> Result<Arc<EmulatedHost>> {
    let host = Arc::new(EmulatedHost::start(config)?);
    if let Some((agent_socket, host)) = saver.map(|agent_socket| (agent_socket, host.clone())) {
        thread::spawn(move || emulated_saving::serve_requests(&agent_socket, &host));
    }
    Ok(host)
}

fn relay(
    host: &EmulatedHost,
    task: Task,
    mut typed: PipeReader,
    (console, mut printed): (Console, &PipeWriter),
) -> Result<u8> {
    let job = host.run(0, task)?;
    let input = job.input()?;
    thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let count @ 1.. = typed.read(&mut bytes)? {
            input.send(&bytes[..count])?;
        }
        input.close()
    });
    loop {
        match job.next_event()? {
            // It fails only once the monitor has ended, and that says why.
            Event::Output(bytes) => printed.write_all(&bytes)?,
            Event::Errors(bytes) if console == Console::Errors => printed.write_all(&bytes)?,
            Event::Errors(bytes) => {
                String::from_utf8_lossy(&bytes)
                    .lines()
                    .for_each(|line| say(line.trim_start_matches("lacuna: ")));
            }
            Event::Exited(status) => return Ok(status),
        }
    }
}
