//! A session's disks and CD-ROMs, in the order in which firmware tries them.

use std::path::Path;

use anyhow::{Result, ensure};
use lacuna_protocol::saving::Layer;
use lacuna_protocol::{Descriptor, Drive, ImageFacts, MAX_DRIVES};

use crate::cli::options::RunOptions;
use crate::config::size::Size;
use crate::host::image::{Chain, Stamp};
use crate::host::scratch::Scratch;
use crate::session::warden::Warden;
use crate::ui::message::say;

const LARGEST_DISK: Size = Size { mib: 64 << 20 };

struct Medium {
    /// An empty disk has none.
    image: Option<ImageFacts>,
    is_disk: bool,
    size: u64,
}

#[derive(Default)]
pub struct Drives {
    media: Vec<Medium>,
    pub chains: Vec<Chain>,
}

fn boots(image: &ImageFacts) -> bool {
    image.boots_with_bios || image.boots_with_uefi
}

impl Drives {
    pub fn open(options: &RunOptions, warden: &Warden) -> Result<Self> {
        let (mut drives, named) = (Self::default(), &options.drives);
        let image = options.image.path.iter().map(|path| (path, None));
        let cdroms = named.cdrom.iter().map(|path| (path, Some(false)));
        for (path, is_disk) in
            image.chain(cdroms).chain(named.disk.iter().map(|it| (it, Some(true))))
        {
            let (chain, facts) = warden.open_image(path, &options.image.allow_backing)?;
            let is_disk = is_disk.unwrap_or(!facts.optical);
            ensure!(
                drives.media.iter().filter(|it| it.is_disk == is_disk).count() < MAX_DRIVES,
                "a session takes at most {MAX_DRIVES} disks and {MAX_DRIVES} CD-ROMs, the image included"
            );
            for backing in chain.backing_files().filter(|_| !options.session.in_emulated_host) {
                say(&format!(
                    "{} also reads its backing file {}",
                    path.display(),
                    backing.display()
                ));
            }
            drives.chains.push(chain);
            drives.media.push(Medium { image: Some(facts), is_disk, size: facts.size });
        }
        named.disk_size.map(|size| drives.grow(size)).transpose()?;
        named.cloud_init.as_ref().map(|path| warden.open_seed(path)).transpose()?;
        let uses_starter = options.image.path.is_none() && options.kernel.is_none();
        if uses_starter
            && drives.bootable().is_some()
            && !options.session.in_emulated_host
            && options.session.origin.is_none()
        {
            say(
                "this is the starter guest, with your drives attached; to boot one, name it without --disk or --cdrom",
            );
        }
        Ok(drives)
    }

    /// An empty disk comes first, so that a system that is installed on it starts after a reboot.
    fn grow(&mut self, size: Size) -> Result<()> {
        ensure!(
            (1..=LARGEST_DISK.mib).contains(&size.mib),
            "--disk-size takes from 1 MiB to 64 TiB"
        );
        match self.media.iter_mut().find(|it| it.is_disk) {
            Some(disk) => {
                ensure!(
                    size.bytes() >= disk.size,
                    "--disk-size {size} is less than the disk already has ({}), and it can only grow; a bare number is MiB",
                    Size { mib: disk.size.div_ceil(1 << 20) }
                );
                disk.size = size.bytes();
            }
            None => self.media.insert(0, Medium { image: None, is_disk: true, size: size.bytes() }),
        }
        Ok(())
    }

    /// The monitor has opened it.
    pub fn add_disk(&mut self, image: ImageFacts) {
        self.media.push(Medium { image: Some(image), is_disk: true, size: image.size });
    }

    pub fn is_empty(&self) -> bool {
        self.media.is_empty()
    }

    pub fn disks(&self) -> u64 {
        self.media.iter().filter(|it| it.is_disk).count() as u64
    }

    pub fn stamps(&self) -> Vec<Stamp> {
        self.chains.iter().flat_map(Chain::stamps).collect()
    }

    pub fn has_block_device(&self) -> bool {
        self.chains.iter().any(Chain::has_block_device)
    }

    pub fn bootable(&self) -> Option<ImageFacts> {
        self.media.iter().filter_map(|it| it.image).find(boots)
    }

    /// Each disk gets a scratch file, and an equal share of the limits.
    pub fn order(
        &self,
        mut first: Option<Scratch>,
        folder: Option<&Path>,
        maps: Size,
        layers: Vec<Vec<Layer>>,
    ) -> Result<Vec<Drive>> {
        let mut layers = layers.into_iter();
        let order = |medium: &Medium| {
            if !medium.is_disk {
                return Ok(Drive::Cdrom);
            }
            let scratch = first.take().map_or_else(|| Scratch::create(folder), Ok)?;
            let scratch = lacuna_protocol::Scratch {
                file: Descriptor::new(scratch.file),
                place: scratch.place,
                capacity: scratch.capacity / self.disks(),
                map_bytes: maps.bytes() / self.disks(),
            };
            let (has_image, layers) = (medium.image.is_some(), layers.next().unwrap_or_default());
            Ok(Drive::Disk { has_image, size: medium.size, layers, scratch })
        };
        self.media.iter().map(order).collect()
    }
}
