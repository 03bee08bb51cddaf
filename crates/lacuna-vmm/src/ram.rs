//! Lays private memory out in the guest's address space.
#![expect(unsafe_code, reason = "wraps a raw mapping for vm-memory")]

use std::ops::Range;

use anyhow::{Context, Result};
use lacuna_devices::GuestMemory;
use lacuna_devices::layout::{HIGH_RAM_START, LOW_RAM_LIMIT};
use lacuna_erase::{Mapping, PrivateMemory, to_usize};
use vm_memory::{GuestAddress, GuestRegionMmap, MmapRegion};

/// The guest's addresses of `size` bytes of RAM, on both sides of the PCI window.
pub fn ranges(size: u64) -> Vec<Range<u64>> {
    let low = size.min(LOW_RAM_LIMIT);
    let both = [0..low, HIGH_RAM_START..HIGH_RAM_START + size - low];
    both.into_iter().filter(|range| !range.is_empty()).collect()
}

/// Where the byte at this offset of the RAM lies for the guest.
pub fn address_of(offset: u64) -> GuestAddress {
    GuestAddress(
        offset
            .checked_sub(LOW_RAM_LIMIT)
            .map_or(offset, |high| high.saturating_add(HIGH_RAM_START)),
    )
}

/// New private memory at these addresses of the guest's.
pub fn add(memory: &PrivateMemory, range: Range<u64>) -> Result<GuestMemory> {
    let mapping = Box::leak(Box::new(memory.map(to_usize(range.end - range.start))?));
    place(mapping, &[range])
}

/// Lays a mapping out over `ranges`. Every device holds a copy of the result, so it is never unmapped.
pub fn place(mapping: &'static Mapping, ranges: &[Range<u64>]) -> Result<GuestMemory> {
    let mut regions = Vec::new();
    let mut offset = 0;
    for range in ranges {
        let len = to_usize(range.end - range.start);
        anyhow::ensure!(offset + len <= mapping.size(), "the guest's memory is too small");
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range lies inside the mapping, which is never unmapped.
        let region = unsafe {
            MmapRegion::build_raw(mapping.as_ptr().add(offset), len, access, libc::MAP_SHARED)
        }?;
        let region = GuestRegionMmap::new(region, GuestAddress(range.start));
        regions.push(region.context("the guest's memory is too large")?);
        offset += len;
    }
    Ok(GuestMemory::from_regions(regions)?)
}
