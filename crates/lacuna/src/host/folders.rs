//! The user's folders, by freedesktop.org's base directory specification.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lacuna_images::folders::base;
pub use lacuna_images::folders::config;

pub fn data() -> Result<PathBuf> {
    base("XDG_DATA_HOME", ".local/share")
}

/// The user's data folder, and then the system's.
pub fn all_data() -> Result<Vec<PathBuf>> {
    let system = env::var_os("XDG_DATA_DIRS").filter(|it| !it.is_empty());
    let system = system.unwrap_or("/usr/local/share:/usr/share".into());
    Ok([data()?].into_iter().chain(env::split_paths(&system)).collect())
}

/// What one of the user's folders holds. It may be missing, but one that cannot be read is not empty.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(|all| all.map(|entry| Ok(entry?.path())).collect()),
    };
    listed.with_context(|| format!("cannot list {}", folder.display()))
}
