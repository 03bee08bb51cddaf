//! Puts a kernel or a firmware into the guest's memory, at power-on and after each reset.

mod firmware;
mod linux;
mod long_mode;
mod variables;

use std::io::Read;
use std::ops::Range;

use anyhow::{Result, bail};
use lacuna_devices::{FirmwareFile, GuestMemory};
use lacuna_erase::PrivateMemory;
use lacuna_protocol::{BootFiles, Descriptor, Platform};
use linux_loader::bootparam::boot_e820_entry;
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};

use self::firmware::Firmware;
use self::linux::Linux;
pub use self::linux::load_kernel;
pub use self::long_mode::Entry;
use crate::acpi::Linker;
use crate::vm::{KVM_PAGES, Vm};

const USABLE: u32 = 1;
const RESERVED: u32 = 2;

pub enum GuestLoader {
    Linux(Linux),
    Firmware(Firmware),
    Nothing,
}

impl GuestLoader {
    /// `loaders` are the paths that get a boot entry from UEFI.
    pub fn new(
        boot: BootFiles,
        loaders: &[String],
        memory: &PrivateMemory,
        vm: &Vm,
    ) -> Result<Self> {
        Ok(match boot {
            BootFiles::Kernel { kernel, initrd, cmdline } => {
                let initrd = initrd.map(Descriptor::into_file).transpose()?;
                Self::Linux(Linux { kernel: kernel.into_file()?, initrd, cmdline })
            }
            BootFiles::Bios { firmware, .. } => {
                Self::Firmware(Firmware::bios(firmware.into_file()?, memory, vm)?)
            }
            BootFiles::Uefi([variables, code]) => {
                let files = [variables.into_file()?, code.into_file()?];
                Self::Firmware(Firmware::uefi(files, loaders, memory, vm)?)
            }
            BootFiles::Never => Self::Nothing,
        })
    }

    pub fn firmware(&self) -> Option<&Firmware> {
        if let Self::Firmware(firmware) = self { Some(firmware) } else { None }
    }

    /// Returns where the first vCPU starts, unless that is the reset vector.
    pub fn load(&mut self, ram: &GuestMemory, tables: &Linker) -> Result<Option<Entry>> {
        match self {
            Self::Linux(linux) => linux.load(ram, tables).map(Some),
            Self::Firmware(firmware) => firmware.load(ram).map(|()| None),
            Self::Nothing => bail!("the machine has nothing to boot"),
        }
    }
}

/// Takes out what the firmware loads through fw_cfg: SeaBIOS's driver for the VGA card.
pub fn take_option_roms(boot: &mut BootFiles, platform: Platform) -> Result<Vec<FirmwareFile>> {
    const MAX_ROM: u64 = 128 << 10;
    let BootFiles::Bios { video, .. } = boot else { return Ok(Vec::new()) };
    let Some(video) = video.take() else { return Ok(Vec::new()) };
    let mut rom = Vec::new();
    video.into_file()?.take(MAX_ROM).read_to_end(&mut rom)?;
    // Only a ROM that is named for a function is told where that is.
    Ok(vec![(if platform.is_standard { "pci1234,1111.rom" } else { "vgaroms/isavga.bin" }, rom)])
}

fn e820(range: Range<u64>, kind: u32) -> boot_e820_entry {
    boot_e820_entry { addr: range.start, size: range.end - range.start, r#type: kind }
}

/// The RAM from `start` on, and KVM's own pages.
fn memory_map(ram: &GuestMemory, start: u64) -> Vec<boot_e820_entry> {
    let usable = ram
        .iter()
        .map(|region| e820(region.start_addr().0.max(start)..region.last_addr().0 + 1, USABLE));
    usable.chain([e820(KVM_PAGES, RESERVED)]).collect()
}

/// A drive, by its index among those of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootDevice {
    Disk(usize),
    Cdrom(usize),
    AhciPort(usize),
    Stick,
}

/// fw_cfg's boot order: the drives, and then USB. Without it, OVMF would prefer a stick that is bootable.
pub fn order(drives: &[BootDevice]) -> FirmwareFile {
    use lacuna_devices::layout::{CDROM_SLOT, DISK_SLOT, DISK_SLOTS, EMULATED_USB_SLOT, USB_SLOT};
    let paths = drives.iter().filter_map(|drive| match *drive {
        BootDevice::Disk(index) => Some(format!("scsi@{:x}/disk@0,0", DISK_SLOTS.get(index)?)),
        BootDevice::Cdrom(target) => {
            Some(format!("scsi@{CDROM_SLOT:x}/channel@0/disk@{target:x},0"))
        }
        BootDevice::AhciPort(port) => {
            Some(format!("pci8086,2922@{DISK_SLOT:x}/drive@{port:x}/disk@0"))
        }
        BootDevice::Stick => {
            Some(format!("usb@{EMULATED_USB_SLOT:x}/storage@1/channel@0/disk@0,0"))
        }
    });
    let paths = paths.chain([format!("usb@{USB_SLOT:x}")]);
    let lines: Vec<_> = paths.map(|path| format!("/pci@i0cf8/{path}")).collect();
    ("bootorder", (lines.join("\n") + "\0").into())
}

/// What firmware reads through fw_cfg.
pub fn firmware_files(ram: &GuestMemory, tables: &Linker) -> Vec<FirmwareFile> {
    let map = memory_map(ram, 0).into_iter().flat_map(|boot_e820_entry { addr, size, r#type }| {
        [&addr.to_le_bytes()[..], &size.to_le_bytes(), &r#type.to_le_bytes()].concat()
    });
    tables.firmware_files().into_iter().chain([("etc/e820", map.collect())]).collect()
}
