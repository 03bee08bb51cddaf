//! Finds what the session has changed: in the host's files under `lacuna exec`, in what was imported, and in
//! the guest's own home folder.

mod difference;
mod disk;
mod fresh;
mod imported;
mod overlay;
mod renames;

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lacuna_guest::changes::{Change, ContentChange, MAX_CHANGES, MAX_LIST_BYTES, PathState};
use lacuna_guest::layout::{EXPORTS, IMPORTS};
use lacuna_guest::messages::ChangeFilter;
use lacuna_guest::scope::ExecScope;
use rustix::time::{ClockId, clock_gettime};

use self::difference::{Difference, Findings};
pub use self::difference::{Version, open_file, version};
use self::disk::DiskSearch;
use self::fresh::NewFiles;
pub use self::imported::Import;
use self::overlay::OverlaySearch;
use crate::account::Account;
use crate::lock;

/// Made at the agent's first start, so that a reboot or a restart forgets no change.
const FIRST_START: &str = "/var/lib/lacuna-agent";

/// One entry of a list.
pub struct Listed {
    pub change: Change,
    /// For `lacuna-agent offer`, whose caller has opened the file.
    pub file: Option<File>,
    /// Where the guest has it.
    pub real: PathBuf,
    pub version: Option<Version>,
    /// Where a renamed file was.
    pub moved_from: Option<PathBuf>,
}

#[derive(Default)]
pub struct List {
    pub entries: Vec<Listed>,
    /// How many files and folders it could not search or describe.
    pub unlisted: u64,
    /// There are more changes than one list holds.
    pub is_partial: bool,
}

pub struct Changes {
    account: Arc<Account>,
    /// The home folder, without links.
    home: PathBuf,
    overlay: Option<OverlaySearch>,
    disk: DiskSearch,
    /// Files in the guest's home folder that are older than this came with its image.
    since: Mutex<(i64, i64)>,
    /// What the command of a primary's child was started in or given, outside the home folder.
    others: Mutex<BTreeSet<PathBuf>>,
    imports: Mutex<Vec<Import>>,
    /// The states that the user has saved or declined. A deleted file has no version.
    decided: Mutex<BTreeSet<(PathBuf, Option<Version>)>>,
}

/// By the clock that files get their times from.
fn now() -> (i64, i64) {
    let time = clock_gettime(ClockId::RealtimeCoarse);
    (time.tv_sec, time.tv_nsec)
}

fn changed_at(status: &Metadata) -> (i64, i64) {
    (status.ctime(), status.ctime_nsec())
}

impl Changes {
    pub fn new(account: Arc<Account>, is_exec: bool) -> Self {
        let first_start = || {
            let _exists_or_read_only = fs::create_dir_all(FIRST_START);
            fs::metadata(FIRST_START).ok().map(|it| changed_at(&it))
        };
        let overlay = is_exec.then(OverlaySearch::of_exec);
        Self {
            home: account.home().canonicalize().unwrap_or(account.home()),
            disk: DiskSearch::watch(overlay.as_ref().map_or(&account.home(), |it| &it.upper)),
            account,
            since: (!is_exec).then(first_start).flatten().unwrap_or_else(now).into(),
            others: Mutex::default(),
            imports: Mutex::default(),
            // What the upper layer has at this point is the agent's own work, and not the user's.
            decided: overlay
                .iter()
                .flat_map(OverlaySearch::written)
                .collect::<BTreeSet<_>>()
                .into(),
            overlay,
        }
    }

    /// Counts changes from now on. What the guest had so far is in a checkpoint or a primary, and does not end with
    /// this session.
    pub fn start_anew(&self, others: impl IntoIterator<Item = PathBuf>) {
        let others = others.into_iter().filter_map(|it| it.canonicalize().ok());
        *lock(&self.others) =
            others.filter(|it| it.parent().is_some() && !it.starts_with(&self.home)).collect();
        *lock(&self.since) = now();
        lock(&self.imports).clear();
    }

    pub fn note_import(&self, import: Import) {
        lock(&self.imports).push(import);
    }

    /// A file in this state is not listed again.
    pub fn note_decided(&self, listed: &Listed) {
        let gone = listed.moved_from.clone().map(|path| (path, None));
        lock(&self.decided).extend([(listed.real.clone(), listed.version)].into_iter().chain(gone));
    }

