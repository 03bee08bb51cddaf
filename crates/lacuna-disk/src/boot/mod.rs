//! Tells from a disk's content what it is, and which firmware can start it.

mod esp;
mod layout;
mod system;

use lacuna_protocol::GuestSystem;

use self::esp::{Loader, find_loader};
use self::layout::{BootRecord, GptEntry, GptHeader, Mbr, PrimaryVolumeDescriptor};
use crate::{Disk, DiskError, Result, SECTOR, read_struct};

const CD_SECTOR: u64 = 2048;
const FIRST_VOLUME_DESCRIPTOR: u64 = 16;
const MAX_EFI_PARTITIONS: usize = 3;

/// Partition type GUIDs, in their on-disk byte order.
const EFI_SYSTEM: &[u8] = b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";
const BIOS_BOOT: &[u8] = b"Hah!IdontNeedEFI";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BootLayout {
    /// It is an ISO image, which is given to the guest as a CD-ROM.
    pub optical: bool,
    pub boots_with_bios: bool,
    pub boots_with_uefi: bool,
    /// The path of a loader that the firmware would not find by itself.
    pub uefi_loader: Option<String>,
    pub system: GuestSystem,
}

pub fn inspect(disk: &mut dyn Disk) -> Result<BootLayout> {
    let primary: PrimaryVolumeDescriptor = read_struct(disk, FIRST_VOLUME_DESCRIPTOR * CD_SECTOR)?;
    if !primary.identifiers.starts_with(b"\x01CD001") {
        return inspect_partitions(disk);
    }
    if u64::from(primary.volume_space_size.get()) * CD_SECTOR > disk.size() {
        return Err(DiskError::Truncated("part of the ISO file system"));
    }
    Ok(BootLayout { system: system::of_iso(disk)?, ..inspect_el_torito(disk)? })
}

fn inspect_el_torito(disk: &mut dyn Disk) -> Result<BootLayout> {
    const VALIDATION: u8 = 0x01;
    const BOOTABLE: u8 = 0x88;
    const SECTION: u8 = 0x90;
    const LAST_SECTION: u8 = 0x91;
    let mut layout = BootLayout { optical: true, ..BootLayout::default() };
    let record: BootRecord = read_struct(disk, (FIRST_VOLUME_DESCRIPTOR + 1) * CD_SECTOR)?;
    if !record.identifiers.starts_with(b"\0CD001\x01EL TORITO SPECIFICATION") {
        return Ok(layout);
    }
    let catalog: [u8; 2048] =
        read_struct(disk, u64::from(record.catalog_sector.get()) * CD_SECTOR)?;
    let mut platform = None;
    for entry in catalog.chunks_exact(32) {
        match (entry[0], platform) {
            (VALIDATION | SECTION | LAST_SECTION, _) => platform = Some(entry[1]),
            (BOOTABLE, Some(0x00)) => layout.boots_with_bios = true,
            (BOOTABLE, Some(0xef)) => layout.boots_with_uefi = true,
            _ => {}
        }
    }
    Ok(layout)
}

fn inspect_partitions(disk: &mut dyn Disk) -> Result<BootLayout> {
    const UNUSED_OR_PROTECTIVE: [u8; 2] = [0x00, 0xee];
    const EFI_SYSTEM_TYPE: u8 = 0xef;
    let Mbr { boot_code: code, partitions, signature: [0x55, 0xaa], .. } = read_struct(disk, 0)?
    else {
        return Ok(BootLayout::default());
    };
    let sectors = disk.size() / SECTOR;
    let check_end =
        |end: u64| if end > sectors { Err(DiskError::Truncated("a partition")) } else { Ok(()) };
    let mut system = system::of_partition(disk, 0, false)?;
    // A file system's own boot sector has code where the table would be.
    if partitions.iter().all(|it| it.boot_indicator & 0x7f == 0) {
        for entry in partitions.iter().filter(|it| !UNUSED_OR_PROTECTIVE.contains(&it.os_type)) {
            check_end(u64::from(entry.starting_lba.get()) + u64::from(entry.size_in_lba.get()))?;
            system = system.max(system::of_mbr_entry(disk, entry)?);
        }
    }
    let efi_entries = partitions.iter().filter(|it| it.os_type == EFI_SYSTEM_TYPE);
    let mut efi_starts: Vec<_> = efi_entries.map(|it| it.starting_lba.get().into()).collect();
    let mut bios_loader = code.windows(4).any(|text| text == b"GRUB");

    let gpt: GptHeader = read_struct(disk, SECTOR)?;
    if gpt.signature == *b"EFI PART" {
        const LEGACY_BOOTABLE: u64 = 1 << 2;
        // A disk that moved to UEFI can keep GRUB's first stage without the rest.
        bios_loader = false;
        let table = gpt.entries_lba.get().saturating_mul(SECTOR);
        for index in 0..gpt.entry_count.get().min(128) {
            let offset = table.saturating_add(u64::from(index) * u64::from(gpt.entry_size.get()));
            let entry: GptEntry = read_struct(disk, offset)?;
            if entry.type_guid != [0; 16] {
                check_end(entry.ending_lba.get().saturating_add(1))?;
                system = system.max(system::of_gpt_entry(disk, &entry)?);
            }
            efi_starts.extend((entry.type_guid == EFI_SYSTEM).then_some(entry.starting_lba.get()));
            bios_loader |=
                entry.type_guid == BIOS_BOOT || entry.attributes.get() & LEGACY_BOOTABLE != 0;
        }
    }
    efi_starts.extend(code[3..].starts_with(b"mkfs.fat").then_some(0));
    let (is_meant_for_uefi, mut loader) = (!efi_starts.is_empty(), Loader::Missing);
    for start in efi_starts.into_iter().filter(|start| *start < sectors).take(MAX_EFI_PARTITIONS) {
        if loader == Loader::Missing {
            loader = find_loader(disk, start * SECTOR)?;
        }
    }
    // Partitioning and formatting tools write boot code that starts nothing, so on a disk for UEFI,
    // code alone does not count.
    let boots_with_uefi = loader != Loader::Missing;
    let has_code = code.iter().any(|&byte| byte != 0);
    let boots_with_bios = has_code && (bios_loader || !is_meant_for_uefi);
    let uefi_loader = if let Loader::At(path) = loader { Some(path) } else { None };
    Ok(BootLayout { optical: false, boots_with_bios, boots_with_uefi, uefi_loader, system })
}
