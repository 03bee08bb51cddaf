//! `--emulate`: runs this same command in the emulated host, and relays its streams.

mod servers;

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::thread::{self};

use anyhow::{Context, Result};
use lacuna_emulator::{Config, Drive, EmulatedHost, Event, Task, format_ext4, recipe};
use lacuna_monitor::console::{Hold, Input, Output, SavedTerminal};
use lacuna_protocol::liaison::Brief;
use lacuna_protocol::saving::Knock;
use lacuna_protocol::{Descriptor, Link, Share};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

pub use self::servers::RealNetwork;
use self::servers::{serve_agent, serve_files};
use crate::announcement::{Announcement, Wakeup};
use crate::checkpoint::{Store, emulated};
use crate::host::folders;
use crate::host::keyboard::Layout;
use crate::message::say;
use crate::options::{SessionOptions, with_flags};
use crate::peripherals::{Console, Peripherals};
use crate::reception::Reception;
use crate::scratch::Scratch;
use crate::sessions::Details;
use crate::warden::{Desktop, Warden};

/// For the emulated host's own kernel and page cache.
const HOST_MEMORY_MIB: u64 = 512;
const LARGEST_SCRATCH: u64 = 1 << 40;
pub const DESKTOP_PORT: &str = "desktop";
pub const AGENT_PORT: &str = "agent";
pub const FILES_PORT: &str = "files";
pub const NETWORK_PORT: &str = "network";

pub struct Emulated<'a> {
    pub details: Details,
    pub options: &'a SessionOptions,
    /// The monitor's end of the door through which a public machine is saved.
    pub saver: Option<Descriptor>,
    pub peripherals: Peripherals,
    pub scratch: Option<Scratch>,
    /// It runs on the real host, and its stream leads into the emulated one.
    pub desktop: Option<Desktop>,
    pub stream: Option<UnixStream>,
    pub network: Option<RealNetwork>,
    pub share: Option<Share>,
    /// A monitor on the real host, which has the keys of `--token`.
    pub keeper: Option<Warden>,
}

impl Emulated<'_> {
    /// Its helper threads may wait on a console or on the emulator for ever. They end with the process,
    /// and the emulator with them: there is nothing to wipe.
    pub fn run(self, terminal: &SavedTerminal, reception: Reception, brief: Brief) -> Result<u8> {
        let Self {
            details,
            options,
            saver,
            peripherals,
            scratch,
            mut desktop,
            stream,
            network,
            share,
            keeper,
        } = self;
        let mut config = host_config(&details, scratch)?;
        if options.origin.is_some() || saver.is_some() {
            config.state = Some(Store::of_user()?.make()?.into());
        }
        let (_copy, saved_as) = match options.origin.as_ref().map(|it| (it.file(), &it.stored_as)) {
            Some((file, None)) => Some(emulated::store_copy(file)?).unzip(),
            stored => (None, stored.and_then(|(_, name)| name.clone())),
        };
        let task = inner_command(&details, options, peripherals, saved_as)?;
        let saver = saver.map(Descriptor::into_file).transpose()?.map(|it| Link::new(it.into()));
        // Threads come after it, so that they too leave the signals to it.
        let mut announcement = Announcement::new(details, reception)?;
        let hold = Hold::default();
        let (agent, _liaison) = serve_agent(brief, hold.clone(), keeper)?;
        let files = share.map(serve_files).transpose()?;
        let network = network.map(RealNetwork::serve).transpose()?;
        for (name, stream) in [
            (DESKTOP_PORT, stream),
            (NETWORK_PORT, network),
            (AGENT_PORT, Some(agent)),
            (FILES_PORT, files),
        ] {
            config.streams.extend(stream.map(|stream| (name.into(), stream.into())));
        }
        let (finished, done) = io::pipe()?;
        let (outcomes, outcome) = sync_channel(2);
        let (typed, input) = sync_channel(64);
        terminal.make_raw()?;

        let (keyboard, is_terminal) = (terminal.file().clone(), terminal.is_terminal());
        let escape = Finish(outcomes.clone(), done.try_clone()?);
        let keyboards_hold = hold.clone();
        thread::spawn(move || {
            read_console(keyboard, is_terminal, &typed, &keyboards_hold).then(|| escape.with(Ok(0)))
        });
        thread::spawn(move || {
            let host = start_host(config, saver);
            let outcome = host.and_then(|it| relay(&it, task, input, peripherals.console, &hold));
            Finish(outcomes, done).with(outcome)
        });
        loop {
            match announcement.wait(finished.as_fd(), desktop.as_mut(), (None, None))? {
                Wakeup::End(outcome) => return outcome,
                Wakeup::Ready => return announcement.conclude(outcome.recv()??),
                Wakeup::Switch | Wakeup::Plugged => {}
            }
        }
    }
}

