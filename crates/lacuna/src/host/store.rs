//! The folder of the user's checkpoints.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::draft::{self, Draft};
use super::image::open_file;
use super::{entries, folders};
use crate::config::CheckpointName;

const KEPT_IMAGE: &str = "desktop-";
/// By then, whoever made a draft was killed.
const ABANDONED: Duration = Duration::from_hours(24);

pub struct Store {
    pub folder: PathBuf,
}

fn has_prefix(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

impl Store {
    pub fn of_user() -> Result<Self> {
        Ok(Self { folder: folders::data()?.join("lacuna/checkpoints") })
    }

    pub fn make(&self) -> Result<&Path> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.with_context(|| format!("cannot make {}", self.folder.display()))?;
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

    pub fn draft(&self) -> Result<Draft> {
        Draft::new(self.make()?)
            .with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    pub fn commit(&self, draft: Draft, name: &CheckpointName, may_replace: bool) -> Result<()> {
        let kept = draft.keep(&self.folder.join(name.file()), may_replace);
        kept.with_context(|| format!("cannot keep the checkpoint {name}"))
    }

    pub fn delete(&self, name: &CheckpointName) -> Result<()> {
        self.check_exists(name)?;
        fs::remove_file(self.folder.join(name.file()))
            .with_context(|| format!("cannot delete {name}"))
    }

    /// Where [`Store::keep_image`] puts it.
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
            let mut draft = self.draft()?;
            io::copy(&mut File::open(image)?, &mut draft.file)
                .context("cannot copy the desktop guest beside its checkpoint")?;
            draft.keep(&place, true)?;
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
            if is_spare || has_prefix(&path, draft::PREFIX) && age > Some(ABANDONED) {
                let _ = fs::remove_file(path);
            }
        }
    }
}
