//! Chooses and opens what starts the guest.

use std::path::PathBuf;

use anyhow::{Result, bail};
use lacuna_protocol::{Boot, Descriptor, ImageFacts};

use crate::cli::options::{Firmware, Guest, RunOptions};
use crate::host::firmware;
use crate::host::image::open_file;
use crate::plan::peripherals::Peripherals;

fn open(path: impl Into<PathBuf>) -> Result<Descriptor> {
    Ok(Descriptor::new(open_file(&path.into())?.0))
}

pub fn files(
    options: &RunOptions,
    peripherals: Peripherals,
    bootable: Option<ImageFacts>,
) -> Result<Boot> {
    if let Some(kernel) = &options.kernel {
        let cmdline = options.cmdline.clone().unwrap_or_else(|| peripherals.linux_console().into());
        return Ok(Boot::Kernel {
            kernel: open(kernel)?,
            initrd: options.initrd.as_ref().map(open).transpose()?,
            cmdline,
        });
    }
    let Some(path) = &options.image.path else {
        let guest = Guest::Minimal.get()?;
        // The ciphers' self-tests take a tenth of its boot.
        let cmdline = format!(
            "{} quiet cryptomgr.notests {}",
            peripherals.linux_console(),
            options.cmdline.as_deref().unwrap_or_default()
        );
        return Ok(Boot::Kernel {
            kernel: open(guest.join("kernel"))?,
            initrd: Some(open(guest.join("initrd"))?),
            cmdline,
        });
    };
    let uses_bios = match (options.firmware, bootable) {
        (Firmware::Bios, _) => true,
        (Firmware::Uefi, _) => false,
        // Where both can boot, SeaBIOS is the quicker.
        (Firmware::Auto, Some(image)) => image.boots_with_bios,
        (Firmware::Auto, None) => bail!(
            "{}: the image is not bootable: it has neither boot code nor an EFI loader; attach it to another system with --disk or --cdrom, start it with --kernel, or insist with --firmware bios or uefi",
            path.display()
        ),
    };
    Ok(if uses_bios {
        let video = peripherals.has_screen.then(|| open(firmware::bios_video()?)).transpose()?;
        Boot::Bios { firmware: open(firmware::bios()?)?, video }
    } else {
        let [variables, code] = firmware::uefi()?;
        Boot::Uefi([open(variables)?, open(code)?])
    })
}
