//! The desktop process: the window, and the way to the host's sound. Pixels reach it as
//! ciphertext. A GPU decrypts them, or else the processor does, into private memory.

pub mod canvas;
mod core;
pub mod cpu;
mod display;
pub mod gpu;
pub mod input;
mod modifiers;
mod outbox;
mod review_broker;
mod sound;
mod warden;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use lacuna_erase::process;
use lacuna_protocol::{DesktopCommand, DesktopLink, ProcessEvent};
use lacuna_sandbox::desktop::PendingSandbox;

use crate::core::{file_chooser, message_box, renderer, serve};
pub use crate::display::{PixelFormat, Pixels};
use crate::gpu::{Gpu, Software};
use crate::warden::WardenConnection;

/// The stack of the window's thread is this large because drivers compile shaders on it.
const SERVING_STACK: usize = 4 << 20;

/// The entry point. The warden starts it with their link as its standard input.
pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "lacuna-desktop: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let signals = process::become_wardens_child(lacuna_protocol::VERSION)?;
    let link = DesktopLink::new(io::stdin().as_fd().try_clone_to_owned()?);
    let warden = Arc::new(WardenConnection { link, signals });
    warden.report_panics();

    let outcome = match warden.link.receive()? {
        None => Ok(()),
        Some(DesktopCommand::BrokerReviews(config)) => review_broker::run(config, &warden),
        Some(DesktopCommand::Confine(needs, connector)) => {
            PendingSandbox::begin(needs, connector.into_file()?.into())
                .and_then(|sandbox| run_job(sandbox, warden.clone()))
        }
        Some(_) => Err(anyhow!("the desktop process got a job before its sandbox")),
    };
    outcome.inspect_err(|error| warden.end(Some(error)))
}

fn run_job(sandbox: PendingSandbox, warden: Arc<WardenConnection>) -> Result<()> {
    let Some(job) = warden.link.receive()? else { return Ok(()) };
    match job {
        DesktopCommand::Show(message_box) => message_box::show(message_box, None, sandbox, &warden),
        DesktopCommand::AskPassphrase(message_box, pipe) => {
            message_box::show(message_box, Some(pipe.into_file()?), sandbox, &warden)
        }
        DesktopCommand::ShowFolder(listing) => {
            file_chooser::show(listing.unpack()?, sandbox, &warden)
        }
        DesktopCommand::Probe => {
            sandbox.complete()?;
            Ok(warden.link.send(&ProcessEvent::Renderer(renderer::probe()?))?)
        }
        DesktopCommand::Scrub => {
            sandbox.complete()?;
            Gpu::without_window(Software::Allowed)?.scrub_free_memory()
        }
        DesktopCommand::Serve { memory, stream, window, sound } => {
            let memory = memory.adopt().context("cannot move into private memory")?;
            rustix::thread::set_no_new_privs(true)?;
            memory.cover_thread().context("cannot join the kernel module's session")?;
            let config = serve::ServeConfig { memory, stream, window, sound };
            let serve = move || {
                // It handles the keys, so its kernel stack and its saved registers must be erased too.
                let covered = memory.cover_thread().map_err(Into::into);
                let outcome = covered.and_then(|()| serve::run(config, sandbox, &warden));
                warden.end(outcome.as_ref().err());
            };
            // This thread's stack is ordinary memory, so it only waits, and wipes.
            drop(lacuna_erase::thread::spawn(memory, SERVING_STACK, serve)?);
            process::wipe_and_exit(memory)
        }
        _ => bail!("the desktop process got no job"),
    }
}
