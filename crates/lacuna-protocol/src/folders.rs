//! A folder of the host's, as a dialog shows it. The dialog's own process can open none.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct FolderListing {
    pub folder: OsString,
    /// The folders come first. Hidden names are left out.
    pub entries: Vec<FolderEntry>,
    /// Why entries are missing, if some are.
    pub problem: Option<String>,
    /// The home folder, its usual folders, and removable drives.
    pub places: Vec<NamedFolder>,
}

#[derive(Serialize, Deserialize)]
pub struct FolderEntry {
    pub name: OsString,
    pub is_folder: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NamedFolder {
    pub label: String,
    pub path: OsString,
}
