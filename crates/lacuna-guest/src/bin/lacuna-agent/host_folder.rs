//! Watches `~/Host`, and offers each file or folder that is saved there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use lacuna_base::wait::{self, PollFlags};
use lacuna_guest::scope::is_hidden;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};

use crate::account::Account;
use crate::offers::Offers;
use crate::{during, start};

/// Programs save in several steps, so a file is offered once the folder has been quiet for this long.
const QUIET: Duration = Duration::from_secs(1);

/// Whether it is neither a hidden file, a backup, a download in progress nor its empty placeholder. Those wait for
/// the last review.
fn is_finished(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let ends_with = |end: &&str| name.as_bytes().ends_with(end.as_bytes());
    !is_hidden(name)
        && !["~", "#", ".part", ".crdownload", ".tmp"].iter().any(ends_with)
        && path.symlink_metadata().is_ok_and(|it| !it.is_file() || it.len() > 0)
}

/// The folder and those in it, by their watches.
struct Watches<'a> {
    events: &'a OwnedFd,
    folders: BTreeMap<i32, PathBuf>,
}

impl Watches<'_> {
    /// Watches a folder and all below it. If a watch cannot be had, that folder's files wait for the last review.
    fn add(&mut self, top: PathBuf, flags: WatchFlags) {
        let (mut pending, events) =
            (vec![top], WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::CREATE);
        while let Some(folder) = pending.pop() {
            let Ok(watch) = inotify::add_watch(self.events, &folder, events | flags) else {
                continue;
            };
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let folders = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
            pending.extend(folders.map(|it| it.path()));
            self.folders.insert(watch, folder);
        }
    }
}

pub fn watch(account: &Account, offers: &Arc<Offers>) -> io::Result<()> {
    let (offers, folder) = (offers.clone(), offers.changes.exports_folder());
    account.act(|| fs::create_dir_all(&folder)).map_err(during(folder.display()))?;
    let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    let mut watches = Watches { events: &events, folders: BTreeMap::new() };
    watches.add(folder.clone(), WatchFlags::empty());
    let folders = watches.folders;
    start(move || {
        let (mut buffer, mut saved) = ([MaybeUninit::uninit(); 4096], BTreeSet::<PathBuf>::new());
        let mut reader = Reader::new(&events, &mut buffer);
        let mut watches = Watches { events: &events, folders };
        loop {
            let deadline = (!saved.is_empty()).then(|| Instant::now() + QUIET);
            if !wait::until_ready(&events, PollFlags::IN, deadline)? {
                saved.retain(|path| is_finished(path));
                let _ = offers
                    .offer(|changes| changes.exports(&saved))
                    .inspect_err(crate::report_error);
                saved.clear();
            }
            while let Ok(event) = reader.next() {
                let (Some(name), Some(outer)) =
                    (event.file_name(), watches.folders.get(&event.wd()))
                else {
                    continue;
                };
                let path = outer.join(OsStr::from_bytes(name.to_bytes()));
                let is_folder = event.events().contains(ReadFlags::ISDIR);
                if is_folder || !event.events().contains(ReadFlags::CREATE) {
                    let top = path.strip_prefix(&folder).ok().and_then(|it| it.iter().next());
                    saved.extend(top.map(|name| folder.join(name)));
                }
                if is_folder {
                    // The copy of one large file into a new folder must not count as quiet.
                    watches.add(path, WatchFlags::MODIFY | WatchFlags::DONT_FOLLOW);
                }
            }
        }
    });
    Ok(())
}