    /// Works with the rights that the files need: the overlay's layers are root's, and elsewhere the user's must do.
    fn act<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        if self.overlay.is_some() { work() } else { self.account.act(work) }
    }

    pub fn open(&self, listed: &Listed) -> io::Result<File> {
        listed.file.as_ref().map_or_else(|| self.act(|| open_file(&listed.real)), File::try_clone)
    }

    /// Lists everything that would be lost if the session ended now.
    pub fn all(&self, search: &ChangeFilter) -> io::Result<List> {
        let only: Option<Vec<&Path>> =
            search.only.as_ref().map(|paths| paths.iter().map(Path::new).collect());
        let others = lock(&self.others).clone();
        let named =
            Path::new(&self.account.0.folder).canonicalize().into_iter().chain(others.clone());
        let own_scope =
            || ExecScope { home: self.home.clone().into(), named: named.map(Into::into).collect() };
        let scope = search.scope.clone().unwrap_or_else(own_scope);
        let imports = lock(&self.imports);
        let exchange = [IMPORTS, EXPORTS].map(|it| self.home.join(it));
        let mut found = Findings::new(&scope, only.is_none());
        self.act(|| {
            imports.iter().for_each(|import| import.compare(&self.home, &mut found));
            let skipped: Vec<_> = imports.iter().map(|it| it.root.clone()).collect();
            let fresh = NewFiles { home: &self.home, since: *lock(&self.since), skipped: &skipped };
            match &self.overlay {
                Some(overlay) => {
                    overlay.compare(&exchange, &mut found);
                    exchange.iter().for_each(|folder| fresh.search(folder, &mut found));
                }
                None => fresh.search(&self.home, &mut found),
            }
            let is_nested =
                |it: &PathBuf| others.iter().any(|outer| it.starts_with(outer) && it != outer);
            for path in others.iter().filter(|it| !is_nested(it)) {
                let skipped = std::slice::from_ref(&self.home);
                NewFiles { home: path.parent().unwrap_or(path), skipped, ..fresh }
                    .search(path, &mut found);
            }
            found.differences.retain(|it| only.as_ref().is_none_or(|paths| it.is_within(paths)));
            Ok(self.list(found))
        })
    }

    /// Leaves deletions and renames for the end. Under `lacuna exec` the guest still reads a renamed folder's files at
    /// their old place on the host, and would lose them.
    pub fn written(&self, search: &ChangeFilter) -> io::Result<List> {
        let mut list = self.all(search)?;
        list.entries.retain(|it| it.change.entry != PathState::Deleted && it.moved_from.is_none());
        Ok(list)
    }

    /// What is new among these entries of `~/Host`.
    pub fn exports(&self, paths: &BTreeSet<PathBuf>) -> io::Result<List> {
        let scope = ExecScope { home: self.home.clone().into(), ..ExecScope::default() };
        // A file that was moved there has a new ctime, but the files in a folder that was moved do not.
        let fresh = NewFiles { home: &self.home, since: (0, 0), skipped: &[] };
        self.act(|| {
            let mut found = Findings::new(&scope, true);
            paths.iter().for_each(|path| fresh.search(path, &mut found));
            Ok(self.list(found))
        })
    }

    pub fn exports_folder(&self) -> PathBuf {
        self.home.join(EXPORTS)
    }

    fn list(&self, found: Findings) -> List {
        let Findings { mut differences, mut unlisted, .. } = found;
        let decided = lock(&self.decided);
        differences.retain(|it| !decided.contains(&(it.real.clone(), it.version())));
        // The host may have an earlier save, so a file that is as it was at first is a change too.
        for difference in &mut differences {
            let of_path = decided.range((difference.real.clone(), None)..).next();
            difference.was_decided = of_path.is_some_and(|(path, _)| *path == difference.real);
        }
        let mut entries = Vec::new();
        for described in renames::pair(differences).into_iter().map(Difference::describe) {
            match described {
                Ok(Some(listed)) if !listed.change.is_too_long() => entries.push(listed),
                Ok(None) => {}
                _ => unlisted += 1,
            }
        }
        if !entries.is_empty() && self.disk.has_lost_writes() {
            for listed in &mut entries {
                if let PathState::File { content: content @ ContentChange::Written, .. } =
                    &mut listed.change.entry
                {
                    *content = ContentChange::MayBeDamaged;
                }
            }
        }
        // If the list is cut, no deletion goes ahead of the file that takes the deleted one's place.
        entries.sort_by_key(|it| it.change.entry == PathState::Deleted);
        let mut bytes = 0;
        let fitting = entries.iter().take(MAX_CHANGES).take_while(|it| {
            bytes += it.change.path_bytes();
            bytes <= MAX_LIST_BYTES
        });
        let count = fitting.count();
        let is_partial = count < entries.len();
        entries.truncate(count);
        List { entries, unlisted, is_partial }
    }
}

#[cfg(test)]
mod tests;
