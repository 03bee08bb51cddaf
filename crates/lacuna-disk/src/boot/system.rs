//! Guesses which system an image holds, so that it gets hardware for which it has drivers.

use lacuna_protocol::GuestSystem;

use super::layout::{GptEntry, MbrPartition};
use super::{CD_SECTOR, FIRST_VOLUME_DESCRIPTOR};
use crate::{Disk, Result, SECTOR, read_struct};

/// Linux's own, LVM and RAID.
const LINUX_MBR_TYPES: [u8; 3] = [0x83, 0x8e, 0xfd];
/// The first fields of the GUIDs for Linux's data, an x86-64 root and `/usr`, LVM, RAID and LUKS.
const LINUX_GPT_TYPES: [u32; 6] =
    [0x0fc6_3daf, 0x4f68_bce3, 0x8484_680c, 0xe6d6_d379, 0xa19d_880f, 0xca7d_7ccb];
/// How names begin that Linux's installers and live systems have, at the top or in `/boot`.
const LINUX_NAMES: [&[u8]; 9] = [
    b"VMLINUZ",
    b"INSTALL.AMD",
    b"INSTALL_AMD",
    b"CASPER",
    b"LIVE",
    b"IMAGES",
    b"ARCH;",
    b"APKS",
    b"NIX_STORE",
];

/// By the file system that starts at this sector.
pub fn of_partition(disk: &mut dyn Disk, sector: u64, is_typed_linux: bool) -> Result<GuestSystem> {
    const EXT_MAGIC: usize = 1024 + 0x38;
    const EXT_CREATOR: usize = 1024 + 0x48;
    const HURD: u8 = 1;
    let start: [u8; 2048] = read_struct(disk, sector.saturating_mul(SECTOR))?;
    let is_ext = start[EXT_MAGIC..].starts_with(b"\x53\xef");
    Ok(match &start[3..11] {
        b"NTFS    " | b"-FVE-FS-" => GuestSystem::Windows,
        _ if is_ext && start[EXT_CREATOR] == HURD => GuestSystem::Unknown,
        _ if is_ext || is_typed_linux => GuestSystem::Linux,
        _ => GuestSystem::Unknown,
    })
}

pub fn of_mbr_entry(disk: &mut dyn Disk, entry: &MbrPartition) -> Result<GuestSystem> {
    of_partition(disk, entry.starting_lba.get().into(), LINUX_MBR_TYPES.contains(&entry.os_type))
}

pub fn of_gpt_entry(disk: &mut dyn Disk, entry: &GptEntry) -> Result<GuestSystem> {
    if entry.name.starts_with(b"T\0a\0i\0l\0s\0\0\0") {
        return Ok(GuestSystem::Tails);
    }
    let is_linux = LINUX_GPT_TYPES.iter().any(|it| entry.type_guid.starts_with(&it.to_le_bytes()));
    of_partition(disk, entry.starting_lba.get(), is_linux)
}

/// The first names in an ISO's folder, each with a `;` after it, and its record. `record` describes the folder.
fn list(disk: &mut dyn Disk, record: &[u8]) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    const NAME: usize = 33;
    let field =
        |at: usize| record[at..].first_chunk().map_or(0, |it| u64::from(u32::from_le_bytes(*it)));
    let mut entries = Vec::new();
    for sector in (field(2)..).take(lacuna_erase::to_usize(field(10).div_ceil(CD_SECTOR).min(4))) {
        let bytes: [u8; 2048] = read_struct(disk, sector * CD_SECTOR)?;
        let mut rest = &bytes[..];
        while let Some(record) =
            rest.first().and_then(|len| rest.get(..usize::from(*len))).filter(|it| it.len() > NAME)
        {
            let name =
                record[NAME..].iter().take(record[NAME - 1].into()).map(u8::to_ascii_uppercase);
            entries.push((name.chain(*b";").collect(), record.into()));
            rest = &rest[record.len()..];
        }
    }
    Ok(entries)
}

pub fn of_iso(disk: &mut dyn Disk) -> Result<GuestSystem> {
    const ROOT_RECORD: usize = 156;
    const PUBLISHER: usize = 318;
    let volume: [u8; 512] = read_struct(disk, FIRST_VOLUME_DESCRIPTOR * CD_SECTOR)?;
    if volume[PUBLISHER..].starts_with(b"MICROSOFT CORPORATION") {
        return Ok(GuestSystem::Windows);
    }
    let mut entries = list(disk, &volume[ROOT_RECORD..])?;
    if let Some((_, boot)) = entries.iter().find(|it| it.0 == b"BOOT;").cloned() {
        entries.extend(list(disk, &boot)?);
    }
    let has = |start: &[u8]| entries.iter().any(|it| it.0.starts_with(start));
    Ok(match () {
        () if has(b"BOOTMGR") => GuestSystem::Windows,
        // Xen starts a Linux too, but gives it no virtio devices.
        () if LINUX_NAMES.into_iter().any(has) && !has(b"XEN") => GuestSystem::Linux,
        () => GuestSystem::Unknown,
    })
}
