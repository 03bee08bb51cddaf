//! With `--emulate`, a machine that is saved leaves the emulated host as a program's output, and one that is
//! restored enters it as a file in the store. A fork does both, since its child gets an emulated host of its own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lacuna_emulator::{EmulatedHost, JobCommand, JobEvent};
use lacuna_protocol::saving::{
    self, CheckpointRequest, FrozenMachine, RequestWithReply, SaveMoment,
};
use lacuna_protocol::{Descriptor, Link};
use tempfile::NamedTempFile;

use super::saved;
use crate::host::store::CheckpointStore;
use crate::session::registry;

/// The emulated host's lane for the saving command. The session itself runs on lane 0.
/// The exit status of the emulated host's half, if its session has ended first.
const UNANSWERED: u8 = 75;
const LANE: usize = 1;

/// Gives a frozen primary a name, for as long as the result lasts.
pub fn store_copy(mut checkpoint: &File) -> Result<(NamedTempFile, String)> {
    let mut copy = CheckpointStore::of_user()?.temporary_file()?;
    checkpoint.rewind()?;
    io::copy(&mut checkpoint, copy.as_file_mut())
        .context("cannot copy the primary beside the checkpoints")?;
    let name = copy.path().file_name().unwrap_or_default().to_string_lossy().into();
    Ok((copy, name))
}

/// Answers at a public machine's socket, in the place of its monitor.
pub fn serve_requests(socket: &Link<(), RequestWithReply>, host: &EmulatedHost) {
    let text = |error: anyhow::Error| format!("{error:#}");
    while let Ok(Some((request, asker))) = socket.receive() {
        match request {
            CheckpointRequest::Save { file, when } => {
                let saved = || save(host, &file.into_file()?, when);
                let outcome = saved();
                // Like a native monitor, it leaves that to the session's own ending.
                if !is_unanswered(&outcome) {
                    saving::answer(asker, outcome.map_err(text));
                }
            }
            CheckpointRequest::Freeze => saving::answer(asker, freeze(host).map_err(text)),
        }
    }
}

fn is_unanswered(outcome: &Result<()>) -> bool {
    outcome.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(saving::is_unanswered))
}

fn freeze(host: &EmulatedHost) -> Result<FrozenMachine> {
    let file = tempfile::tempfile_in(CheckpointStore::of_user()?.make()?)?;
    save(host, &file, SaveMoment::Now)?;
    Ok(FrozenMachine {
        checkpoint: Descriptor::new(file),
        base: None,
        layers: Vec::new(),
        steps: Vec::new(),
    })
}

fn save(host: &EmulatedHost, mut file: &File, when: SaveMoment) -> Result<()> {
    let mut arguments = vec!["save-emulated".into()];
    if let SaveMoment::Ready { words, .. } = when {
        arguments.extend(["--once-ready".into(), "--".into()]);
        arguments.extend(words.map(OsString::from_vec));
    }
    let task = JobCommand {
        program: std::env::current_exe()?.into(),
        arguments,
        folder: None,
        environment: Vec::new(),
    };
    let (job, mut said, mut written) = (host.run(LANE, task)?, Vec::new(), Ok(()));
    loop {
        match job.next_event()? {
            // After a failure the rest is still taken, which frees the lane.
            JobEvent::Output(bytes) => written = written.and_then(|()| file.write_all(&bytes)),
            JobEvent::Errors(bytes) => said.extend(bytes),
            JobEvent::Exited(0) => return written.context("cannot write the checkpoint"),
            JobEvent::Exited(UNANSWERED) => {
                return Err(saving::ended().into());
            }
            JobEvent::Exited(_) => {
                bail!("{}", String::from_utf8_lossy(&said).trim_start_matches("lacuna: ").trim())
            }
        }
    }
}

/// The emulated host's half of [`save`]. Its session may still be starting, and if that fails, all ends.
pub fn save_inside(once_ready: bool, until: Option<String>) -> Result<u8> {
    let session = loop {
        match registry::admission(None, "") {
            Ok(session) => break session,
            Err(_) => std::thread::sleep(Duration::from_millis(200)),
        }
    };
    let when = if once_ready { saved::once_ready(until, true) } else { SaveMoment::Now };
    let outcome = saved::save(session, Descriptor::copy_of(io::stdout())?, when);
    if is_unanswered(&outcome) { Ok(UNANSWERED) } else { outcome.map(|()| 0) }
}
