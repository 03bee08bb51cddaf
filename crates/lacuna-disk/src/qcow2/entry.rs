//! What L1 and L2 entries mean, checked against the file's length.

use zerocopy::FromBytes;
use zerocopy::big_endian::U64;

use super::header::Qcow2Header;
use crate::{DiskError, Result, SECTOR};

const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZERO: u64 = 1;
const SUBCLUSTERS: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CompressedCluster {
    pub offset: u64,
    pub len: u64,
}

/// Where some of the guest's bytes come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Base,
    Zeros,
    File(u64),
    Compressed(CompressedCluster),
}

/// An extended L2 entry has two words, and any other entry has one.
fn word(entry: &[u8], index: usize) -> u64 {
    U64::read_from_prefix(&entry[8 * index..]).map_or(0, |(word, _)| word.get())
}

/// The offset of the L2 table that an L1 entry points to.
pub fn l2_table(header: &Qcow2Header, file_len: u64, entry: &[u8]) -> Result<Option<u64>> {
    match word(entry, 0) & OFFSET_MASK {
        0 => Ok(None),
        offset if !offset.is_multiple_of(header.cluster_size()) => {
            Err(DiskError::Damaged("an L2 table is misaligned"))
        }
        offset if offset + header.cluster_size() > file_len => {
            Err(DiskError::Truncated("an L2 table"))
        }
        offset => Ok(Some(offset)),
    }
}

/// The source of the guest's bytes at `position`, and how many come from it. `entry` is the L2 entry
/// of their cluster.
pub fn source(
    header: &Qcow2Header,
    file_len: u64,
    entry: &[u8],
    position: u64,
) -> Result<(Source, u64)> {
    let descriptor = word(entry, 0);
    let within = position % header.cluster_size();
    if descriptor & COMPRESSED != 0 {
        let cluster = compressed(header, file_len, descriptor)?;
        return Ok((Source::Compressed(cluster), header.cluster_size() - within));
    }
    let cluster = descriptor & OFFSET_MASK;
    let (unit, allocated, zero) = if header.extended_l2 {
        let unit = header.cluster_size() / SUBCLUSTERS;
        let bits = word(entry, 1) >> (within / unit);
        (unit, bits & 1 != 0, (bits >> SUBCLUSTERS) & 1 != 0)
    } else {
        let zero = descriptor & READS_AS_ZERO != 0;
        (header.cluster_size(), cluster != 0 && !zero, zero)
    };
    let len = (unit - within % unit).min(header.size - position);
    let source = match (allocated, zero) {
        (false, false) => Source::Base,
        (false, true) => Source::Zeros,
        (true, _) if zero || cluster == 0 || !cluster.is_multiple_of(header.cluster_size()) => {
            return Err(DiskError::Damaged("an L2 entry is invalid"));
        }
        (true, _) if cluster + within + len > file_len => return Err(DiskError::Truncated("data")),
        (true, _) => Source::File(cluster + within),
    };
    Ok((source, len))
}

fn compressed(header: &Qcow2Header, file_len: u64, descriptor: u64) -> Result<CompressedCluster> {
    let count_bits = header.cluster_bits - 8;
    let offset_bits = 62 - count_bits;
    let offset = descriptor & ((1 << offset_bits) - 1);
    let further_sectors = (descriptor >> offset_bits) & ((1 << count_bits) - 1);
    let last_sector = offset / SECTOR * SECTOR + further_sectors * SECTOR;
    // The file may end within the last sector.
    if last_sector.max(offset) >= file_len {
        return Err(DiskError::Truncated("compressed data"));
    }
    Ok(CompressedCluster { offset, len: last_sector + SECTOR - offset })
}
