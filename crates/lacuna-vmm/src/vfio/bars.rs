//! A device's BARs at the guest's addresses. The guest reaches their pages directly, but for those
//! that are trapped.
#![expect(unsafe_code, reason = "maps a device's registers, and gives them to KVM")]

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use lacuna_devices::AddressSpace;
use lacuna_devices::pci::{self, ConfigSpace};
use lacuna_erase::{PAGE, to_usize};

use super::device::OpenedDevice;
use crate::vm::Vm;

pub const REGISTERS: Range<usize> = 0x10..0x28;
const IS_PORTS: u8 = 1;
const CAN_MAP: u32 = 4;

struct Bar {
    index: usize,
    register: pci::Bar,
    /// Where the guest has put it, while the guest has it enabled.
    address: Option<u64>,
    /// Where its windows are shown.
    placed: Option<u64>,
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

pub struct Bars(Vec<Bar>);

impl Window {
    /// `None` leaves those pages to be trapped.
    fn map(device: &OpenedDevice, region: u32, pages: Range<u64>, vm: &Arc<Vm>) -> Option<Self> {
        let len = pages.end.checked_sub(pages.start)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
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

impl Bars {
    /// `trapped` is a region and a range of its bytes that the guest must not reach directly.
    pub fn new(device: &OpenedDevice, trapped: Option<(u32, Range<u64>)>, vm: &Arc<Vm>) -> Self {
        let page = PAGE as u64;
        let bar = |region: u32| {
            let size =
                Some(device.get_region_size(region)).filter(|size| size.is_power_of_two())?;
            let index = region as usize;
            let [low_byte] = device.config(REGISTERS.start + 4 * index);
            let flags = low_byte & if low_byte & IS_PORTS != 0 { IS_PORTS } else { 0xf };
            let fits = |it: &pci::Bar| index + it.width() / 4 <= ConfigSpace::BARS;
            let register = Some(pci::Bar { size, flags }).filter(fits)?;
            let hole =
                trapped.clone().filter(|it| it.0 == region).map_or(size..size, |(_, bytes)| {
                    size.min(bytes.start / page * page)..bytes.end.next_multiple_of(page)
                });
            let can_map = size >= page && device.get_region_flags(region) & CAN_MAP != 0;
            let pieces =
                [0..hole.start, hole.end..size].into_iter().filter(|it| can_map && !it.is_empty());
            let windows =
                pieces.filter_map(|pages| Window::map(device, region, pages, vm)).collect();
            Some(Bar { index, register, address: None, placed: None, windows })
        };
        Self((0..6).filter_map(bar).collect())
    }

    pub fn describe(&self, config: &mut ConfigSpace) {
        self.0.iter().for_each(|bar| config.add_bar(bar.index, bar.register));
    }

    /// [`Bars::place`] follows.
    pub fn follow(&mut self, config: &ConfigSpace) {
        self.0
            .iter_mut()
            .for_each(|bar| bar.address = config.bar_range(bar.index).map(|it| it.start));
    }

    pub fn space_of(&self, index: usize) -> Option<AddressSpace> {
        self.0.iter().find(|bar| bar.index == index).map(|bar| bar.register.space())
    }

    /// Moves the windows with their BARs. While a device does not answer, an access would fault.
    pub fn place(&mut self, is_answering: bool) {
        for bar in &mut self.0 {
            let wanted = bar.address.filter(|_| is_answering);
            if std::mem::replace(&mut bar.placed, wanted) != wanted {
                bar.windows.iter_mut().for_each(Window::withdraw);
                wanted.inspect(|&address| bar.windows.iter_mut().for_each(|it| it.show(address)));
            }
        }
    }
}
