//! The monitor: the only process that sees a session's plaintext.

mod absent;
pub mod agent_service;
mod clock;
pub mod console;
pub mod desktop;
mod devices;
mod emulated;
mod hardware;
mod kernel_keys;
mod keyring;
mod libtpms;
mod mailbox;
mod media;
mod network;
mod readiness;
mod relay;
mod restoring;
mod saving;
mod session;
mod sound_card;
mod stream;
mod supervisor;

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::{Arc, Barrier};

use anyhow::{Context, Result, bail};
use lacuna_erase::{KernelMappings, process};
use lacuna_protocol::{MonitorCommand, MonitorLink, ProcessEnding, ProcessEvent};
use lacuna_sandbox::{self as sandbox, ThreadRole, threads};

use crate::libtpms::Libtpms;

/// The monitor's entry point. The warden starts it with their link as its standard input.
pub fn main() -> ExitCode {
    let Err(error) = run();
    let _ = writeln!(io::stderr(), "lacuna-monitor: {error:#}");
    ExitCode::FAILURE
}

/// This thread's stack is ordinary memory, so it handles no session data: it moves the process into
/// private memory, waits for the supervisor, and wipes.
fn run() -> Result<Infallible> {
    process::abort_on_panic();
    let signals = process::become_wardens_child(lacuna_protocol::VERSION)?;
    let link = Arc::new(MonitorLink::new(io::stdin().as_fd().try_clone_to_owned()?));
    let Some(MonitorCommand::Adopt { memory, needs, share }) = link.receive()? else {
        bail!("the warden gave no memory")
    };
    let memory = memory.adopt().context("cannot move into the session's memory")?;
    let libraries = session::Libraries {
        usb: needs.usb.then(lacuna_usb::Libusb::start).transpose()?,
        tpm: needs.tpm.then(|| Libtpms::load(memory)).transpose().context("cannot load libtpms")?,
    };
    let tree = share.map(lacuna_files::SharedTree::new).transpose()?;
    let files = tree.map(lacuna_files::FileServer::new);
    let mappings = KernelMappings::open().context("cannot open /proc/self/maps")?;
    sandbox::enter(needs, devices::policy(), files.as_ref().map(lacuna_files::FileServer::tree))
        .context("cannot enter the sandbox")?;
    memory.cover_thread().context("cannot join the kernel module's session")?;
    let has_ended = Arc::new(Barrier::new(2));
    // Two threads take about half as long. The last wipe does whatever fails here.
    let wipe_guest_ram = move || {
        has_ended.wait();
        let _ = memory.wipe_guest_ram();
    };
    let share_wipe = wipe_guest_ram.clone();
    let supervise = move || {
        let ending = session::run(&link, memory, &signals, libraries, files, mappings);
        let ending = ending.unwrap_or_else(|error| ProcessEnding::Failed(format!("{error:#}")));
        lacuna_base::trace::flush();
        let _ = link.send(&ProcessEvent::Ended(ending));
        // A kill during the wipe must not free what the session has left in the registers.
        lacuna_base::registers::overwrite_saved_copy();
        share_wipe();
    };
    let supervisor = threads::start(memory, "supervisor", ThreadRole::SetUp, supervise)?;
    // The supervisor waits for this thread, whatever fails here.
    let confined = sandbox::confine_thread(ThreadRole::Wiper);
    wipe_guest_ram();
    drop(supervisor);
    confined?;
    process::wipe_and_exit(memory)
}
