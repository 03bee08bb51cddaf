//! Lays private memory out in the guest's address space.
#![expect(unsafe_code, reason = "wraps a raw mapping for vm-memory")]

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use lacuna_devices::GuestMemory;
use lacuna_devices::layout::{HIGH_RAM_START, HOTPLUG_RAM, LOW_RAM_LIMIT};
use lacuna_erase::{Mapping, PrivateMemory, to_usize};
use vm_memory::{GuestAddress, GuestRegionMmap, MmapRegion};

/// How the guest's RAM lies on both sides of the PCI window.
#[derive(Clone, Copy)]
pub struct RamLayout {
    low: u64,
    high: u64,
    /// Whether the high part comes through virtio-mem, so that firmware must not know of it.
    is_high_hotplugged: bool,
}

impl RamLayout {
    pub fn new(size: u64, boot_size: Option<u64>) -> Result<Self> {
        let low = boot_size.unwrap_or(u64::MAX).min(size).min(LOW_RAM_LIMIT);
        let high = size - low;
        ensure!(
            boot_size.is_none_or(|it| it == low && HIGH_RAM_START + high <= HOTPLUG_RAM.end),
            "the checkpoint's guest cannot have that much memory"
        );
        Ok(Self { low, high, is_high_hotplugged: boot_size.is_some() })
    }

    pub fn ranges(self) -> Vec<Range<u64>> {
        let both = [0..self.low, HIGH_RAM_START..HIGH_RAM_START + self.high];
        both.into_iter().filter(|range| !range.is_empty()).collect()
    }

    pub fn boot_ranges(self) -> Vec<Range<u64>> {
        Self { high: if self.is_high_hotplugged { 0 } else { self.high }, ..self }.ranges()
    }

    /// No RAM can ever lie at this address or above.
    pub fn end(self) -> u64 {
        if self.is_high_hotplugged { HOTPLUG_RAM.end } else { HIGH_RAM_START + self.high }
    }

    /// Where the byte at this offset of the RAM lies for the guest.
    pub fn address_of(self, offset: u64) -> GuestAddress {
        let high = offset.checked_sub(self.low);
        GuestAddress(high.map_or(offset, |it| it.saturating_add(HIGH_RAM_START)))
    }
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
        ensure!(offset + len <= mapping.size(), "the guest's memory is too small");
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

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn firmware_knows_all_ram_but_the_hotplugged() {
        let fixed = RamLayout::new(3 * GIB, None).unwrap();
        assert_eq!(fixed.boot_ranges(), [0..2 * GIB, 4 * GIB..5 * GIB]);
        assert_eq!([fixed.address_of(GIB).0, fixed.end()], [GIB, 5 * GIB]);

        let grown = RamLayout::new(3 * GIB, Some(GIB)).unwrap();
        assert_eq!(grown.ranges(), [0..GIB, 4 * GIB..6 * GIB]);
        assert_eq!(grown.boot_ranges(), grown.ranges()[..1]);
        assert_eq!([grown.address_of(GIB).0, grown.end()], [4 * GIB, 32 * GIB]);
        for (size, boot_size) in [(GIB / 2, GIB), (30 * GIB, GIB), (4 * GIB, 3 * GIB)] {
            assert!(RamLayout::new(size, Some(boot_size)).is_err());
        }
    }
}
