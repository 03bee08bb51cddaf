//! The folder of the user's checkpoints.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lacuna_files::review::{NewFile, TEMPORARY_PREFIX};
use tempfile::{Builder, NamedTempFile};

use super::image::open_file;
use super::{entries, folders};
use crate::config::CheckpointName;

const KEPT_IMAGE: &str = "desktop-";
/// A temporary file of this age was left by a command that was killed.
const ABANDONED: Duration = Duration::from_hours(24);

pub struct CheckpointStore {
    pub folder: PathBuf,
}

fn has_prefix(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

impl CheckpointStore {
    pub fn of_user() -> Result<Self> {
        Ok(Self { folder: folders::data()?.join("lacuna/checkpoints") })
    }

    pub fn make(&self) -> Result<&Path> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.with_context(|| format!("cannot make {}", self.folder.display()))?;
        lacuna_images::folders::keep_uncompressed(&self.folder);
        Ok(&self.folder)
    }

    pub fn names(&self) -> Result<Vec<CheckpointName>> {
        let name_of = |path: PathBuf| CheckpointName::of_file(path.file_name()?.to_str()?);
        let mut names: Vec<_> =
            folders::list(&self.folder)?.into_iter().filter_map(name_of).collect();
        names.sort();
        Ok(names)
    }

    /// A link counts, even if it leads nowhere.
    fn has(&self, name: &CheckpointName) -> bool {
        self.folder.join(name.file()).symlink_metadata().is_ok()
    }

    pub fn check_exists(&self, name: &CheckpointName) -> Result<()> {
        if self.has(name) {
            return Ok(());
        }
        match self.names()?.iter().find(|other| other.file().eq_ignore_ascii_case(&name.file())) {
            Some(other) => bail!("there is no checkpoint {name}; did you mean {other}?"),
            None => bail!("there is no checkpoint {name}; `lacuna checkpoint list` shows them"),
        }
    }

    pub fn check_free(&self, name: &CheckpointName) -> Result<()> {
        ensure!(
            !self.has(name),
            "the checkpoint {name} exists; choose another name, or add --replace"
        );
        Ok(())
    }

    pub fn open(&self, file: &str) -> Result<File> {
        let path = self.folder.join(file);
        if let (Ok(target), Ok(false)) = (path.read_link(), path.try_exists()) {
            bail!("it is a link to {}, which does not exist", target.display());
        }
        Ok(open_file(&path)?.0)
    }

    /// Makes a file that appears only if `fill` returns `true`, and then whole, even if the power fails.
    pub fn add(
        &self,
        path: &Path,
        may_replace: bool,
        fill: impl FnOnce(&File) -> Result<bool>,
    ) -> Result<()> {
        let folder = OwnedFd::from(File::open(self.make()?)?);
        let created = NewFile::create(&folder, 0o600);
        let mut draft =
            created.with_context(|| format!("cannot write to {}", self.folder.display()))?;
        if !fill(&draft.file)? {
            return Ok(());
        }
        let kept = match may_replace {
            true => draft.replace(path.as_ref()),
            false => draft.file.sync_all().and_then(|()| Ok(draft.link(path.as_ref())?)),
        };
        kept.with_context(|| format!("cannot keep {}", self.folder.join(path).display()))?;
        let _unsupported = rustix::fs::fsync(&folder);
        Ok(())
    }

    /// A file that has a name for as long as the result lasts.
    pub fn temporary_file(&self) -> Result<NamedTempFile> {
        Ok(Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(self.make()?)?)
    }

    pub fn delete(&self, name: &CheckpointName) -> Result<()> {
        self.check_exists(name)?;
        fs::remove_file(self.folder.join(name.file()))
            .with_context(|| format!("cannot delete {name}"))
    }

    /// Where [`CheckpointStore::keep_image`] puts an image.
    pub fn place_for(&self, image: &Path) -> Result<PathBuf> {
        let status = image.metadata()?;
        Ok(self.folder.join(format!("{KEPT_IMAGE}{}-{}.qcow2", status.mtime(), status.len())))
    }

    /// The cache loses the desktop guest with each release, and a checkpoint must outlast that.
    pub fn keep_image(&self, image: &Path) -> Result<PathBuf> {
        let (_, place) = (self.make()?, self.place_for(image)?);
        if !place.exists()
            && fs::hard_link(image, &place).is_err_and(|it| it.kind() != ErrorKind::AlreadyExists)
        {
            let copy =
                |mut draft: &File| Ok(io::copy(&mut File::open(image)?, &mut draft).map(|_| true)?);
            self.add(&place, true, copy)
                .context("cannot copy the desktop guest beside its checkpoint")?;
        }
        Ok(place)
    }

    /// Removes abandoned drafts, and the kept images that are not `needed`. If that is not known, they all stay.
    pub fn tidy(&self, needed: Option<&[PathBuf]>) {
        for path in entries(&self.folder) {
            let age =
                path.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            let is_named = |other: &PathBuf| other.file_name() == path.file_name();
            let is_spare = has_prefix(&path, KEPT_IMAGE)
                && path.extension().is_some_and(|it| it == "qcow2")
                && needed.is_some_and(|all| !all.iter().any(is_named));
            if is_spare || has_prefix(&path, TEMPORARY_PREFIX) && age > Some(ABANDONED) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_has_no_name_until_it_is_whole_and_replaces_another_only_when_it_may() {
        let folder = tempfile::tempdir().unwrap();
        let store = CheckpointStore { folder: folder.path().into() };
        let count = || folder.path().read_dir().unwrap().count();
        let attempt = |text: &str, may_replace, is_whole| {
            let before = count();
            let added = store.add("a".as_ref(), may_replace, |mut file| {
                file.write_all(text.as_bytes())?;
                assert_eq!(count(), before);
                Ok(is_whole)
            });
            (added.is_ok(), io::read_to_string(store.open("a").unwrap()).unwrap(), count())
        };
        assert_eq!(attempt("first", false, true), (true, "first".into(), 1));
        assert_eq!(attempt("second", false, true), (false, "first".into(), 1));
        assert_eq!(attempt("half", true, false), (true, "first".into(), 1));
        assert_eq!(attempt("third", true, true), (true, "third".into(), 1));
    }
}
