//! The descriptors above 2 that `lacuna exec` was started with, and how each can reach its program.
#![expect(unsafe_code, reason = "an inherited descriptor is only a number")]

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};

use crate::config::SessionConfig;
use crate::host::visibility::{Visibility, paths_in};

/// Each takes one of the jobs that a session can run at once.
const MAX_DESCRIPTORS: usize = 128;

static INHERITED: OnceLock<Vec<BorrowedFd>> = OnceLock::new();

pub enum Passage {
    /// The guest has the same file, and opens it itself.
    Path {
        path: PathBuf,
        offset: u64,
        is_writable: bool,
    },
    /// A file that the guest cannot see, opened anew so that the inherited offset stays.
    Read(File),
    Pipe(File),
    Write(File),
}

/// To be called before anything is opened. From here on, no other program that Lacuna starts inherits them.
pub fn adopt() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten();
    let numbers =
        Vec::from_iter(names.filter_map(|it| it.file_name().to_str()?.parse::<RawFd>().ok()));
    let is_open = |number: &RawFd| fs::symlink_metadata(format!("/proc/self/fd/{number}")).is_ok();
    // SAFETY: each is open. Only those without FD_CLOEXEC are kept, which nothing in this process owns or closes.
    let all = numbers
        .into_iter()
        .filter(|it| *it > 2)
        .filter(is_open)
        .map(|it| unsafe { BorrowedFd::borrow_raw(it) });
    let inherited = Vec::from_iter(all.filter(|it| fcntl_getfd(it) == Ok(FdFlags::empty())));
    INHERITED
        .get_or_init(|| inherited)
        .iter()
        .try_for_each(|it| Ok(fcntl_setfd(it, FdFlags::CLOEXEC)?))
}

/// `None` for a socket, which would be a way to one of the host's servers, and for what cannot be passed.
fn passage(descriptor: BorrowedFd, visibility: &Visibility) -> Option<Passage> {
    let (mut file, link) = (
        File::from(descriptor.try_clone_to_owned().ok()?),
        format!("/proc/self/fd/{}", descriptor.as_raw_fd()),
    );
    let (status, access) = (file.metadata().ok()?, fcntl_getfl(&file).ok()? & OFlags::ACCMODE);
    let (kind, is_writable) = (status.file_type(), access != OFlags::RDONLY);
    let path = fs::read_link(&link).ok()?;
    let is_there =
        path.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (status.dev(), status.ino()));
    let offset = file.stream_position().unwrap_or(0);
    Some(match () {
        () if kind.is_socket() || kind.is_block_device() => return None,
        () if access == OFlags::WRONLY || is_writable && !kind.is_file() => Passage::Write(file),
        () if kind.is_fifo() => Passage::Pipe(file),
        () if is_there && (kind.is_char_device() || !visibility.hides(&path)) => {
            Passage::Path { path, offset, is_writable }
        }
        () if kind.is_file() => {
            let mut own = File::open(link).ok()?;
            own.seek(SeekFrom::Start(offset)).ok()?;
            Passage::Read(own)
        }
        () => return None,
    })
}

fn is_named(number: RawFd, arguments: &[OsString]) -> bool {
    let names =
        ["/dev/fd", "/proc/self/fd"].map(|folder| PathBuf::from(format!("{folder}/{number}")));
    arguments.iter().flat_map(|it| paths_in(it)).any(|path| names.iter().any(|it| it == path))
}

/// An untrusted program gets only those that its arguments name, since the others may have leaked from anywhere.
pub fn for_program(config: &SessionConfig) -> Result<Vec<(RawFd, Passage)>> {
    let (Some(exec), Some(inherited)) = (config.exec(), INHERITED.get()) else {
        return Ok(Vec::new());
    };
    let visibility = Visibility::of(config)?;
    let given =
        inherited.iter().filter(|it| !exec.is_untrusted || is_named(it.as_raw_fd(), &exec.program));
    let all =
        Vec::from_iter(given.filter_map(|it| Some((it.as_raw_fd(), passage(*it, &visibility)?))));
    anyhow::ensure!(
        all.len() <= MAX_DESCRIPTORS,
        "a program can inherit at most {MAX_DESCRIPTORS} descriptors"
    );
    Ok(all)
}
