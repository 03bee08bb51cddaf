//! What `lacuna setup` has done, and `--undo` may therefore reverse. Only root can write it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::host::replace_file;

const RECORD: &str = "/var/lib/lacuna/setup.json";

/// Later releases must read it, so a new field needs a default.
#[derive(Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SetupRecord {
    pub packages: BTreeMap<String, AddedPackage>,
    /// Each with the SHA-256 of what was written.
    pub files: BTreeMap<PathBuf, String>,
    /// Those that were made for the files.
    pub folders: BTreeSet<PathBuf>,
    pub made_net_group: bool,
    pub kvm_members: BTreeSet<String>,
    pub added_modules: bool,
    pub made_signing_key: bool,
    /// What MokManager asks for. It confirms only a request that root has made, so it is no secret from other users.
    pub enrolment_password: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddedPackage {
    /// apt installed it for another, and marked it so.
    pub is_dependency: bool,
    /// An earlier installation had left its settings, which must not be purged.
    pub had_settings: bool,
}

impl SetupRecord {
    pub fn load() -> Result<Self> {
        match fs::read(RECORD) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            text => text.and_then(|text| Ok(serde_json::from_slice(&text)?)).with_context(|| {
                format!("cannot read {RECORD}, which lists what `lacuna setup` has done")
            }),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Changes it, on disk too. An empty record leaves no file.
    pub fn update(&mut self, change: impl FnOnce(&mut Self)) -> Result<()> {
        change(self);
        let path = Path::new(RECORD);
        if !self.is_empty() {
            return replace_file(path, &serde_json::to_vec_pretty(self)?, 0o644);
        }
        remove_file(path)?;
        let _has_other_records = fs::remove_dir(path.with_file_name(""));
        Ok(())
    }
}

/// Keeps two runs from changing the host at once, for as long as the result lives.
pub fn lock() -> Result<File> {
    let file =
        File::options().append(true).create(true).mode(0o600).open("/run/lacuna-setup.lock")?;
    file.try_lock().ok().context("another `lacuna setup` is running; wait for it")?;
    Ok(file)
}

/// One that is gone already is no error.
pub fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot delete {}", path.display())),
    }
}
