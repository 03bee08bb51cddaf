//! One path as it was and as it is, and the change that this makes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use lacuna_guest::changes::{Change, ContentChange, ModeChange, PathState};
use lacuna_guest::scope::ExecScope;
use nix::libc::O_NONBLOCK;
use xxhash_rust::xxh64::Xxh64;

use super::{Listed, changed_at};

/// Tells one state of a file from all others: its mode, inode, size and ctime.
pub type Version = (u32, u64, u64, (i64, i64));

pub fn version(status: &Metadata) -> Version {
    match status.is_dir() {
        // Only a folder's mode counts, since its entries are changes of their own.
        true => (status.mode(), 0, 0, (0, 0)),
        false => (status.mode(), status.ino(), status.size(), changed_at(status)),
    }
}

/// Opens a regular file. It does not wait if a FIFO has taken that place.
pub fn open_file(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(O_NONBLOCK).open(path)?;
    file.metadata()?.is_file().then_some(file).ok_or(io::Error::other("it is not a file"))
}

/// A file, a folder or a link.
#[derive(Clone)]
pub struct Node {
    path: PathBuf,
    pub status: Metadata,
    /// The digest of a file's content or a link's target, if it was taken before that could change.
    digest: Option<u64>,
}

impl Node {
    /// `None` if nothing is there, or only a socket, a pipe or a device.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        const ABSENT: [ErrorKind; 2] = [ErrorKind::NotFound, ErrorKind::NotADirectory];
        match fs::symlink_metadata(path) {
            Ok(status) if status.is_file() || status.is_dir() || status.is_symlink() => {
                Ok(Some(Self { path: path.into(), status, digest: None }))
            }
            Err(error) if !ABSENT.contains(&error.kind()) => Err(error),
            _ => Ok(None),
        }
    }

    /// Keeps its digest, so that it can still be compared after the file has changed.
    pub fn remembered(self) -> io::Result<Self> {
        let digest = (!self.status.is_dir()).then(|| self.digest()).transpose()?;
        Ok(Self { digest, ..self })
    }

    pub fn digest(&self) -> io::Result<u64> {
        let mut hash = Xxh64::new(0);
        match self.digest {
            Some(digest) => return Ok(digest),
            None if self.status.is_symlink() => {
                hash.update(fs::read_link(&self.path)?.as_os_str().as_encoded_bytes())
            }
            None => {
                let (mut file, mut buffer) = (open_file(&self.path)?, vec![0; 128 << 10]);
                while let count @ 1.. = file.read(&mut buffer)? {
                    hash.update(&buffer[..count]);
                }
            }
        }
        Ok(hash.digest())
    }

    fn permissions(&self) -> u32 {
        self.status.mode() & 0o777
    }

    /// Compares the contents. Times would not do: opening a file for writing copies it up, and some programs keep the
    /// old time.
    fn has_content_of(&self, other: &Self) -> bool {
        self.status.size() == other.status.size()
            && self.digest().is_ok_and(|it| other.digest().ok() == Some(it))
    }
}

pub struct Difference {
    /// The path as the host is told it, in a [`Change`].
    pub path: PathBuf,
    /// Where the guest has it.
    pub real: PathBuf,
    /// The import or the file tree that it is part of. Only moves within one are renames.
    pub tree: PathBuf,
    pub before: Option<Node>,
    pub now: Option<Node>,
    /// For a renamed file, its old `path` and its old `real`.
    pub moved_from: Option<[PathBuf; 2]>,
    /// The user has saved or declined another state of it.
    pub was_decided: bool,
}

impl Difference {
    pub fn new(path: &Path, real: PathBuf, tree: &Path, [before, now]: [Option<Node>; 2]) -> Self {
        let (path, tree) = (path.into(), tree.into());
        Self { path, real, tree, before, now, moved_from: None, was_decided: false }
    }

    pub fn version(&self) -> Option<Version> {
        self.now.as_ref().map(|now| version(&now.status))
    }

    /// A new folder on the way to one of the paths counts too.
    pub fn is_within(&self, paths: &[&Path]) -> bool {
        let is_new_folder = self.before.is_none() && self.now.iter().any(|it| it.status.is_dir());
        paths.iter().any(|it| {
            it.is_absolute() == self.path.is_absolute() && self.path.starts_with(it)
                || is_new_folder && it.starts_with(&self.path)
        })
    }

    /// `None` if it is as it was.
    pub fn describe(self) -> io::Result<Option<Listed>> {
        let version = self.version();
        let Self { path, real, before, now, moved_from, was_decided, .. } = self;
        let entry = match now {
            None if before.is_none() => return Ok(None),
            None => PathState::Deleted,
            Some(now) => {
                let before = before.filter(|it| it.status.file_type() == now.status.file_type());
                let mode = ModeChange {
                    before: before.as_ref().map(Node::permissions),
                    now: now.permissions(),
                };
                let is_same = |before: Node| {
                    now.status.is_dir() || !was_decided && before.has_content_of(&now)
                };
                let content = match &moved_from {
                    Some([path, _]) => ContentChange::MovedFrom(path.into()),
                    None if before.is_some_and(is_same) => ContentChange::Same,
                    None => ContentChange::Written,
                };
                if content == ContentChange::Same && mode.before == Some(mode.now) {
                    return Ok(None);
                }
                match &now.status {
                    status if status.is_dir() => PathState::Folder(mode),
                    status if status.is_symlink() => PathState::Link(fs::read_link(&real)?.into()),
                    status => {
                        let modified = status.modified()?.duration_since(UNIX_EPOCH).ok();
                        PathState::File { size: status.size(), mode, modified, content }
                    }
                }
            }
        };
        let change = Change { path: path.into(), entry };
        let moved_from = moved_from.map(|[_, real]| real);
        Ok(Some(Listed { change, file: None, real, version, moved_from }))
    }
}

/// What a search has come to so far.
pub struct Findings<'a> {
    pub scope: &'a ExecScope,
    skips_caches: bool,
    pub differences: Vec<Difference>,
    pub unlisted: u64,
}

impl<'a> Findings<'a> {
    pub fn new(scope: &'a ExecScope, skips_caches: bool) -> Self {
        Self { scope, skips_caches, differences: Vec::new(), unlisted: 0 }
    }

    /// Counts a failure, so that the user hears of it.
    pub fn or_count<T: Default>(&mut self, outcome: io::Result<T>) -> T {
        outcome.inspect_err(|_| self.unlisted += 1).unwrap_or_default()
    }

    pub fn names_in(&mut self, folder: &Path) -> BTreeSet<OsString> {
        let names = fs::read_dir(folder).and_then(|it| it.map(|it| Ok(it?.file_name())).collect());
        self.or_count(names)
    }

    /// Whether anything in this folder can be work. `contents` is where to look for a cache's tag.
    pub fn enters(&self, real: &Path, contents: &Path) -> bool {
        let is_cache = || {
            real.ends_with("__pycache__")
                || real.ends_with(".cache")
                || contents.join("CACHEDIR.TAG").exists()
        };
        self.scope.is_work(real, true) && !(self.skips_caches && is_cache())
            || self.scope.leads_to_work(real)
    }
}
