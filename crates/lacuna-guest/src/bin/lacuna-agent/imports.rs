//! Files and folders from the host arrive in `~/Imported`. Each appears whole, and never replaces another.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::UNIX_EPOCH;

use lacuna_base::frame;
use lacuna_guest::changes::{Change, PathState, numbered};
use lacuna_guest::layout::IMPORTS;
use lacuna_guest::messages::MAX_COMMAND_FRAME;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::account::Account;
use crate::changes::{Changes, Import};
use crate::monitor::Stream;

static ARRIVALS: AtomicU32 = AtomicU32::new(0);

pub fn receive_file(path: &Path, size: u64, stream: &Stream) -> io::Result<File> {
    let mut file = File::create_new(path)?;
    match io::copy(&mut stream.take(size), &mut file)? == size {
        true => Ok(file),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

pub fn make_executable(file: &File) -> io::Result<()> {
    let mode = file.metadata()?.permissions().mode();
    file.set_permissions(Permissions::from_mode(mode | (mode & 0o444) >> 2))
}

pub fn receive_folder(root: &Path, stream: &Stream) -> io::Result<()> {
    fs::create_dir(root)?;
    while let Some(Change { path, entry }) = frame::receive(stream, MAX_COMMAND_FRAME)? {
        let path = root.join(path);
        // The guest's user may not be the owner that the host's file had.
        match entry {
            PathState::File { size, mode, modified, .. } => {
                let file = receive_file(&path, size, stream)?;
                file.set_permissions(Permissions::from_mode(mode.now | 0o400))?;
                modified.map(|time| file.set_modified(UNIX_EPOCH + time)).transpose()?;
            }
            PathState::Folder(mode) => {
                fs::create_dir(&path)?;
                fs::set_permissions(path, Permissions::from_mode(mode.now | 0o700))?;
            }
            PathState::Link(target) => symlink(target, path)?,
            PathState::Deleted => {}
        }
    }
    Ok(())
}

/// `receive` makes the file or the folder at the path that it is given.
pub fn store(
    account: &Account,
    changes: &Changes,
    name: &OsStr,
    mut stream: &Stream,
    receive: impl Fn(&Path) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let place = || {
        fs::create_dir_all(account.home().join(IMPORTS))?;
        let folder = account.home().join(IMPORTS).canonicalize()?;
        let unfinished =
            folder.join(format!(".arriving-{}", ARRIVALS.fetch_add(1, Ordering::Relaxed)));
        let rename = |number: u8| {
            let path = folder.join(numbered(name, number.into()));
            renameat_with(CWD, &unfinished, CWD, &path, RenameFlags::NOREPLACE)
                .map(|()| (number, path))
        };
        let placed = receive(&unfinished).and_then(|()| {
            let mut outcomes = (1..=u8::MAX).map(rename);
            Ok(outcomes.find(|it| *it != Err(Errno::EXIST)).unwrap_or(Err(Errno::EXIST))?)
        });
        let (number, path) = placed.inspect_err(|_| {
            let _absent = fs::remove_file(&unfinished).or_else(|_| fs::remove_dir_all(&unfinished));
        })?;
        changes.note_import(Import::record(path)?);
        Ok(number)
    };
    stream.write_all(&[account.act(place)?])
}
