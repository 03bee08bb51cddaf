//! A session's disks and CD-ROMs, in the order in which firmware tries them.

use std::path::Path;

use anyhow::{Result, ensure};
use lacuna_protocol::{Descriptor, DriveConfig, ImageFacts, MAX_DRIVES};

use super::image_requests::open_image;
use super::origin::{DiskLayers, SavedOrigin};
use crate::config::{DataSize, SessionConfig};
use crate::host::image::{FileStamp, ImageChain};
use crate::host::scratch::ScratchFile;
use crate::plan::DriveFacts;
use crate::process::{MonitorProcess, OpenedImage};

const LARGEST_DISK: DataSize = DataSize { mib: 64 << 20 };

struct Medium {
    /// An empty disk has none.
    image: Option<ImageFacts>,
    is_disk: bool,
    size: u64,
}

#[derive(Default)]
pub struct SessionDrives {
    media: Vec<Medium>,
    chains: Vec<ImageChain>,
    memory_mib: Option<u64>,
    /// What a checkpoint or a primary has written to the disks.
    layers: DiskLayers,
}

fn boots(image: &ImageFacts) -> bool {
    image.boots_with_bios || image.boots_with_uefi
}

impl SessionDrives {
    /// Has the monitor check each image.
    pub fn open(config: &SessionConfig, monitor: &MonitorProcess) -> Result<Self> {
        let mut drives = Self::default();
        let Some(boot) = config.guest().map(|guest| &guest.boot) else { return Ok(drives) };
        let image = boot.image.iter().map(|path| (path, None));
        let cdroms = boot.drives.cdrom.iter().map(|path| (path, Some(false)));
        let disks = boot.drives.disk.iter().map(|path| (path, Some(true)));
        for (path, is_disk) in image.chain(cdroms).chain(disks) {
            let OpenedImage { chain, disks, memory_mib } =
                open_image(config, monitor, path, &boot.allow_backing)?;
            drives.memory_mib = drives.memory_mib.or(memory_mib.filter(|_| is_disk.is_none()));
            ensure!(
                !(chain.has_block_device() && (config.role.is_public() || config.emulate)),
                "a primary, a checkpoint and --emulate cannot use a block device; copy it to a file"
            );
            drives.chains.push(chain);
            disks.into_iter().try_for_each(|it| drives.add(it, is_disk.unwrap_or(!it.optical)))?;
        }
        boot.drives.disk_size.map(|size| drives.grow(size)).transpose()?;
        boot.drives.cloud_init.as_ref().map(|path| monitor.open_seed(path)).transpose()?;
        Ok(drives)
    }

    fn add(&mut self, image: ImageFacts, is_disk: bool) -> Result<()> {
        ensure!(
            self.media.iter().filter(|it| it.is_disk == is_disk).count() < MAX_DRIVES,
            "a session takes at most {MAX_DRIVES} disks and {MAX_DRIVES} CD-ROMs, the image included"
        );
        self.media.push(Medium { image: Some(image), is_disk, size: image.size });
        Ok(())
    }

    pub fn add_layers(&mut self, origin: &SavedOrigin) -> Result<()> {
        self.layers = origin.layers(&self.stamps())?;
        Ok(())
    }

    pub fn facts(&self) -> DriveFacts {
        let chains = || self.chains.iter();
        DriveFacts {
            count: self.media.len(),
            memory_mib: self.memory_mib,
            bootable: self.media.iter().filter_map(|it| it.image).find(boots),
            cached_because: chains()
                .find_map(ImageChain::cached_because)
                .or(self.layers.cached_because.clone()),
            backing_files: chains()
                .flat_map(|chain| chain.backing_files().map(|file| (chain.name(0), file.into())))
                .collect(),
            losing_access_time: chains()
                .flat_map(ImageChain::losing_access_time)
                .map(Into::into)
                .collect(),
        }
    }

    /// An empty disk comes first, so that a system that is installed on it starts after a reboot.
    fn grow(&mut self, size: DataSize) -> Result<()> {
        ensure!(
            (1..=LARGEST_DISK.mib).contains(&size.mib),
            "--disk-size takes from 1 MiB to 64 TiB"
        );
        match self.media.iter_mut().find(|it| it.is_disk) {
            Some(disk) => {
                ensure!(
                    size.bytes() >= disk.size,
                    "--disk-size {size} is less than the disk already has ({}), and it can only grow; a bare number is MiB",
                    DataSize { mib: disk.size.div_ceil(1 << 20) }
                );
                disk.size = size.bytes();
            }
            None => self.media.insert(0, Medium { image: None, is_disk: true, size: size.bytes() }),
        }
        Ok(())
    }

    /// For an image that the monitor has opened already.
    pub fn add_disk(&mut self, image: ImageFacts) {
        self.media.push(Medium { image: Some(image), is_disk: true, size: image.size });
    }

    pub fn disks(&self) -> u64 {
        self.media.iter().filter(|it| it.is_disk).count() as u64
    }

    pub fn stamps(&self) -> Vec<FileStamp> {
        self.chains.iter().flat_map(ImageChain::stamps).collect()
    }

    /// Each disk gets a scratch file, and an equal share of the limits.
    pub fn for_monitor(
        &mut self,
        mut first: Option<ScratchFile>,
        folder: Option<&Path>,
        maps: DataSize,
    ) -> Result<Vec<DriveConfig>> {
        let mut layers = std::mem::take(&mut self.layers.of_disks).into_iter();
        let describe = |medium: &Medium| {
            if !medium.is_disk {
                return Ok(DriveConfig::Cdrom);
            }
            let scratch = first.take().map_or_else(|| ScratchFile::create(folder), Ok)?;
            let scratch = lacuna_protocol::ScratchConfig {
                file: Descriptor::new(scratch.file),
                place: scratch.place,
                capacity: scratch.capacity / self.disks(),
                map_bytes: maps.bytes() / self.disks(),
            };
            let (has_image, layers) = (medium.image.is_some(), layers.next().unwrap_or_default());
            Ok(DriveConfig::Disk { has_image, size: medium.size, layers, scratch })
        };
        self.media.iter().map(describe).collect()
    }
}
