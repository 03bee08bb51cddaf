//! Hyper-V's images, by Microsoft's [MS-VHDX].

use lacuna_erase::to_usize;
use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32, U64};

use crate::block_table::{BlockTableImage, Geometry};
use crate::file::ImageFile;
use crate::{DiskError, Result, SECTOR};

pub const MAGIC: &[u8] = b"vhdxfile";
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const MAX_LOG: u64 = 64 * MIB;
const LOG_SECTOR: usize = 4096;
const FULLY_PRESENT: u64 = 6;
const HAS_PARENT: u32 = 1 << 1;

type Guid = [u8; 16];

/// Its first three fields are little-endian on the disk.
const fn guid(number: u128) -> Guid {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = number.to_be_bytes();
    [d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p]
}

const BLOCK_TABLE: Guid = guid(0x2dc27766_f623_4200_9d64_115e9bfd4a08);
const METADATA: Guid = guid(0x8b7ca206_4790_4b9a_b8fe_575f050f886e);
const FILE_PARAMETERS: Guid = guid(0xcaa16737_fa36_4d43_b3b6_33f0aa44e76b);
const DISK_SIZE: Guid = guid(0x2fa54224_cd1b_4876_b211_5dbed83bf4b8);
const SECTOR_SIZE: Guid = guid(0x8141bf1d_a96f_4709_ba47_f233a8faab5f);

const MISSING: DiskError =
    DiskError::Invalid("one of its tables is missing, or has a wrong checksum");

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    _magic_and_checksum: [u8; 8],
    sequence: U64,
    _write_guids: [Guid; 2],
    log_guid: Guid,
    _versions: [U16; 2],
    log_len: U32,
    log_offset: U64,
}

#[derive(FromBytes)]
#[repr(C)]
struct Region {
    id: Guid,
    offset: U64,
    _len_and_flags: [U32; 2],
}

#[derive(FromBytes)]
#[repr(C)]
struct MetadataEntry {
    id: Guid,
    offset: U32,
    _len_and_flags: [U32; 3],
}

fn parse<T: FromBytes>(bytes: &[u8]) -> Option<T> {
    T::read_from_prefix(bytes).ok().map(|(value, _)| value)
}

/// Those of a structure's two copies that have its magic and a right checksum.
fn whole_copies(file: &mut ImageFile, magic: &[u8], first: u64, len: u64) -> Result<Vec<Vec<u8>>> {
    let mut copies = Vec::new();
    for offset in [first, first + 64 * KIB] {
        let mut bytes = file.read_whole(offset, len, "the VHDX header")?;
        let checksum = parse::<U32>(&bytes[4..]).unwrap_or_default();
        bytes[4..8].fill(0);
        if bytes.starts_with(magic) && checksum == crc32c::crc32c(&bytes) {
            copies.push(bytes);
        }
    }
    Ok(copies)
}

/// Changes that are only in the log would be missed. Some programs leave a log's GUID, and no entry.
fn check_log(file: &mut ImageFile) -> Result<()> {
    let headers = whole_copies(file, b"head", 64 * KIB, 4 * KIB)?;
    let newest =
        headers.iter().filter_map(|it| parse::<Header>(it)).max_by_key(|it| it.sequence.get());
    let Header { log_guid, log_len, log_offset, .. } = newest.ok_or(MISSING)?;
    let len = if log_guid == Guid::default() { 0 } else { u64::from(log_len).min(MAX_LOG) };
    let log = file.read_whole(log_offset.get(), len, "the log")?;
    let is_entry =
        |sector: &[u8; LOG_SECTOR]| sector.starts_with(b"loge") && sector[32..48] == log_guid;
    if log.as_chunks().0.iter().any(is_entry) {
        return Err(DiskError::Damaged("it was not closed cleanly"));
    }
    Ok(())
}

pub fn open(mut file: ImageFile) -> Result<BlockTableImage> {
    check_log(&mut file)?;
    let regions =
        whole_copies(&mut file, b"regi", 192 * KIB, 64 * KIB)?.into_iter().next().ok_or(MISSING)?;
    let region = |id| {
        let count = parse::<U32>(&regions[8..])?.get() as usize;
        let mut all =
            regions[16..].chunks(size_of::<Region>()).take(count).filter_map(parse::<Region>);
        all.find(|it| it.id == id).map(|it| it.offset.get())
    };
    let (table, metadata) = region(BLOCK_TABLE).zip(region(METADATA)).ok_or(MISSING)?;

    let entries = file.read_whole(metadata, 64 * KIB, "the metadata")?;
    let mut item = |id| {
        let count = parse::<U16>(&entries[10..]).unwrap_or_default().get().into();
        let mut all = entries[32..]
            .chunks(size_of::<MetadataEntry>())
            .take(count)
            .filter_map(parse::<MetadataEntry>);
        let offset = u64::from(all.find(|it| it.id == id).ok_or(MISSING)?.offset);
        parse::<[U32; 2]>(&file.read_whole(metadata + offset, 8, "the metadata")?).ok_or(MISSING)
    };
    let ([block_size, flags], [low, high], [sector_size, _]) =
        (item(FILE_PARAMETERS)?, item(DISK_SIZE)?, item(SECTOR_SIZE)?);
    if flags.get() & HAS_PARENT != 0 {
        return Err(DiskError::Snapshot);
    }
    if u64::from(sector_size) != SECTOR {
        return Err(DiskError::Unsupported(format!("sectors of {sector_size} bytes")));
    }
    let geometry = Geometry::new(u64::from(high) << 32 | u64::from(low), block_size.into())?;

    // After the entries of each 2^23 sectors comes one for their bitmap.
    let per_chunk = (SECTOR << 23) / u64::from(block_size);
    let count = geometry.blocks() + (geometry.blocks() - 1) / per_chunk;
    let table = file.read_whole(table, 8 * count, "the block table")?;
    let of_blocks = table
        .as_chunks()
        .0
        .chunks(to_usize(per_chunk) + 1)
        .flat_map(|it| it.iter().take(to_usize(per_chunk)));
    let offsets = of_blocks
        .map(|it| u64::from_le_bytes(*it))
        .map(|it| if it & 7 == FULLY_PRESENT { it / MIB * MIB } else { 0 });
    BlockTableImage::new(file, geometry, offsets.collect())
}
