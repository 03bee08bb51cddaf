//! The kernel modules' source, which is embedded, and its copy that DKMS builds from.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lacuna_images::recipe::MODULES;

use super::apt::is_from_package;
use super::record::SetupRecord;
use super::tool::tool;
use crate::host::{entries, read};

/// Who has given DKMS the source.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SourceOwner {
    #[default]
    Nobody,
    Setup,
    /// `lacuna modules install`.
    User,
    Package,
}

fn installed_source() -> Option<PathBuf> {
    entries("/usr/src")
        .find(|tree| read(tree.join("dkms.conf")).lines().any(|it| it == "PACKAGE_NAME=lacuna"))
}

pub fn source_owner(record: &SetupRecord) -> SourceOwner {
    match installed_source() {
        None => SourceOwner::Nobody,
        Some(tree) if is_from_package(&tree.join("dkms.conf")) => SourceOwner::Package,
        Some(_) if record.added_modules => SourceOwner::Setup,
        Some(_) => SourceOwner::User,
    }
}

pub fn is_source_current() -> bool {
    let mut embedded =
        MODULES.files().filter_map(|(name, text)| Some((name.strip_prefix("source/")?, text)));
    installed_source().is_some_and(|tree| {
        embedded.all(|(name, text)| fs::read(tree.join(name)).is_ok_and(|it| it == *text))
    })
}

/// The modules are from another release of Lacuna, and no package will bring them up to date.
pub fn has_outdated_modules() -> bool {
    !is_source_current() && source_owner(&SetupRecord::default()) == SourceOwner::User
}

/// Whether DKMS has other modules than Lacuna's, such as a graphics driver, which it signs with the same key.
pub fn has_other_modules() -> bool {
    entries("/var/lib/dkms").any(|it| it.is_dir() && !it.ends_with("lacuna"))
}

pub fn has_headers(release: &str) -> bool {
    Path::new("/lib/modules").join(release).join("build/include").is_dir()
}

/// Runs an action of `kernel-patches/install.sh`, which explains its own failure. Returns whether it succeeded.
pub fn install_script(action: &str) -> Result<bool> {
    // Root will run and compile it, so nobody else may write there, whatever the umask.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.and_then(|folder| MODULES.unpack(folder.path()).map(|()| folder));
    let folder = folder.context("cannot unpack the modules' source")?;
    Ok(tool("sh").arg(folder.path().join("source/install.sh")).arg(action).status()?.success())
}
