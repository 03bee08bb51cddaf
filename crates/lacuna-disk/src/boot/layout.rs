//! The structures that say how a disk boots, from ECMA-119, El Torito and chapter 5 of the UEFI specification. Each
//! ends with the last field that is used here.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct PrimaryVolumeDescriptor {
    /// The type, the standard's identifier, the version and the volume's names.
    pub identifiers: [u8; 80],
    pub volume_space_size: U32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct BootRecord {
    pub identifiers: [u8; 71],
    pub catalog_sector: U32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Mbr {
    pub boot_code: [u8; 440],
    _disk_signature: [u8; 6],
    pub partitions: [MbrPartition; 4],
    pub signature: [u8; 2],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct MbrPartition {
    pub boot_indicator: u8,
    _starting_chs: [u8; 3],
    pub os_type: u8,
    _ending_chs: [u8; 3],
    pub starting_lba: U32,
    pub size_in_lba: U32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct GptHeader {
    pub signature: [u8; 8],
    _revision_to_disk_guid: [u8; 64],
    pub entries_lba: U64,
    pub entry_count: U32,
    pub entry_size: U32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct GptEntry {
    pub type_guid: [u8; 16],
    _unique_guid: [u8; 16],
    pub starting_lba: U64,
    pub ending_lba: U64,
    pub attributes: U64,
    /// In UTF-16.
    pub name: [u8; 72],
}
