//! Opens what `--share` or `lacuna exec` lets the guest read.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::guest::REMOVABLE_DRIVES;
use lacuna_protocol::{Descriptor, ShareConfig};

use super::image::access_time::{self, Namespace};
use super::visibility::{NEVER_SHOWN, Visibility};
use super::working_folder;
use crate::config::SessionConfig;

const MAX_FOLDERS: usize = 32;

/// It must outlive the session.
pub struct SharedFolders {
    folders: Vec<Folder>,
    hidden: Vec<PathBuf>,
    shown: Vec<OsString>,
    is_for_root: bool,
    is_system: bool,
}

struct Folder {
    name: OsString,
    root: File,
    /// Its mounts are read-only, so reading through them updates no access time.
    namespace: Option<Namespace>,
}

/// Where a folder appears in the guest's mount, and its real path.
type Place = (OsString, PathBuf);

/// A single folder is the guest's mount itself. Several become subfolders, each under its own name.
fn places(folders: &[PathBuf]) -> Result<Vec<Place>> {
    ensure!(folders.len() <= MAX_FOLDERS, "--share takes at most {MAX_FOLDERS} folders");
    let mut places: Vec<Place> = Vec::new();
    for folder in folders {
        let real =
            folder.canonicalize().with_context(|| format!("--share {}", folder.display()))?;
        ensure!(
            real.is_dir(),
            "--share needs a folder, and {} is none; --import takes a file",
            folder.display()
        );
        let is_the_kernels = real.starts_with("/proc") || real.starts_with("/sys");
        ensure!(!is_the_kernels, "--share shows nothing of /proc or /sys");
        if places.iter().any(|(_, other)| *other == real) {
            continue;
        }
        let own = folder.file_name().or(real.file_name()).unwrap_or("root".as_ref());
        let (mut name, mut number) = (own.to_owned(), 1);
        while places.iter().any(|(taken, _)| *taken == name) {
            number += 1;
            name = [own, format!("-{number}").as_ref()].into_iter().collect();
        }
        places.push((name, real));
    }
    if let [(name, _)] = &mut places[..] {
        name.clear();
    }
    Ok(places)
}

/// The hidden paths, in the form of [`ShareConfig::hidden`]. A path can lie in several folders, if one is within another.
fn hidden_paths(places: &[Place], named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let within = |path: &Path| -> Vec<_> {
        let above = places.iter().filter(|(_, root)| root != path);
        above
            .filter_map(|(name, root)| Some(Path::new(name).join(path.strip_prefix(root).ok()?)))
            .collect()
    };
    let mut hidden: Vec<_> = NEVER_SHOWN.map(Path::new).into_iter().flat_map(within).collect();
    for path in named {
        let is_all = places.iter().any(|(_, root)| root == path);
        ensure!(!is_all, "cannot hide {}: nothing would be left", path.display());
        let inside = within(path);
        // One that lies outside can have a hard link or a bind mount inside.
        hidden.extend(if inside.is_empty() { vec![path.clone()] } else { inside });
    }
    Ok(hidden)
}

impl Folder {
    fn open((name, root): Place) -> Result<Self> {
        let plain = File::open(&root).with_context(|| format!("cannot open {}", root.display()))?;
        let status = plain.metadata()?;
        let (read_only, namespace) =
            access_time::reopen_read_only(&root, (status.dev(), status.ino())).unzip();
        Ok(Self { name, root: read_only.unwrap_or(plain), namespace })
    }
}

impl SharedFolders {
    /// `None` if the session shares nothing.
    pub fn of(config: &SessionConfig) -> Result<Option<Self>> {
        let visibility = Visibility::of(config)?;
        match config.guest().filter(|_| !config.role.is_survey()) {
            Some(guest) if guest.share.is_empty() => Ok(None),
            Some(guest) => Self::open(places(&guest.share)?, &visibility.hidden, false).map(Some),
            None => Self::system(visibility, config.exec().is_some_and(|it| it.is_root)).map(Some),
        }
    }

    fn system(Visibility { hidden, mut shown }: Visibility, is_for_root: bool) -> Result<Self> {
        let (working, drives) = (working_folder()?, Path::new(REMOVABLE_DRIVES));
        if drives.is_dir() && !hidden.iter().any(|it| drives.starts_with(it)) {
            shown.push(drives.into());
        }
        let is_on_drive = working.starts_with(drives);
        if let Some(top) = NEVER_SHOWN.iter().find(|top| working.starts_with(top) && !is_on_drive) {
            bail!(
                "the session has nothing of the host's {top}, where the current folder is; start elsewhere, and use --import for a file there"
            );
        }
        let shown = shown.iter().filter_map(|it| Some(it.strip_prefix("/").ok()?.into())).collect();
        Ok(Self {
            shown,
            is_for_root,
            ..Self::open(vec![(OsString::new(), "/".into())], &hidden, true)?
        })
    }

    fn open(places: Vec<Place>, named: &[PathBuf], is_system: bool) -> Result<Self> {
        let hidden = hidden_paths(&places, named)?;
        let folders = places.into_iter().map(Folder::open).collect::<Result<_>>()?;
        Ok(Self { folders, hidden, shown: Vec::new(), is_for_root: false, is_system })
    }

    pub fn keeps_access_times(&self) -> bool {
        self.folders.iter().all(|folder| folder.namespace.is_some())
    }

    pub fn for_monitor(&self) -> Result<ShareConfig> {
        let copy = |it: &Folder| Ok((it.name.clone(), Descriptor::copy_of(&it.root)?));
        let folders = self.folders.iter().map(copy).collect::<Result<_>>()?;
        let hidden = self.hidden.iter().map(Into::into).collect();
        Ok(ShareConfig {
            folders,
            hidden,
            shown: self.shown.clone(),
            is_for_root: self.is_for_root,
            is_system: self.is_system,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_folders_get_names_of_their_own_and_a_key_is_hidden_in_each() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().canonicalize().unwrap().join(path);
        for folder in ["a/src", "b/src"] {
            std::fs::create_dir_all(at(folder)).unwrap();
        }
        std::fs::write(at("a/src/key"), "").unwrap();
        let of =
            |given: &[&str]| places(&given.iter().map(|it| at(it)).collect::<Vec<_>>()).unwrap();
        assert_eq!(of(&["a", "a/src/.."]), [("".into(), at("a"))]);

        let several = of(&["a/src/", "b/src", "a/src/.."]);
        let names: Vec<_> = several.iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["src", "src-2", "a"]);
        let hidden = hidden_paths(&several, &[at("a/src/key")]).unwrap();
        assert_eq!(hidden, ["src/key", "a/src/key"].map(Path::new));
    }
}
