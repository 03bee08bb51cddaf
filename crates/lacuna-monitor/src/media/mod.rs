//! Opens the session's images, and stacks its disks.

mod public;
mod warden;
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
    DriveConfig, GuestSystem, ImageFacts, MonitorLink, ProcessEvent, ScratchConfig,
};
use lacuna_vmm::BootDevice;

pub use self::public::PublicDisk;
use self::warden::Warden;
use self::watched::Watched;

#[derive(Default)]
pub struct Media {
    /// Each with whether it can boot.
    images: Vec<(Box<dyn Disk>, bool)>,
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
        let opened = lacuna_disk::open_all(file, &mut Warden { link, percent: 0 }).and_then(
            |Image { disks, memory_mib, is_foreign }| {
                let disks = disks
                    .into_iter()
                    .map(|disk| self.add_image(disk, is_foreign))
                    .collect::<Result<_, _>>();
                let disks = disks.map_err(|cause| OpenError { layer: 0, cause })?;
                Ok(ProcessEvent::ImageOpened { disks, memory_mib })
            },
        );
        let refuse =
            |OpenError { layer, cause }| ProcessEvent::BadImage { layer, cause: cause.to_string() };
        Ok(link.send(&opened.unwrap_or_else(refuse))?)
    }

    fn add_image(
        &mut self,
        mut disk: Box<dyn Disk>,
        is_foreign: bool,
    ) -> lacuna_disk::Result<ImageFacts> {
        let BootLayout { optical, boots_with_bios, boots_with_uefi, uefi_loader, system } =
            boot::inspect(&mut *disk)?;
        let size = disk.size();
        self.images.push((disk, boots_with_bios || boots_with_uefi));
        self.loaders.extend(uefi_loader);
        // Many installers put only the drivers that they needed into the initial RAM disk.
        let system =
            if is_foreign && system == GuestSystem::Linux { GuestSystem::Unknown } else { system };
        Ok(ImageFacts { size, optical, boots_with_bios, boots_with_uefi, system })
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
        let (mut drives, mut last) = (Drives::default(), Vec::new());
        let mut next_image = || images.next().context("the warden gave too few images");
        for drive in configs {
            let DriveConfig::Disk { has_image, size, layers, scratch } = drive else {
                drives.boot_order.push(BootDevice::Cdrom(drives.cdroms.len()));
                drives.cdroms.push(watched(next_image()?.0, String::new()));
                continue;
            };
            let ScratchConfig { file, place, capacity, map_bytes } = scratch;
            let (image, boots) = has_image.then(&mut next_image).transpose()?.unzip();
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
            let device = BootDevice::Disk(drives.disks.len());
            // SeaBIOS tries only the first of the disks, so that must be one that can boot.
            if boots == Some(false) {
                last.push(device)
            } else {
                drives.boot_order.push(device)
            }
            drives.disks.push(watched(disk, place));
        }
        // With no other disk, a blank one comes before the CD-ROMs, so that a system that is installed on it starts after a reboot.
        let is_disk = |it: &BootDevice| matches!(it, BootDevice::Disk(_));
        let place = drives.boot_order.iter().rposition(is_disk).map_or(0, |it| it + 1);
        drives.boot_order.splice(place..place, last);
        Ok(drives)
    }
}

/// Opens an image that the warden has made, and that has no backing file.
pub fn open_raw(file: File) -> Result<Box<dyn Disk>> {
    Ok(lacuna_disk::open(file, &mut |_| Err(io::ErrorKind::NotFound.into()))
        .map_err(|it| it.cause)?)
}
