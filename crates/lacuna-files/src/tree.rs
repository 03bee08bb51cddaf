//! The folders that a session shares. A path is walked one name at a time, and the walk follows no link.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use lacuna_protocol::ShareConfig;
use lacuna_protocol::guest::is_system_path;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, Statx, accessat, fstatfs, openat};
use rustix::io::{Errno, Result};

use crate::listing::{self, Names};
use crate::stat::{Identity, identity, is_file, is_special, status};

/// The kernel's own file systems, wherever they are mounted.
const NEVER_SHOWN: [i64; 10] = [
    libc::PROC_SUPER_MAGIC,
    libc::SYSFS_MAGIC,
    libc::DEVPTS_SUPER_MAGIC,
    libc::CGROUP_SUPER_MAGIC,
    libc::CGROUP2_SUPER_MAGIC,
    libc::DEBUGFS_MAGIC,
    libc::TRACEFS_MAGIC,
    libc::SECURITYFS_MAGIC,
    libc::BPF_FS_MAGIC,
    libc::NSFS_MAGIC,
];

/// The mode of the index: a folder that all can read.
const INDEX_MODE: u16 = 0o040_555;

fn open_in(folder: impl AsFd, name: &OsStr, flags: OFlags) -> Result<OwnedFd> {
    openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Only a file's owner may ask to keep its access time, and not every file system reads directly.
fn open_quietly(folder: impl AsFd, name: &OsStr, mut flags: OFlags) -> Result<OwnedFd> {
    flags |= OFlags::NOATIME;
    loop {
        match open_in(&folder, name, flags) {
            Err(Errno::PERM) if flags.contains(OFlags::NOATIME) => flags -= OFlags::NOATIME,
            Err(Errno::INVAL) if flags.contains(OFlags::DIRECT) => flags -= OFlags::DIRECT,
            outcome => return outcome,
        }
    }
}

/// The nearest listed path at or above this one decides. One that is in both lists is hidden.
pub fn is_hidden(path: &Path, hidden: &[PathBuf], shown: &[PathBuf]) -> bool {
    let nearest = |list: &[PathBuf]| {
        list.iter().filter(|it| path.starts_with(it)).map(|it| it.iter().count()).max()
    };
    nearest(hidden).is_some_and(|depth| Some(depth) >= nearest(shown))
}

/// All its paths are relative to the guest's mount. With several folders, the top of that is an index of
/// them, which does not exist on the host.
pub struct SharedTree {
    /// Each shared folder, with its path in the guest's mount.
    folders: Vec<(PathBuf, OwnedFd)>,
    hidden: Vec<PathBuf>,
    /// A bind mount or a hard link has another path, and is hidden all the same.
    hidden_identities: Vec<Identity>,
    shown: Vec<PathBuf>,
    is_for_root: bool,
    pub(crate) is_system: bool,
}

impl SharedTree {
    pub fn new(share: ShareConfig) -> io::Result<Self> {
        let ShareConfig { folders, hidden, shown, is_for_root, is_system } = share;
        let shown = shown.into_iter().map(PathBuf::from).collect();
        let folders = folders
            .into_iter()
            .map(|(name, folder)| Ok((name.into(), folder.into_file()?.into())))
            .collect::<io::Result<_>>()?;
        let mut tree = Self {
            folders,
            hidden: Vec::new(),
            hidden_identities: Vec::new(),
            shown,
            is_for_root,
            is_system,
        };
        for path in hidden.into_iter().map(PathBuf::from) {
            let found = if path.is_absolute() {
                status(CWD, &path)
            } else {
                tree.locate(&path).and_then(|(folder, below)| status(folder, below))
            };
            tree.hidden_identities.extend(found.map(|it| identity(&it)));
            tree.hidden.extend(path.is_relative().then_some(path));
        }
        Ok(tree)
    }

    pub fn folders(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.folders.iter().map(|(_, folder)| folder.as_fd())
    }

    /// The shared folder that `path` lies in, and the rest of the path.
    fn locate<'a>(&self, path: &'a Path) -> Result<(&OwnedFd, &'a Path)> {
        let mut folders = self.folders.iter();
        let found = folders.find_map(|(top, folder)| Some((folder, path.strip_prefix(top).ok()?)));
        found.ok_or(Errno::NOENT)
    }

    fn is_index(&self, path: &Path) -> bool {
        path.as_os_str().is_empty() && self.locate(path).is_err()
    }

    /// The index has no file, so an `O_PATH` descriptor of the first folder stands in for it.
    pub(crate) fn open_with_status(&self, path: &Path, flags: OFlags) -> Result<(OwnedFd, Statx)> {
        let first = self.folders.first().map(|(top, _)| top).filter(|_| self.is_index(path));
        let file =
            first.map_or_else(|| self.open(path, flags), |it| self.open(it, OFlags::PATH))?;
        let mut found = status(&file, "")?;
        if first.is_some() {
            // No real file system has this device, and one link tells `find` not to count subfolders.
            (found.stx_dev_major, found.stx_dev_minor, found.stx_ino) = (0, 0, 1);
            (found.stx_mode, found.stx_nlink) = (INDEX_MODE, 1);
        }
        Ok((file, found))
    }

    pub(crate) fn names(&self, folder: &Path) -> Result<Names> {
        if !self.is_index(folder) {
            return match self.open(folder, OFlags::DIRECTORY) {
                Err(Errno::ACCESS) if self.seems_empty(folder, Access::EXEC_OK) => {
                    Ok(Names::default())
                }
                opened => listing::read(opened?),
            };
        }
        let mut names: Vec<_> =
            self.folders.iter().map(|(top, _)| top.as_os_str().into()).collect();
        names.sort_unstable();
        Ok(names.into())
    }

    fn allows(&self, path: &Path, access: Access) -> bool {
        let (folder, name) =
            (path.parent().unwrap_or(path), path.file_name().unwrap_or(".".as_ref()));
        self.open(folder, OFlags::PATH)
            .and_then(|it| accessat(it, name, access, AtFlags::empty()))
            .is_ok()
    }

    /// Root's tools give up at a file such as `/etc/shadow` that they cannot open, and work with an empty one.
    fn seems_empty(&self, path: &Path, access: Access) -> bool {
        self.is_for_root && is_system_path(&Path::new("/").join(path)) && !self.allows(path, access)
    }

    /// Shows `grant` the largest parts that hold nothing hidden, for a sandbox to allow.
    pub fn visit_visible(&self, grant: &mut dyn FnMut(OwnedFd)) {
        let mut pending: Vec<_> = self.folders.iter().map(|(top, _)| top.clone()).collect();
        pending.extend(self.shown.iter().cloned());
        while let Some(path) = pending.pop() {
            let hidden = self.hidden.iter().filter_map(|it| it.strip_prefix(&path).ok());
            let mut below: Vec<_> = hidden.map(|it| it.iter().next()).collect();
            if below.is_empty() {
                self.open(&path, OFlags::PATH).into_iter().for_each(&mut *grant);
            } else if !below.contains(&None) {
                // The folder may allow no listing.
                let names = self.names(&path).unwrap_or_default();
                below.extend(names.iter().map(|name| Some(&**name)));
                below.sort();
                below.dedup();
                pending.extend(below.into_iter().flatten().map(|name| path.join(name)));
            }
        }
    }

    pub(crate) fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let (root, below) = self.locate(path)?;
        let (mut names, mut folder) = (below.iter(), None::<OwnedFd>);
        let last = names.next_back().unwrap_or(".".as_ref());
        for name in names {
            let outer = folder.as_ref().unwrap_or(root);
            folder = Some(open_in(outer, name, OFlags::PATH | OFlags::DIRECTORY)?);
        }
        let open = if flags.contains(OFlags::PATH) { open_in } else { open_quietly };
        open(folder.as_ref().unwrap_or(root), last, flags)
    }

    /// The status of `path`, which lies in `folder`, if the guest may know of it.
    pub(crate) fn entry(&self, (folder, outer): (&OwnedFd, &Statx), path: &Path) -> Result<Statx> {
        if path.parent().is_some_and(|parent| self.is_index(parent)) {
            return status(self.locate(path)?.0, "");
        }
        let is_hidden = is_hidden(path, &self.hidden, &self.shown);
        let is_passage =
            is_hidden && self.shown.iter().any(|it| it.starts_with(path) && it != path);
        let name = path.file_name().filter(|_| is_passage || !is_hidden).ok_or(Errno::NOENT)?;
        let found = status(folder, name)?;
        if is_special(&found) || !is_passage && self.hidden_identities.contains(&identity(&found)) {
            return Err(Errno::NOENT);
        }
        let device = |it: &Statx| (it.stx_dev_major, it.stx_dev_minor);
        let is_kernels = device(&found) != device(outer)
            && NEVER_SHOWN.contains(&fstatfs(open_in(folder, name, OFlags::PATH)?)?.f_type);
        if is_kernels { Err(Errno::NOENT) } else { Ok(found) }
    }

    /// The guest checks only a file's mode, and against its own users. So a shared folder is open to all
    /// of them, and the system's files are open where an access list lets our user in.
    pub(crate) fn adapt_status(&self, path: &Path, status: &mut Statx, user: u32) {
        const READ: u16 = 0o444;
        if is_file(status)
            && status.stx_mode & 0o004 == 0
            && self.seems_empty(path, Access::READ_OK)
        {
            (status.stx_size, status.stx_blocks) = (0, 0);
        }
        let may_have_list = status.stx_uid != user && user != 0 && status.stx_mode & 0o044 == 0o040;
        if !self.is_system || may_have_list && self.allows(path, Access::READ_OK) {
            status.stx_mode |= READ | if status.stx_mode & 0o110 != 0 { 0o111 } else { 0 };
        }
    }
}
