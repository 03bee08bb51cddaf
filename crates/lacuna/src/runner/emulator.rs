//! Starts the emulated host, runs the inner half of a session in it, and relays that command's standard streams.
//! Nothing here parses what the guest sends: a monitor on the real host does, in its sandbox.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use anyhow::{Context, Result};
use lacuna_base::text::awaits_space;
use lacuna_emulator::{EmulatedDrive, EmulatedHost, EmulatorConfig, JobCommand, JobEvent};
use lacuna_images::{format_ext4, recipe};
use lacuna_protocol::saving::RequestWithReply;
use lacuna_protocol::{Descriptor, Link};
use rustix::fs::{OFlags, fcntl_setfl};
use tempfile::NamedTempFile;

use super::emulated_saving;
use crate::config::SessionConfig;
use crate::host::scratch::ScratchFile;
use crate::host::store::CheckpointStore;
use crate::host::working_folder;
use crate::plan::{Console, MachinePlan};
use crate::ui::message::say;

/// For the emulated host's own kernel and page cache.
const HOST_MEMORY_MIB: u64 = 512;
const SMALLEST_SCRATCH: u64 = 64 << 30;
const LARGEST_SCRATCH: u64 = 1 << 40;
/// The most input that is sent at once, and the longest line of a message that is kept whole.
const PIECE: usize = 4096;

pub struct Emulator {
    config: EmulatorConfig,
    task: JobCommand,
    /// What the inner command reads before the console's input.
    first_input: Vec<u8>,
    console: Console,
    pipes: ConsolePipes,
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

pub struct RunningEmulator {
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

impl Emulator {
    /// Each of the ports has its name in the emulated host.
    pub fn new(
        session: &SessionConfig,
        plan: &MachinePlan,
        first_input: Vec<u8>,
        ports: Vec<(String, OwnedFd)>,
        pipes: ConsolePipes,
    ) -> Result<Self> {
        let lacuna = std::env::current_exe()?;
        let guest_mib = plan.size.memory.mib;
        let config = EmulatorConfig {
            agent: lacuna.clone(),
            memory_mib: guest_mib + guest_mib / 16 + HOST_MEMORY_MIB,
            streams: ports,
            ..EmulatorConfig::default()
        };
        let cache = recipe::cache_folder()?.with_file_name("");
        let task = JobCommand {
            program: lacuna.into(),
            arguments: vec!["run-emulated".into()],
            // A guest's files can have relative paths. `exec` has none, and its folder may be out of reach there.
            folder: session.guest().map(|_| working_folder()).transpose()?.map(Into::into),
            environment: vec![("XDG_CACHE_HOME".into(), cache.into())],
        };
        let console = plan.peripherals.console;
        Ok(Self { config, task, first_input, console, pipes, saver: None, copy: None })
    }

    pub fn add_scratch_disk(&mut self, scratch: ScratchFile) -> Result<()> {
        // It is sparse, and larger than the room, so that it can use the space that the user frees later.
        let size = scratch.room()?.clamp(SMALLEST_SCRATCH, LARGEST_SCRATCH).min(scratch.capacity);
        let ScratchFile { file, place, .. } = scratch;
        format_ext4(&file, size, 4096)?;
        self.config.drives.push(EmulatedDrive { file, sector_size: 512 });
        self.config.on_full_disk = Some(Box::new(move || say(&awaits_space(&place))));
        Ok(())
    }

    pub fn add_saver(&mut self, socket: Descriptor) -> Result<()> {
        self.saver = Some(Link::new(socket.into_file()?.into()));
        Ok(())
    }

    /// Lets the emulated host read the checkpoints. `copy` is a file among them that lasts as long as the session.
    pub fn share_store(&mut self, copy: Option<NamedTempFile>) -> Result<()> {
        self.config.state = Some(CheckpointStore::of_user()?.make()?.into());
        self.copy = copy;
        Ok(())
    }

    /// Its threads may wait on the emulator for ever. They end with the process, and the emulator with them:
    /// there is nothing to wipe.
    pub fn start(self) -> RunningEmulator {
        let Self { config, task, first_input, console, pipes, saver, copy } = self;
        let ConsolePipes { typed, printed } = pipes;
        let (outcomes, outcome) = channel();
        thread::spawn(move || {
            let input = io::Cursor::new(first_input).chain(typed);
            let host = start_host(config, saver);
            // `printed` is closed only after this, and the monitor ends when it is.
            let _ended =
                outcomes.send(host.and_then(|it| relay(&it, task, input, console, &printed)));
        });
        RunningEmulator { outcome, _copy: copy }
    }
}

impl RunningEmulator {
    /// It has one once the console's output has ended.
    pub fn status(&self) -> Result<u8> {
        self.outcome.try_recv().context("the monitor ended before the emulated host")?
    }
}

fn start_host(
    config: EmulatorConfig,
    saver: Option<Link<(), RequestWithReply>>,
) -> Result<Arc<EmulatedHost>> {
    let host = Arc::new(EmulatedHost::start(config)?);
    if let Some(saver) = saver {
        let host = host.clone();
        thread::spawn(move || emulated_saving::serve_requests(&saver, &host));
    }
    Ok(host)
}

fn relay(
    host: &EmulatedHost,
    task: JobCommand,
    mut typed: impl Read + Send + 'static,
    console: Console,
    mut printed: &PipeWriter,
) -> Result<u8> {
    let job = host.run(0, task)?;
    let input = job.input()?;
    thread::spawn(move || {
        let mut bytes = [0; PIECE];
        while let count @ 1.. = typed.read(&mut bytes)? {
            input.send(&bytes[..count])?;
        }
        input.close()
    });
    let mut unsaid = Vec::new();
    loop {
        match job.next_event()? {
            // It fails only once the monitor has ended, and that says why.
            JobEvent::Output(bytes) => printed.write_all(&bytes)?,
            JobEvent::Errors(bytes) if console == Console::Errors => printed.write_all(&bytes)?,
            JobEvent::Errors(bytes) => {
                unsaid.extend(bytes);
                // A trace comes in pieces that end anywhere, so the start of a line waits for its end.
                let waiting = unsaid.iter().rev().take_while(|byte| **byte != b'\n').count();
                let whole = unsaid.len() - if waiting < PIECE { waiting } else { 0 };
                say_lines(unsaid.drain(..whole).as_slice());
            }
            JobEvent::Exited(status) => {
                say_lines(&unsaid);
                return Ok(status);
            }
        }
    }
}

fn say_lines(bytes: &[u8]) {
    String::from_utf8_lossy(bytes)
        .lines()
        .for_each(|line| say(line.trim_start_matches("lacuna: ")));
}
