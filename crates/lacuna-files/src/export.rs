//! Saves a file that a guest has offered, once the user has said where.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::Descriptor;
use lacuna_protocol::liaison::{Door, Offer, Reply, Request};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use crate::names::{destination, original, shown_name, shown_size, suggested_name};

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Saved,
    /// Nothing was written.
    Exists,
}

/// The file appears whole or not at all. The offer stays open, for the caller to answer.
pub fn save(
    door: &Door,
    offer: &Offer,
    (path, may_replace): (&Path, bool),
    is_given_up: impl Fn() -> bool,
) -> Result<Outcome> {
    let old = fs::symlink_metadata(path).ok();
    match &old {
        Some(old) if !old.is_file() && !old.is_symlink() => {
            bail!("something that is not a file has that name")
        }
        Some(_) if !may_replace => return Ok(Outcome::Exists),
        _ => {}
    }
    let folder = path.parent().context("that is not a file's name")?;
    let new = tempfile::Builder::new().prefix(".lacuna-").tempfile_in(folder);
    let new =
        new.map_err(|it| std::io::Error::from(it.kind())).context("cannot write in that folder")?;
    fetch(door, offer.size, new.as_file(), is_given_up)?;
    if let Some(old) = old.filter(fs::Metadata::is_file) {
        let keeps_group = fchown(&new, None, Some(old.gid())).is_ok();
        let mode = old.mode() & if keeps_group { 0o777 } else { 0o707 };
        // Some file systems have no modes.
        let _ = new.as_file().set_permissions(Permissions::from_mode(mode));
    }
    new.as_file().sync_all()?;
    match if may_replace { new.persist(path) } else { new.persist_noclobber(path) } {
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => {
            return Ok(Outcome::Exists);
        }
        outcome => outcome.map_err(|failure| failure.error)?,
    };
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(Outcome::Saved)
}

/// Through a pipe, since a guest that has taken the monitor over could keep the file open.
fn fetch(door: &Door, size: u64, mut file: &File, is_given_up: impl Fn() -> bool) -> Result<()> {
    const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
    const OTHER_SIZE: &str = "the session sent another size than it offered";
    let is_readable =
        |file: BorrowedFd| poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&GLANCE)) == Ok(1);
    let (mut pipe, theirs) = std::io::pipe()?;
    let client = door.ask(&Request::Export(Descriptor::new(theirs)))?;
    let (mut buffer, mut left) = (vec![0; 64 << 10], size);
    loop {
        ensure!(!is_given_up(), "you have stopped it");
        if is_readable(pipe.as_fd()) {
            let count @ 1.. = pipe.read(&mut buffer)? else { break };
            left = left.checked_sub(count as u64).context(OTHER_SIZE)?;
            file.write_all(&buffer[..count]).context("cannot write it")?;
        }
    }
    loop {
        ensure!(!is_given_up(), "you have stopped it");
        if is_readable(client.0.as_fd()) && client.next_reply()? == Reply::Done {
            break;
        }
    }
    (left == 0).then_some(()).context(OTHER_SIZE)
}
