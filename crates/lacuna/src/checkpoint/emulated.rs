//! With `--emulate`, checkpoints cross to and from the emulated host as files in the store. So does a
//! fork, whose child gets an emulated host of its own.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Result, bail};
use lacuna_emulator::{EmulatedHost, Event, Task};
use lacuna_protocol::saving::{self, Frozen, Knock, Request};
use lacuna_protocol::{Descriptor, Link};
use tempfile::NamedTempFile;

use super::Store;

/// The session has the first.
const LANE: usize = 1;

fn name_of(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Gives a frozen primary a name, for as long as the result lasts.
pub fn store_copy(mut checkpoint: &File) -> Result<(NamedTempFile, String)> {
    let mut draft = Store::of_user()?.draft()?;
    io::copy(&mut checkpoint, draft.as_file_mut())?;
    let name = name_of(draft.path());
    Ok((draft, name))
}

/// Answers at a primary's door, in the place of its monitor.
pub fn serve_door(door: &Link<(), Knock>, host: &EmulatedHost) {
    let text = |error: anyhow::Error| format!("{error:#}");
    while let Ok(Some((request, asker))) = door.receive() {
        match request {
            Request::Save { file, .. } => {
                let copy = |mut saved| Ok(io::copy(&mut saved, &mut file.into_file()?).map(drop)?);
                saving::answer(asker, save(host).and_then(copy).map_err(text));
            }
            Request::Freeze => {
                let frozen = save(host).map(|saved| {
                    let (base, layers, steps) = Default::default();
                    Frozen { checkpoint: Descriptor::new(saved), base, layers, steps }
                });
                saving::answer(asker, frozen.map_err(text));
            }
        }
    }
}

fn save(host: &EmulatedHost) -> Result<File> {
    let draft = Store::of_user()?.draft()?;
    let arguments = vec!["save-emulated".into(), name_of(draft.path()).into()];
    let task = Task {
        program: std::env::current_exe()?.into(),
        arguments,
        folder: None,
        environment: Vec::new(),
    };
    let (job, mut said) = (host.run(LANE, task)?, Vec::new());
    loop {
        match job.next_event()? {
            Event::Output(bytes) | Event::Errors(bytes) => said.extend(bytes),
            Event::Exited(0) => return Ok(draft.into_file()),
            Event::Exited(_) => {
                bail!("{}", String::from_utf8_lossy(&said).trim_start_matches("lacuna: ").trim())
            }
        }
    }
}

/// The emulated host's half of [`save`].
pub fn save_inside(file: &str) -> Result<()> {
    let file = File::options().write(true).open(Store::reach(true)?.folder.join(file))?;
    super::create::save_primary(None, file)
}
