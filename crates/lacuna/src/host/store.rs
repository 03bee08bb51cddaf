//! The folder of the user's checkpoints.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lacuna_base::text::is_obeyed;
use lacuna_vmm::checkpoint::Manifest;

use super::draft::{self, Draft};
use super::image::open_file;
use super::{entries, folders};
use crate::cli::checkpoint::Facts;

const ENDING: &str = ".checkpoint";
const KEPT_IMAGE: &str = "desktop-";
/// By then, whoever made a draft was killed.
const ABANDONED: Duration = Duration::from_hours(24);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Name(String);

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain =
            !text.starts_with(['.', '-']) && !text.contains(|c| c == '/' || is_obeyed(c));
        (is_plain && (1..=100).contains(&text.len())).then(|| Self(text.into())).ok_or(
            "a checkpoint's name has up to 100 bytes, no slash, and no dot or dash at its start",
        )
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(&self.0)
    }
}

impl Name {
    pub fn file(&self) -> String {
        format!("{self}{ENDING}")
    }
}

pub struct Store {
    pub folder: PathBuf,
}

pub struct Saved {
    pub file: File,
    pub manifest: Manifest,
    pub facts: Facts,
}

impl Saved {
    pub fn read(file: File) -> Result<Self> {
        let manifest = Manifest::read(&file)?;
        let facts = postcard::from_bytes(&manifest.facts).ok().context("its file is damaged")?;
        Ok(Self { file, manifest, facts })
    }
}

fn has_prefix(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

impl Store {
    pub fn of_user() -> Result<Self> {
        Ok(Self { folder: folders::data()?.join("lacuna/checkpoints") })
    }

    /// The emulated host has the same folder under another path.
    pub fn reach(in_emulated_host: bool) -> Result<Self> {
        if in_emulated_host {
            Ok(Self { folder: lacuna_emulator::STATE.into() })
        } else {
            Self::of_user()
        }
    }

    pub fn make(&self) -> Result<&Path> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.with_context(|| format!("cannot make {}", self.folder.display()))?;
        Ok(&self.folder)
    }

    pub fn names(&self) -> Result<Vec<Name>> {
        let name_of =
            |path: PathBuf| path.file_name()?.to_str()?.strip_suffix(ENDING)?.parse().ok();
        let mut names: Vec<_> =
            folders::list(&self.folder)?.into_iter().filter_map(name_of).collect();
        names.sort();
        Ok(names)
    }

    pub fn check_exists(&self, name: &Name) -> Result<()> {
        if self.folder.join(name.file()).exists() {
            return Ok(());
        }
        match self.names()?.iter().find(|other| other.0.eq_ignore_ascii_case(&name.0)) {
            Some(other) => bail!("there is no checkpoint {name}; did you mean {other}?"),
            None => bail!("there is no checkpoint {name}; `lacuna checkpoint list` shows them"),
        }
    }

    pub fn check_free(&self, name: &Name) -> Result<()> {
        ensure!(
            !self.folder.join(name.file()).exists(),
            "the checkpoint {name} exists; choose another name, or add --replace"
        );
        Ok(())
    }

    pub fn open(&self, file: &str) -> Result<Saved> {
        Saved::read(open_file(&self.folder.join(file))?.0)
    }

    pub fn draft(&self) -> Result<Draft> {
        Draft::new(self.make()?)
            .with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    pub fn commit(&self, draft: Draft, name: &Name, may_replace: bool) -> Result<()> {
        let kept = draft.keep(&self.folder.join(name.file()), may_replace);
        kept.with_context(|| format!("cannot keep the checkpoint {name}"))
    }

    pub fn delete(&self, name: &Name) -> Result<()> {
        self.check_exists(name)?;
        fs::remove_file(self.folder.join(name.file()))
            .with_context(|| format!("cannot delete {name}"))?;
        self.tidy();
        Ok(())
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

    /// Removes abandoned drafts, and the images that no checkpoint and no running machine needs.
    pub fn tidy(&self) {
        let image_of = |name: &Name| Ok(self.open(&name.file())?.facts.image());
        let needed: Result<Vec<_>> =
            self.names().and_then(|all| all.iter().map(image_of).collect());
        let in_use = crate::session::registry::images();
        for path in entries(&self.folder) {
            let age =
                path.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            let is_named = |other: &PathBuf| other.file_name() == path.file_name();
            let is_spare = has_prefix(&path, KEPT_IMAGE)
                && path.extension().is_some_and(|it| it == "qcow2")
                && needed
                    .as_ref()
                    .is_ok_and(|all| !all.iter().flatten().chain(&in_use).any(is_named));
            if is_spare || has_prefix(&path, draft::PREFIX) && age > Some(ABANDONED) {
                let _ = fs::remove_file(path);
            }
        }
    }
}
