//! An image and its backing files, and which of those a guest may read.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::opening::open_keeping_access_time;
use super::{FileStamp, direct, is_disk_image, lock};

/// The files of an image that are open so far: itself, then each backing file.
pub struct ImageChain {
    layers: Vec<Layer>,
    allowed: Vec<PathBuf>,
}

struct Layer {
    /// As the user or the layer above gave it.
    shown: PathBuf,
    real: PathBuf,
    identity: (u64, u64),
    stamp: FileStamp,
    is_device: bool,
    cached_because: Option<&'static str>,
    keeps_access_time: bool,
    /// Holds the image's lock for the whole session. With `--emulate`, the monitor closes its copy early.
    _locked: File,
}

impl ImageChain {
    /// `allowed` are files and folders that it may use, beside the disk images in its own folder.
    pub fn start(image: &Path, allowed: &[PathBuf]) -> Result<(Self, File)> {
        let resolve = |path: &PathBuf| {
            path.canonicalize().with_context(|| format!("--allow-backing {}", path.display()))
        };
        let mut chain = Self {
            layers: Vec::new(),
            allowed: allowed.iter().map(resolve).collect::<Result<_>>()?,
        };
        let real =
            image.canonicalize().with_context(|| format!("cannot open {}", image.display()))?;
        let file = chain.add(image.into(), real)?;
        Ok((chain, file))
    }

    /// Opens the backing file that the last layer names. The name is hostile: a downloaded image must
    /// not give its guest the user's files.
    pub fn open_backing(&mut self, name: &[u8]) -> Result<File> {
        let (Some(top), Some(last)) = (self.layers.first(), self.layers.last()) else {
            bail!("no image is open");
        };
        let (image, name) = (last.shown.display().to_string(), Path::new(OsStr::from_bytes(name)));
        let named = last.real.with_file_name(name);
        let real = named.canonicalize().with_context(|| {
            format!("{image}: cannot find its backing file {}; put it there, or name another with `qemu-img rebase -u`", named.display())
        })?;
        if self.allowed.iter().any(|allowed| real.starts_with(allowed)) {
            return self.add(named, real).with_context(|| image);
        }
        let refusal = |fault| {
            format!(
                "{image}: its backing file {} is {fault}, and the guest could read all of it; if you mean that, name it with --allow-backing",
                real.display()
            )
        };
        let below = real.strip_prefix(top.real.parent().unwrap_or(&top.real)).ok();
        let below = below.filter(|_| !top.is_device);
        let below = below.with_context(|| refusal("outside the image's folder"))?;
        // An image in the home folder has ~/.ssh below it.
        ensure!(!below.iter().any(|part| part.as_bytes().starts_with(b".")), refusal("hidden"));
        let file = self.add(named, real.clone()).with_context(|| image.clone())?;
        ensure!(is_disk_image(&real, &file), refusal("no disk image, by its name or its content"));
        Ok(file)
    }

    fn add(&mut self, shown: PathBuf, real: PathBuf) -> Result<File> {
        let (file, keeps_access_time) = open_keeping_access_time(&real)?;
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        ensure!(
            self.layers.iter().all(|layer| layer.identity != identity),
            "its backing files form a loop, back to {}; break it with `qemu-img rebase -u`",
            shown.display()
        );
        ensure!(
            lock::share_with_readers(&file),
            "{} is being written by another program, such as a running QEMU, so the guest would get a torn disk; shut that down first",
            shown.display()
        );
        let (is_device, cached_because) = (!metadata.is_file(), direct::enable(&file).err());
        self.layers.push(Layer {
            stamp: FileStamp::new(&real, &metadata),
            shown,
            real,
            identity,
            is_device,
            cached_because,
            keeps_access_time,
            _locked: file.try_clone()?,
        });
        Ok(file)
    }

    /// The name of a layer, for a message.
    pub fn name(&self, layer: usize) -> String {
        let shown = |layer: usize| {
            self.layers.get(layer).map_or(Path::new("?"), |layer| &layer.shown).display()
        };
        if layer == 0 {
            shown(0).to_string()
        } else {
            format!("{} (a backing file of {})", shown(layer), shown(0))
        }
    }

    pub fn backing_files(&self) -> impl Iterator<Item = &Path> {
        self.layers.iter().skip(1).map(|layer| &*layer.real)
    }

    /// Why reads go through the page cache, if any do.
    pub fn cached_because(&self) -> Option<String> {
        self.layers
            .iter()
            .find_map(|layer| Some(format!("{} {}", layer.shown.display(), layer.cached_because?)))
    }

    /// The files whose access time a session may change.
    pub fn losing_access_time(&self) -> impl Iterator<Item = &Path> {
        self.layers.iter().filter(|layer| !layer.keeps_access_time).map(|layer| &*layer.shown)
    }

    pub fn stamps(&self) -> impl Iterator<Item = FileStamp> {
        self.layers.iter().map(|layer| layer.stamp.clone())
    }

    pub fn has_block_device(&self) -> bool {
        self.layers.iter().any(|layer| layer.is_device)
    }
}
