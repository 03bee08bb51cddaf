//! A device's BARs at the guest's addresses. The guest reaches their pages directly, but for those
//! that are trapped.
#![expect(unsafe_code, reason = "maps a device's registers, and gives them to KVM")]

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use lacuna_erase::{PAGE, to_usize};

use super::device::Device;
use crate::vm::Vm;

pub const REGISTERS: Range<usize> = 0x10..0x28;
const IS_PORTS: u32 = 1;
const IS_WIDE: u32 = 4;
const CAN_MAP: u32 = 4;

struct Bar {
    region: u32,
    size: u64,
    /// The register's low bits.
    flags: u32,
    address: u64,
    windows: Vec<Window>,
}

/// Pages of a BAR that are mapped into this process.
struct Window {
    offset: u64,
    len: u64,
    host: usize,
    /// KVM's slot, while the guest has them.
    slot: Option<u32>,
    vm: Arc<Vm>,
}

pub struct Bars {
    bars: Vec<Bar>,
    /// Where memory BARs answered, as of the last [`Bars::place`].
    placed: Vec<Option<u64>>,
}

impl Window {
    /// `None` leaves those pages to be trapped.
    fn map(device: &Device, region: u32, pages: Range<u64>, vm: &Arc<Vm>) -> Option<Self> {
        let (len, access) =
            (pages.end.checked_sub(pages.start)?, libc::PROT_READ | libc::PROT_WRITE);
        let position = (device.get_region_offset(region) + pages.start).try_into().ok()?;
        // SAFETY: the kernel chooses the address, so no other mapping changes.
        let host = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                to_usize(len),
                access,
                libc::MAP_SHARED,
                device.as_raw_fd(),
                position,
            )
        };
        let host = Some(host).filter(|&host| host != libc::MAP_FAILED)?.expose_provenance();
        Some(Self { offset: pages.start, len, host, slot: None, vm: vm.clone() })
    }

    fn withdraw(&mut self) {
        self.slot.take().into_iter().for_each(|slot| self.vm.remove_slot(slot));
    }

    /// KVM refuses an address that overlaps RAM or another BAR.
    fn show(&mut self, bar: u64) {
        // SAFETY: the pages stay mapped until `drop`, which withdraws them first.
        self.slot =
            unsafe { self.vm.add_slot(bar.wrapping_add(self.offset), self.len, self.host, 0) }.ok();
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.withdraw();
        // SAFETY: `map` made this mapping, and KVM no longer has it.
        unsafe {
            libc::munmap(std::ptr::with_exposed_provenance_mut(self.host), to_usize(self.len))
        };
    }
}

impl Bar {
    fn is_ports(&self) -> bool {
        self.flags & IS_PORTS != 0
    }

    fn registers(&self) -> Range<usize> {
        let start = REGISTERS.start + 4 * self.region as usize;
        start..start + if self.flags & (IS_PORTS | IS_WIDE) == IS_WIDE { 8 } else { 4 }
    }
}

impl Bars {
    /// `trapped` is a region, and bytes of it.
    pub fn new(device: &Device, trapped: Option<(u32, Range<u64>)>, vm: &Arc<Vm>) -> Self {
        let page = PAGE as u64;
        let bar = |region: u32| {
            let size =
                Some(device.get_region_size(region)).filter(|size| size.is_power_of_two())?;
            let register = u32::from_le_bytes(device.config(REGISTERS.start + 4 * region as usize));
            let flags = register & if register & IS_PORTS != 0 { IS_PORTS } else { 0xf };
            let hole =
                trapped.clone().filter(|it| it.0 == region).map_or(size..size, |(_, bytes)| {
                    size.min(bytes.start / page * page)..bytes.end.next_multiple_of(page)
                });
            let can_map = size >= page && device.get_region_flags(region) & CAN_MAP != 0;
            let pieces =
                [0..hole.start, hole.end..size].into_iter().filter(|it| can_map && !it.is_empty());
            let windows =
                pieces.filter_map(|pages| Window::map(device, region, pages, vm)).collect();
            Some(Bar { region, size, flags, address: 0, windows })
        };
        let bars: Vec<_> = (0..6).filter_map(bar).collect();
        Self { placed: vec![None; bars.len()], bars }
    }

    /// One byte of the configuration space, within [`REGISTERS`].
    pub fn read(&self, offset: usize) -> u8 {
        let bar = self.bars.iter().find(|bar| bar.registers().contains(&offset));
        bar.map_or(0, |bar| {
            (bar.address | u64::from(bar.flags)).to_le_bytes()[offset - bar.registers().start]
        })
    }

    pub fn write(&mut self, offset: usize, byte: u8) {
        for bar in self.bars.iter_mut().filter(|bar| bar.registers().contains(&offset)) {
            let mut bytes = bar.address.to_le_bytes();
            bytes[offset - bar.registers().start] = byte;
            bar.address = u64::from_le_bytes(bytes) & bar.size.wrapping_neg();
        }
    }

    pub fn reset(&mut self) {
        self.bars.iter_mut().for_each(|bar| bar.address = 0);
        self.place(false);
    }

    /// Moves the windows with their BARs. While a device does not answer, an access would fault.
    pub fn place(&mut self, is_answering: bool) {
        for (bar, placed) in self.bars.iter_mut().zip(&mut self.placed) {
            let wanted = Some(bar.address).filter(|&address| is_answering && address != 0);
            if std::mem::replace(placed, wanted) != wanted {
                bar.windows.iter_mut().for_each(Window::withdraw);
                bar.windows
                    .iter_mut()
                    .zip(wanted.into_iter().cycle())
                    .for_each(|(it, at)| it.show(at));
            }
        }
    }

    /// The region that has an address or a port, and the offset in it.
    pub fn find(&self, address: u64, is_port: bool) -> Option<(u32, u64)> {
        let mut bars = self.bars.iter().filter(|bar| bar.is_ports() == is_port && bar.address != 0);
        bars.find_map(|bar| {
            Some((bar.region, address.checked_sub(bar.address).filter(|&it| it < bar.size)?))
        })
    }
}
