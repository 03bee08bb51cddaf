//! Finds damage and truncation before the guest starts, in bounded time and memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use lacuna_erase::{PageBuffer, to_usize};

use super::entry;
use super::header::Qcow2Header;
use crate::file::ImageFile;
use crate::{Disk, Result};

const BYTES_OF_L2_TABLES: u64 = 16 << 20;
const MAX_L2_TABLES: u64 = 256;
const CHUNK: usize = 16 << 10;

/// Checks the whole L1 table, and the L2 tables nearest to the end of the file, which are those that
/// a truncation affects. Damage elsewhere shows when the guest reads it.
pub fn check(header: &Qcow2Header, file: &mut ImageFile) -> Result<()> {
    let file_len = file.len();
    let keep = to_usize((BYTES_OF_L2_TABLES >> header.cluster_bits).min(MAX_L2_TABLES));
    let mut last_tables = BinaryHeap::new();
    for_each_entry(file, header.l1_offset, header.l1_entries(), 8, |index, raw| {
        if let Some(table) = entry::l2_table(header, file_len, raw)? {
            last_tables.push(Reverse((table, index * header.l2_span())));
            if last_tables.len() > keep {
                last_tables.pop();
            }
        }
        Ok(())
    })?;
    for Reverse((table, start)) in last_tables {
        let clusters = header.l2_span().min(header.size - start).div_ceil(header.cluster_size());
        for_each_entry(file, table, clusters, header.l2_entry_size(), |index, raw| {
            if raw.iter().all(|&byte| byte == 0) {
                return Ok(());
            }
            let mut position = start + (index << header.cluster_bits);
            let end = header.size.min(position + header.cluster_size());
            while position < end {
                position += entry::source(header, file_len, raw, position)?.1;
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn for_each_entry(
    file: &mut ImageFile,
    table: u64,
    count: u64,
    entry_size: u64,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = PageBuffer::new(CHUNK);
    let len = count * entry_size;
    for start in (0..len).step_by(CHUNK) {
        let chunk = &mut buffer[..CHUNK.min(to_usize(len - start))];
        file.read_at(table + start, chunk)?;
        for (index, raw) in (start / entry_size..).zip(chunk.chunks_exact(to_usize(entry_size))) {
            visit(index, raw)?;
        }
    }
    Ok(())
}
