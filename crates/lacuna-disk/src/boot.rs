//! Tells from a disk's content what it is, and which firmware can start it.

use crate::bytes::{le32, le64};
use crate::esp::{Loader, find_loader};
use crate::{Disk, DiskError, Result, SECTOR};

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
}

pub fn inspect(disk: &mut dyn Disk) -> Result<BootLayout> {
    let primary: [u8; 128] = read(disk, FIRST_VOLUME_DESCRIPTOR * CD_SECTOR)?;
    if !primary.starts_with(b"\x01CD001") {
        return inspect_partitions(disk);
    }
    if u64::from(le32(&primary, 80)) * CD_SECTOR > disk.size() {
        return Err(DiskError::Truncated("part of the ISO file system"));
    }
    inspect_el_torito(disk)
}

fn read<const N: usize>(disk: &mut dyn Disk, offset: u64) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    disk.read_at(offset, &mut bytes)?;
    Ok(bytes)
}

fn inspect_el_torito(disk: &mut dyn Disk) -> Result<BootLayout> {
    const VALIDATION: u8 = 0x01;
    const BOOTABLE: u8 = 0x88;
    const SECTION: u8 = 0x90;
    const LAST_SECTION: u8 = 0x91;
    let mut layout = BootLayout { optical: true, ..BootLayout::default() };
    let record: [u8; 128] = read(disk, (FIRST_VOLUME_DESCRIPTOR + 1) * CD_SECTOR)?;
    if !record.starts_with(b"\0CD001\x01EL TORITO SPECIFICATION") {
        return Ok(layout);
    }
    let catalog: [u8; 2048] = read(disk, u64::from(le32(&record, 0x47)) * CD_SECTOR)?;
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
    let mbr: [u8; 512] = read(disk, 0)?;
    if !mbr.ends_with(&[0x55, 0xaa]) {
        return Ok(BootLayout::default());
    }
    let (code, entries) = (&mbr[..440], mbr[446..510].as_chunks::<16>().0);
    let sectors = disk.size() / SECTOR;
    let check_end =
        |end: u64| if end > sectors { Err(DiskError::Truncated("a partition")) } else { Ok(()) };
    // A file system's own boot sector has code where the table would be.
    if entries.iter().all(|entry| entry[0] & 0x7f == 0) {
        const UNUSED_OR_PROTECTIVE: [u8; 2] = [0x00, 0xee];
        for entry in entries.iter().filter(|entry| !UNUSED_OR_PROTECTIVE.contains(&entry[4])) {
            check_end(u64::from(le32(&entry[..], 8)) + u64::from(le32(&entry[..], 12)))?;
        }
    }
    let efi_entries = entries.iter().filter(|entry| entry[4] == 0xef);
    let mut efi_starts: Vec<_> = efi_entries.map(|entry| le32(&entry[..], 8).into()).collect();
    let mut bios_loader = code.windows(4).any(|text| text == b"GRUB");

    let gpt: [u8; 92] = read(disk, SECTOR)?;
    if gpt.starts_with(b"EFI PART") {
        const LEGACY_BOOTABLE: u64 = 1 << 2;
        // A disk that moved to UEFI can keep GRUB's first stage without the rest.
        bios_loader = false;
        let (table, entry_size) = (le64(&gpt, 72).saturating_mul(SECTOR), le32(&gpt, 84));
        for index in 0..le32(&gpt, 80).min(128) {
            let offset = table.saturating_add(u64::from(index) * u64::from(entry_size));
            let entry: [u8; 56] = read(disk, offset)?;
            if entry[..16] != [0; 16] {
                check_end(le64(&entry, 40).saturating_add(1))?;
            }
            efi_starts.extend(entry.starts_with(EFI_SYSTEM).then(|| le64(&entry, 32)));
            bios_loader |= entry.starts_with(BIOS_BOOT) || le64(&entry, 48) & LEGACY_BOOTABLE != 0;
        }
    }
    efi_starts.extend(mbr[3..].starts_with(b"mkfs.fat").then_some(0));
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
    Ok(BootLayout { optical: false, boots_with_bios, boots_with_uefi, uefi_loader })
}
