//! A file on its way into the store. It has no name until it is whole, so a kill leaves none of it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use rustix::io::Errno;
use tempfile::{Builder, NamedTempFile, TempPath};

/// Of those that do need a name for a while.
pub const PREFIX: &str = ".draft-";

pub struct Draft {
    pub file: File,
    folder: PathBuf,
    /// On a file system without `O_TMPFILE`, such as NFS.
    name: Option<TempPath>,
}

pub fn named_in(folder: &Path) -> io::Result<NamedTempFile> {
    Builder::new().prefix(PREFIX).tempfile_in(folder)
}

impl Draft {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, name) = match rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR) {
            Err(Errno::OPNOTSUPP) => {
                let (file, name) = named_in(folder)?.into_parts();
                (file, Some(name))
            }
            opened => (opened?.into(), None),
        };
        Ok(Self { file, folder: folder.into(), name })
    }

    /// It appears whole or not at all, even if the power fails.
    pub fn keep(self, path: &Path, may_replace: bool) -> io::Result<()> {
        self.file.sync_all()?;
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |path: &Path| Ok(linkat(CWD, &own, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
        match (self.name, may_replace) {
            (Some(name), true) => name.persist(path)?,
            (Some(name), false) => name.persist_noclobber(path)?,
            // Only a rename replaces.
            (None, true) => {
                Builder::new().prefix(PREFIX).make_in(&self.folder, link)?.persist(path)?
            }
            (None, false) => link(path)?,
        }
        let _unsupported = File::open(&self.folder)?.sync_all();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn it_has_no_name_until_it_is_kept_and_replaces_only_when_it_may() {
        let folder = tempfile::tempdir().unwrap();
        let (path, count) = (folder.path().join("a"), || folder.path().read_dir().unwrap().count());
        let attempt = |text: &str, may_replace| {
            let (before, mut draft) = (count(), Draft::new(folder.path()).unwrap());
            draft.file.write_all(text.as_bytes()).unwrap();
            assert_eq!(count(), before);
            (
                draft.keep(&path, may_replace).is_ok(),
                std::fs::read_to_string(&path).unwrap(),
                count(),
            )
        };
        assert_eq!(attempt("first", false), (true, "first".into(), 1));
        assert_eq!(attempt("second", false), (false, "first".into(), 1));
        assert_eq!(attempt("third", true), (true, "third".into(), 1));
    }
}
