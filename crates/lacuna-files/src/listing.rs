//! The names in each folder. The host's kernel would remember a name that it was asked for in vain, such
//! as that of a file which the guest is about to make. So it is asked only for names that it has listed.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{Dir, Statx};
use rustix::io::{Errno, Result};

use crate::stat::{Identity, identity};

const MAX_NAMES: usize = 2 << 20;
const MAX_KEPT: usize = 128 << 10;
const MAX_BEGUN: usize = 16;
/// A folder that changed this recently can change again, and keep its time.
const COARSEST_CLOCK: Duration = Duration::from_secs(2);

/// The names in a folder, sorted.
pub type Names = Arc<[Box<OsStr>]>;

pub fn read(folder: OwnedFd) -> Result<Names> {
    let mut names = Vec::new();
    for entry in Dir::new(folder)? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            _ if names.len() == MAX_NAMES => return Err(Errno::FBIG),
            name => names.push(Box::from(OsStr::from_bytes(name))),
        }
    }
    names.sort_unstable();
    Ok(names.into())
}

/// A folder's mtime and ctime. There are none if it changed so recently that it can change again and keep them.
type Version = Option<[(i64, u32); 2]>;

#[derive(Default)]
pub struct Listings {
    kept: BTreeMap<Identity, (Version, Names)>,
    count: usize,
    /// The listings that the guest is reading, the newest last. Its offsets count in these, whatever has changed
    /// since.
    begun: VecDeque<(Identity, Names)>,
}

impl Listings {
    /// Whether the folder has that name. An old list will do for a yes, since the host's kernel knows such a name
    /// already.
    pub fn has(
        &mut self,
        folder: &Statx,
        name: &OsStr,
        read: impl FnOnce() -> Result<Names>,
    ) -> Result<bool> {
        let is_in = |names: &Names| names.binary_search_by(|it| (**it).cmp(name)).is_ok();
        Ok(self.kept.get(&identity(folder)).is_some_and(|(_, names)| is_in(names))
            || is_in(&self.current(folder, read)?))
    }

    /// The names in which `offset` counts.
    pub fn page(
        &mut self,
        folder: &Statx,
        offset: u64,
        read: impl FnOnce() -> Result<Names>,
    ) -> Result<Names> {
        let index = self.begun.iter().position(|it| it.0 == identity(folder));
        let names = match index.and_then(|index| self.begun.remove(index)) {
            Some((_, names)) if offset > 0 => names,
            _ => self.current(folder, read)?,
        };
        if self.begun.len() == MAX_BEGUN {
            self.begun.pop_front();
        }
        self.begun.push_back((identity(folder), names.clone()));
        Ok(names)
    }

    fn current(&mut self, folder: &Statx, read: impl FnOnce() -> Result<Names>) -> Result<Names> {
        let times = [folder.stx_mtime, folder.stx_ctime].map(|it| (it.tv_sec, it.tv_nsec));
        if let Some((_, names)) =
            self.kept.get(&identity(folder)).filter(|(then, _)| *then == Some(times))
        {
            return Ok(names.clone());
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let is_settled =
            now.abs_diff(folder.stx_ctime.tv_sec.cast_unsigned()) > COARSEST_CLOCK.as_secs();
        let names = read()?;
        if self.count > MAX_KEPT {
            (self.kept, self.count) = Default::default();
        }
        self.count += 1 + names.len();
        self.kept.insert(identity(folder), (is_settled.then_some(times), names.clone()));
        Ok(names)
    }
}
