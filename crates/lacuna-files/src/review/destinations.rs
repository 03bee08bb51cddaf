//! Where the user has let a session's changes go. The warden, the window and `lacuna send` share this record.
//! The monitor never gets it, since a guest may have taken the monitor over.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lacuna_base::frame;
use lacuna_erase::to_usize;
use lacuna_protocol::Descriptor;
use lacuna_protocol::guest::{EXPORTS, ExecScope, IMPORTS};
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, OFlags, Statx, fcntl_setfl, memfd_create};
use serde::{Deserialize, Serialize};

use crate::stat::{Identity, identity};

/// Where changes may go, from the command line. None of its paths has a link in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SaveRules {
    /// For `lacuna exec`, whose changes go to the paths that they have in the guest.
    pub scope: Option<ExecScope>,
    pub hidden: Vec<OsString>,
    /// Paths in hidden folders that the session has all the same.
    pub shown: Vec<OsString>,
    /// For `--untrusted`: the last review also lists what cannot be saved in its place, such as an autostart entry.
    pub lists_traces: bool,
    /// The paths that `--save` names.
    pub saved_unasked: Vec<OsString>,
    /// Where a file goes that the host has no original of.
    pub folder: OsString,
    /// When the session started, since 1970.
    pub started: Duration,
}

/// A file or a folder that was imported.
#[derive(Serialize, Deserialize)]
pub struct ImportedOriginal {
    /// Its name in the guest's `~/Imported`.
    pub name: OsString,
    pub on_host: OsString,
    /// When it was sent, since 1970.
    pub sent: Duration,
    /// It was opened, so by default it stays beside its new version.
    pub is_document: bool,
}

/// What this process has saved.
#[derive(Default)]
pub(super) struct Saved {
    /// Each with its ctime, so that the saving is not taken for a change by the host.
    files: BTreeSet<(Identity, i64, u32)>,
    /// The host's folder for each new folder that the guest has offered.
    pub folders: BTreeMap<OsString, PathBuf>,
}

impl Saved {
    pub fn add(&mut self, status: &Statx) {
        self.files.insert((identity(status), status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec));
    }

    pub fn has(&self, status: &Statx) -> bool {
        self.files.contains(&(identity(status), status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec))
    }
}

pub struct Destinations {
    /// The rules, and then the originals, as frames.
    record: File,
    pub(super) saved: Mutex<Saved>,
}

impl Destinations {
    pub fn create(rules: &SaveRules) -> io::Result<Self> {
        let record = File::from(memfd_create("lacuna-destinations", MemfdFlags::CLOEXEC)?);
        fcntl_setfl(&record, OFlags::APPEND)?;
        frame::send(&record, rules)?;
        Ok(Self { record, saved: Mutex::default() })
    }

    pub fn share(&self) -> io::Result<Descriptor> {
        Descriptor::copy_of(&self.record)
    }

    pub fn from_shared(record: Descriptor) -> io::Result<Self> {
        Ok(Self { record: record.into_file()?, saved: Mutex::default() })
    }

    pub fn add(&self, original: &ImportedOriginal) -> io::Result<()> {
        frame::send(&self.record, original)
    }

    pub fn read(&self) -> io::Result<(SaveRules, Vec<ImportedOriginal>)> {
        let mut bytes = vec![0; to_usize(self.record.metadata()?.len())];
        self.record.read_exact_at(&mut bytes, 0)?;
        let mut rest = &bytes[..];
        let rules = frame::receive(&mut rest, bytes.len())?;
        Ok((rules, std::iter::from_fn(|| frame::receive(&mut rest, bytes.len()).ok()).collect()))
    }

    /// The paths of `--save`, as the guest knows them.
    pub fn saved_unasked_in_guest(&self) -> io::Result<Vec<OsString>> {
        let (rules, originals) = self.read()?;
        let mut paths = Vec::new();
        for saved in rules.saved_unasked.iter().map(Path::new) {
            // The part of `outer` that is at or under the path.
            let part_of = |outer: &OsString| match Path::new(outer).starts_with(saved) {
                true => Some(Path::new("")),
                false => saved.strip_prefix(outer).ok(),
            };
            paths.extend(rules.scope.as_ref().map(|_| saved.to_owned()));
            for ImportedOriginal { name, on_host, .. } in &originals {
                paths.extend(part_of(on_host).map(|rest| Path::new(IMPORTS).join(name).join(rest)));
            }
            if let Some(rest) = part_of(&rules.folder) {
                paths.extend(["", IMPORTS, EXPORTS].map(|folder| Path::new(folder).join(rest)));
            }
        }
        Ok(paths.into_iter().map(Into::into).collect())
    }
}
