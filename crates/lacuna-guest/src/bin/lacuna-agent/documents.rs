//! Finds the documents that a session's main program has changed.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::account::Account;
use crate::exec::{LOWER, UPPER};

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b".") || name == "__pycache__")
}

/// Not a setting, a backup, a download in progress or its empty placeholder.
pub fn is_document(path: &PathBuf) -> bool {
    let is_passing = ["~", "#", ".part", ".crdownload", ".tmp"]
        .iter()
        .any(|end| path.as_os_str().as_bytes().ends_with(end.as_bytes()));
    !is_hidden(path)
        && !is_passing
        && fs::symlink_metadata(path).is_ok_and(|it| it.is_file() && it.len() > 0)
}

/// By the clock that files get their times from.
pub fn now() -> Timespec {
    clock_gettime(ClockId::RealtimeCoarse)
}

/// Those that the arguments name, and then those in the home folder and the working folder, newest first.
pub fn changed(account: &Account, arguments: &[OsString], since: Option<Timespec>) -> Vec<PathBuf> {
    let working = Path::new(&account.0.folder);
    let resolve = |path: PathBuf| path.canonicalize().ok();
    let named = arguments.iter().skip(1).filter_map(|argument| resolve(working.join(argument)));
    let folders = [account.home(), working.into()].into_iter().filter_map(resolve);
    // In the desktop guest every document is new, and the caller passes over imports that are as they came.
    let upper = Some(Path::new(UPPER)).filter(|it| it.exists()).unwrap_or("/".as_ref());
    let mut changed = Layers { upper, lower: LOWER.as_ref() }.changed(named, folders);
    if let Some(Timespec { tv_sec, tv_nsec }) = since {
        let is_newer =
            |status: Metadata| (status.ctime(), status.ctime_nsec()) >= (tv_sec, tv_nsec);
        changed.retain(|path| fs::metadata(path).is_ok_and(is_newer));
    }
    changed
}

struct Layers<'a> {
    upper: &'a Path,
    lower: &'a Path,
}

fn within(layer: &Path, path: &Path) -> PathBuf {
    layer.join(path.strip_prefix("/").unwrap_or(path))
}

impl Layers<'_> {
    fn changed(
        &self,
        named: impl Iterator<Item = PathBuf>,
        folders: impl Iterator<Item = PathBuf>,
    ) -> Vec<PathBuf> {
        let mut pending: Vec<_> = folders.filter(|folder| folder.parent().is_some()).collect();
        let mut found = Vec::new();
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(within(self.upper, &folder)).into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                if is_document(&entry.path()) {
                    found.extend(self.change(&path).map(|status| (status.modified().ok(), path)));
                } else if !is_hidden(&path) && entry.file_type().is_ok_and(|it| it.is_dir()) {
                    pending.push(path);
                }
            }
        }
        found.sort_by(|first, second| second.cmp(first));
        named
            .filter(|path| self.change(path).is_some())
            .chain(found.into_iter().map(|(_, path)| path))
            .collect()
    }

    /// Opening a file for writing copies it up, and some programs save a change with the old time.
    fn change(&self, path: &Path) -> Option<Metadata> {
        let [new, old] = [self.upper, self.lower].map(|layer| within(layer, path));
        let status = fs::symlink_metadata(&new).ok().filter(Metadata::is_file)?;
        let may_be_same =
            fs::symlink_metadata(&old).is_ok_and(|it| it.is_file() && it.len() == status.len());
        (!may_be_same || !are_same(&new, &old).unwrap_or(false)).then_some(status)
    }
}

fn are_same(first: &Path, second: &Path) -> io::Result<bool> {
    let (mut files, mut pieces) =
        ([File::open(first)?, File::open(second)?], [Vec::new(), Vec::new()]);
    loop {
        for (file, piece) in files.iter_mut().zip(&mut pieces) {
            piece.clear();
            file.take(1 << 20).read_to_end(piece)?;
        }
        if pieces[0] != pieces[1] || pieces[0].is_empty() {
            return Ok(pieces[0] == pieces[1]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_are_what_changed_in_the_users_folders_or_was_named() {
        let root = tempfile::tempdir().unwrap();
        let script = "mkdir -p upper/home/.cache upper/home/work upper/tmp lower/home; cd upper
            for name in home/.cache/x home/.rc home/work/new home/work/new~ home/opened tmp/named tmp/other
            do echo text >$name; done; : >home/empty; cp -p home/opened ../lower/home; touch -d 2001-01-01 home/work/new
            echo old >../lower/home/edited; echo new >home/edited; touch -r home/edited ../lower/home/edited";
        let made =
            std::process::Command::new("sh").args(["-ec", script]).current_dir(&root).status();
        assert!(made.unwrap().success());
        let [upper, lower] = ["upper", "lower"].map(|name| root.path().join(name));
        let paths = |paths: [&str; 2]| paths.map(PathBuf::from).into_iter();
        let changed = Layers { upper: &upper, lower: &lower }
            .changed(paths(["/tmp/named", "/home/opened"]), paths(["/home", "/"]));
        assert_eq!(changed, ["/tmp/named", "/home/edited", "/home/work/new"].map(PathBuf::from));
    }
}