struct Finish(SyncSender<Result<u8>>, PipeWriter);

impl Finish {
    fn with(mut self, outcome: Result<u8>) {
        let _ = (self.0.send(outcome), self.1.write_all(&[0]));
    }
}

fn host_config(details: &Details, scratch: Option<Scratch>) -> Result<Config> {
    let mut drives = Vec::new();
    if let Some(scratch) = scratch {
        format_ext4(&scratch.file, scratch.room()?.min(LARGEST_SCRATCH), 4096)?;
        drives.push(Drive { file: scratch.file, sector_size: 512 });
    }
    let memory_mib = details.memory_mib + details.memory_mib / 16 + HOST_MEMORY_MIB;
    Ok(Config { agent: std::env::current_exe()?, memory_mib, drives, ..Config::default() })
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

/// Returns whether the user typed the escape, and otherwise at the end of input.
fn read_console(
    file: Arc<File>,
    is_terminal: bool,
    typed: &SyncSender<Vec<u8>>,
    hold: &Hold,
) -> bool {
    let mut input = Input::new(file, is_terminal);
    while let Some(source) = input.source(usize::MAX) {
        let _ =
            retry_on_intr(|| poll(&mut [PollFd::from_borrowed_fd(source, PollFlags::IN)], None));
        if hold.withholds_keys() {
            thread::sleep(Hold::GLANCE);
            continue;
        }
        let escaped = input.read(usize::MAX, |bytes| {
            // As in the monitor, only a pipe waits for the guest.
            if let (Err(TrySendError::Full(bytes)), false) =
                (typed.try_send(bytes.to_vec()), is_terminal)
            {
                let _ = typed.send(bytes);
            }
        });
        if escaped {
            return true;
        }
    }
    false
}

fn start_host(config: Config, saver: Option<Link<(), Knock>>) -> Result<Arc<EmulatedHost>> {
    let host = Arc::new(EmulatedHost::start(config)?);
    if let Some((door, host)) = saver.map(|door| (door, host.clone())) {
        thread::spawn(move || emulated::serve_door(&door, &host));
    }
    Ok(host)
}

fn relay(
    host: &EmulatedHost,
    task: Task,
    input: Receiver<Vec<u8>>,
    console: Console,
    hold: &Hold,
) -> Result<u8> {
    const BROKEN_PIPE: u8 = 128 + 13;
    let job = host.run(0, task)?;
    let job_input = job.input()?;
    thread::spawn(move || {
        input.iter().try_for_each(|bytes| job_input.send(&bytes)).and_then(|()| job_input.close())
    });
    let output = Output::new(io::stdout().as_fd().try_clone_to_owned()?.into());
    let errors = Output::new(io::stderr().as_fd().try_clone_to_owned()?.into());
    loop {
        match job.next_event()? {
            Event::Output(bytes) => {
                hold.wait(&AtomicBool::new(false));
                if output.write(&bytes, &AtomicBool::new(false)).is_err() {
                    return Ok(BROKEN_PIPE);
                }
            }
            Event::Errors(bytes) if console == Console::Errors => {
                errors.write(&bytes, &AtomicBool::new(false))?
            }
            Event::Errors(bytes) => {
                String::from_utf8_lossy(&bytes)
                    .lines()
                    .for_each(|line| say(line.trim_start_matches("lacuna: ")));
            }
            Event::Exited(status) => return Ok(status),
        }
    }
}
