//! Opens the session's images, and stacks its disks.

mod public;
mod watched;

use std::fs::File;
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use lacuna_disk::boot::{self, BootLayout};
use lacuna_disk::{
    CloudInitSeed, Disk, DiskLayer, Image, Journal, OpenError, Overlay, OverlayLimits, PaddedDisk,
};
use lacuna_protocol::{
    DriveConfig, ImageFacts, MonitorCommand, MonitorLink, ProcessEvent, ScratchConfig,
};
use lacuna_vmm::BootDevice;

pub use self::public::PublicDisk;
use self::watched::Watched;

#[derive(Default)]
pub struct Media {
    images: Vec<Box<dyn Disk>>,
    /// The paths of boot loaders that UEFI would not find by itself.
    pub loaders: Vec<String>,
    pub seed: Option<Box<dyn Disk>>,
}

#[derive(Default)]
pub struct Drives {
    pub disks: Vec<Box<dyn Disk>>,
    pub cdroms: Vec<Box<dyn Disk>>,
    pub boot_order: Vec<BootDevice>,
    /// The same disks, if the machine is public.
    pub public: Vec<PublicDisk>,
}

impl Media {
    /// Answers the warden, who will close the link if the image is bad.
    pub fn open_image(&mut self, file: File, link: &MonitorLink) -> Result<()> {
        let mut ask_warden = |name: &[u8]| {
            link.send(&ProcessEvent::NeedBacking(name.to_vec()))?;
            match link.receive()? {
                Some(MonitorCommand::Backing(file)) => file.into_file(),
                _ => Err(io::ErrorKind::PermissionDenied.into()),
            }
        };
        let opened =
            lacuna_disk::open_all(file, &mut ask_warden).and_then(|Image { disks, memory_mib }| {
                let disks =
                    disks.into_iter().map(|disk| self.add_image(disk)).collect::<Result<_, _>>();
                let disks = disks.map_err(|cause| OpenError { layer: 0, cause })?;
                Ok(ProcessEvent::ImageOpened { disks, memory_mib })
            });
        let refuse =
            |OpenError { layer, cause }| ProcessEvent::BadImage { layer, cause: cause.to_string() };
        Ok(link.send(&opened.unwrap_or_else(refuse))?)
    }

    fn add_image(&mut self, mut disk: Box<dyn Disk>) -> lacuna_disk::Result<ImageFacts> {
        let BootLayout { optical, boots_with_bios, boots_with_uefi, uefi_loader } =
            boot::inspect(&mut *disk)?;
        let size = disk.size();
        self.images.push(disk);
        self.loaders.extend(uefi_loader);
        Ok(ImageFacts { size, optical, boots_with_bios, boots_with_uefi })
    }

    pub fn open_seed(&mut self, user_data: File) -> Result<(), String> {
        self.seed = Some(Box::new(CloudInitSeed::read(user_data).map_err(|it| it.to_string())?));
        Ok(())
    }

    pub fn take_drives(
        &mut self,
        configs: Vec<DriveConfig>,
        is_public: bool,
        link: &Arc<MonitorLink>,
    ) -> Result<Drives> {
        let watched = |disk, place| Box::new(Watched::new(disk, link.clone(), place));
        let mut images = self.images.drain(..);
        let mut drives = Drives::default();
        let mut next_image = || images.next().context("the warden gave too few images");
        for drive in configs {
            let DriveConfig::Disk { has_image, size, layers, scratch } = drive else {
                drives.boot_order.push(BootDevice::Cdrom(drives.cdroms.len()));
                drives.cdroms.push(watched(next_image()?, String::new()));
                continue;
            };
            let ScratchConfig { file, place, capacity, map_bytes } = scratch;
            let image = has_image.then(&mut next_image).transpose()?;
            let (mut base, mut below): (Box<dyn Disk>, _) =
                (Box::new(PaddedDisk { image, size }), Vec::new());
            for layer in layers {
                let file = layer.file.into_file()?;
                let runs = layer.runs.unpack()?;
                if is_public {
                    below.push((file.try_clone()?, runs.clone()));
                }
                base = Box::new(DiskLayer::new(base, file, runs)?);
            }
            let limits = OverlayLimits { scratch_bytes: capacity, map_bytes };
            let disk: Box<dyn Disk> = if is_public {
                let disk = PublicDisk::new(Journal::new(base, file.into_file()?, limits), below);
                drives.public.push(disk.clone());
                Box::new(disk)
            } else {
                let overlay = Overlay::new(base, file.into_file()?, limits);
                Box::new(overlay.context("cannot make the disk's key")?)
            };
            drives.boot_order.push(BootDevice::Disk(drives.disks.len()));
            drives.disks.push(watched(disk, place));
        }
        Ok(drives)
    }
}

/// Opens an image that the warden has made, and that has no backing file.
pub fn open_raw(file: File) -> Result<Box<dyn Disk>> {
    Ok(lacuna_disk::open(file, &mut |_| Err(io::ErrorKind::NotFound.into()))
        .map_err(|it| it.cause)?)
}
