//! Takes each of a vCPU's accesses to the device that has its address.

use std::sync::atomic::Ordering;

use lacuna_base::trace;

use super::{Bus, Entry};
use crate::device::{AddressSpace, Region, WriteEffect};
use crate::layout::PCI_CONFIG_PORT;
use crate::pci::{GuestPciAddress, PluggedFunction};

const PCI_DATA_PORT: u16 = PCI_CONFIG_PORT + 4;
const PCI_LAST_PORT: u16 = PCI_DATA_PORT + 3;
const HEADER_TYPE: usize = 0x0e;
const MULTI_FUNCTION: u8 = 0x80;

/// The device at an address, the region, and the offset in that. Fixed ranges come first, so that no BAR can be moved
/// over one.
fn target(entries: &[Entry], space: AddressSpace, address: u64) -> Option<(&Entry, Region, u64)> {
    let fixed = entries.iter().find_map(|entry| {
        let mut ranges = entry.ranges.iter().enumerate();
        ranges.find_map(|(index, it)| {
            Some((entry, Region::Fixed(index), it.offset_of(space, address)?))
        })
    });
    fixed.or_else(|| {
        entries.iter().find_map(|entry| {
            let (index, offset) = entry.pci.as_ref()?.decode(space, address)?;
            Some((entry, Region::Bar(index), offset))
        })
    })
}

fn function_at(entries: &[Entry], address: GuestPciAddress) -> Option<(&str, &PluggedFunction)> {
    let mut functions =
        entries.iter().filter_map(|entry| Some((&*entry.name, entry.pci.as_ref()?)));
    functions.find(|(_, function)| function.address == address)
}

impl Bus {
    /// One access of 1, 2 or 4 bytes. A port that no device has reads as all ones.
    pub fn read_port(&self, port: u16, data: &mut [u8]) {
        match (port, data) {
            (PCI_CONFIG_PORT, data @ [_, _, _, _]) => {
                data.copy_from_slice(&self.config_address.load(Ordering::Relaxed).to_le_bytes());
            }
            (PCI_DATA_PORT..=PCI_LAST_PORT, data) => self.read_config(port, data),
            (_, data) => self.read(AddressSpace::Ports, port.into(), data),
        }
    }

    #[must_use]
    pub fn write_port(&self, port: u16, data: &[u8]) -> Option<WriteEffect> {
        match (port, data.try_into()) {
            (PCI_CONFIG_PORT, Ok(address)) => {
                self.config_address.store(u32::from_le_bytes(address), Ordering::Relaxed);
            }
            (PCI_DATA_PORT..=PCI_LAST_PORT, _) => self.write_config(port, data),
            _ => return self.write(AddressSpace::Ports, port.into(), data),
        }
        None
    }

    /// An address that no device has reads as all ones.
    pub fn read_memory(&self, address: u64, data: &mut [u8]) {
        self.read(AddressSpace::Memory, address, data);
    }

    #[must_use]
    pub fn write_memory(&self, address: u64, data: &[u8]) -> Option<WriteEffect> {
        self.write(AddressSpace::Memory, address, data)
    }

    fn read(&self, space: AddressSpace, address: u64, data: &mut [u8]) {
        data.fill(0xff);
        let len = data.len();
        match target(&self.entries.read(), space, address) {
            Some((Entry { pci: Some(function), .. }, Region::Bar(index), offset)) => {
                function.read_bar(index, offset, data)
            }
            Some((entry, region, offset)) => entry.device.read(region, offset, data),
            None => trace!("no device answers a {len}-byte read of {} {address:#x}", space.noun()),
        }
    }

    fn write(&self, space: AddressSpace, address: u64, data: &[u8]) -> Option<WriteEffect> {
        let len = data.len();
        match target(&self.entries.read(), space, address) {
            Some((Entry { pci: Some(function), .. }, Region::Bar(index), offset)) => {
                function.write_bar(index, offset, data)
            }
            Some((entry, region, offset)) => entry.device.write(region, offset, data),
            None => {
                trace!("no device takes a {len}-byte write to {} {address:#x}", space.noun());
                None
            }
        }
    }

    /// The function and the offset in its configuration space that a data port reaches now.
    fn selected(&self, port: u16) -> Option<(GuestPciAddress, usize)> {
        const ENABLED: u8 = 0x80;
        let [register, function, bus, enable] =
            self.config_address.load(Ordering::Relaxed).to_le_bytes();
        let offset = usize::from(register & 0xfc) + usize::from(port - PCI_DATA_PORT);
        (bus == 0 && enable == ENABLED).then_some((GuestPciAddress(function), offset))
    }

    fn read_config(&self, port: u16, data: &mut [u8]) {
        data.fill(0xff);
        let Some((address, offset)) = self.selected(port) else { return };
        let entries = self.entries.read();
        let Some((_, function)) = function_at(&entries, address) else { return };
        function.read_config(offset, data);
        // A guest looks for a slot's other functions only if function 0 says that there are some.
        if let Some(header_type) = HEADER_TYPE.checked_sub(offset).and_then(|at| data.get_mut(at))
            && address.function() == 0
            && (1..8).any(|other| {
                function_at(&entries, GuestPciAddress::new(address.slot(), other)).is_some()
            })
        {
            *header_type |= MULTI_FUNCTION;
        }
    }

    fn write_config(&self, port: u16, data: &[u8]) {
        let entries = self.entries.read();
        if let Some((address, offset)) = self.selected(port)
            && let Some((name, function)) = function_at(&entries, address)
        {
            function.write_config(name, offset, data);
        }
    }
}
