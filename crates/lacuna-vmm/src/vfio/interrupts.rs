//! A device's MSI-X, MSI and INTx. The guest sees registers that are emulated here, and each interrupt
//! goes from VFIO to KVM through an event, with no thread between.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use lacuna_devices::pci::MsixTable;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::device::OpenedDevice;
use crate::routes::Route;
use crate::vm::Vm;

const MSI_ID: u8 = 0x05;
const MSIX_ID: u8 = 0x11;
const ENTRY: u64 = 16;
/// A guest sees at most so many vectors, which is twice its most processors.
const MAX_VECTORS: u16 = 128;

/// The kinds of interrupt, as VFIO numbers them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Pin = 0,
    Msi = 1,
    Msix = 2,
}

struct Msix {
    capability: usize,
    /// The upper byte of the control register, without the size.
    control: u8,
    region: u32,
    offset: u64,
    vectors: u16,
    table: MsixTable,
}

/// The guest sees one vector and no mask, whatever the device has.
struct Msi {
    capability: usize,
    is_wide: bool,
    /// The capability's bytes, from the control register on.
    registers: [u8; 12],
}

impl Msi {
    /// The index of the message's data, which is the last of the registers.
    fn data(&self) -> usize {
        if self.is_wide { 10 } else { 6 }
    }

    fn index(&self, offset: usize) -> Option<usize> {
        offset.checked_sub(self.capability + 2).filter(|&index| index < self.data() + 2)
    }
}

pub struct VfioInterrupts {
    vm: Arc<Vm>,
    line: u8,
    msix: Option<Msix>,
    msi: Option<Msi>,
    /// The pin's event, and the one by which KVM has VFIO unmask the pin.
    pin: Option<[EventFd; 2]>,
    vectors: Vec<Route>,
    mode: Option<Mode>,
}

const MSI_WIDE: u8 = 0x80;

fn event() -> Result<EventFd> {
    Ok(EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK)?)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| bytes.get(at + index).copied().unwrap_or(0)))
}

impl VfioInterrupts {
    pub fn new(device: &OpenedDevice, line: u8, vm: &Arc<Vm>) -> Result<Self> {
        let count = |mode: Mode| device.get_irq_info(mode as u32).map_or(0, |it| it.count);
        let vectors = u16::try_from(count(Mode::Msix)).unwrap_or(u16::MAX).min(MAX_VECTORS);
        let msix = device.capability(MSIX_ID).filter(|_| vectors > 0).map(|capability| {
            let place = u32::from_le_bytes(device.config(capability + 4));
            let table = MsixTable::new(vectors);
            Msix {
                capability,
                control: 0,
                region: place & 7,
                offset: (place & !7).into(),
                vectors,
                table,
            }
        });
        let msi = device.capability(MSI_ID).map(|capability| {
            let is_wide = device.config::<1>(capability + 2)[0] & MSI_WIDE != 0;
            Msi { capability, is_wide, registers: [0; 12] }
        });
        let pin = if count(Mode::Pin) > 0 { Some([event()?, event()?]) } else { None };
        let vectors = (0..msix.as_ref().map_or(1, |msix| msix.vectors))
            .map(|_| Route::new(vm, event()?))
            .collect::<Result<_>>()?;
        let mut interrupts = Self { vm: vm.clone(), line, msix, msi, pin, vectors, mode: None };
        interrupts.apply(device);
        Ok(interrupts)
    }

    /// The region and the bytes of the device's own MSI-X table, which the guest must not reach.
    pub fn table(&self, device: &OpenedDevice) -> Option<(u32, Range<u64>)> {
        let msix = self.msix.as_ref()?;
        let count = device.get_irq_info(Mode::Msix as u32)?.count;
        Some((msix.region, msix.offset..msix.offset + u64::from(count) * ENTRY))
    }

    /// One byte of the configuration space, if it is emulated here.
    pub fn read_config(&self, offset: usize) -> Option<u8> {
        let in_msix =
            self.msix.as_ref().and_then(|msix| match offset.checked_sub(msix.capability)? {
                2 => Some((msix.vectors - 1).to_le_bytes()[0]),
                3 => Some(msix.control),
                _ => None,
            });
        in_msix.or_else(|| {
            let msi = self.msi.as_ref()?;
            let index = msi.index(offset)?;
            Some(msi.registers[index] | if index == 0 && msi.is_wide { MSI_WIDE } else { 0 })
        })
    }

    /// [`VfioInterrupts::apply`] follows.
    pub fn write_config(&mut self, offset: usize, byte: u8) {
        if let Some(msix) = self.msix.as_mut().filter(|msix| offset == msix.capability + 3) {
            msix.control = byte & 0xc0;
        } else if let Some(msi) = &mut self.msi {
            match msi.index(offset) {
                Some(0) => msi.registers[0] = byte & 1,
                Some(index @ 2..) => msi.registers[index] = byte,
                _ => {}
            }
        }
    }

    /// The rest of the emulated MSI-X table, if this offset of a region lies in it.
    pub fn table_at(&mut self, region: u32, offset: u64) -> Option<&mut [u8]> {
        let msix = self.msix.as_mut().filter(|msix| msix.region == region)?;
        let index = usize::try_from(offset.checked_sub(msix.offset)?).ok()?;
        msix.table.bytes_mut().get_mut(index..).filter(|rest| !rest.is_empty())
    }

    pub fn reset(&mut self, device: &OpenedDevice) {
        if let Some(msix) = &mut self.msix {
            msix.control = 0;
            msix.table = MsixTable::new(msix.vectors);
        }
        self.msi.iter_mut().for_each(|msi| msi.registers = [0; 12]);
        self.apply(device);
    }

    /// Makes the device and KVM follow the registers.
    pub fn apply(&mut self, device: &OpenedDevice) {
        const ALL_MASKED: u8 = 0x40;
        let msix = self.msix.as_ref().filter(|msix| msix.control & 0x80 != 0);
        let msi = self.msi.as_ref().filter(|msi| msi.registers[0] != 0);
        let mode = msix.map(|_| Mode::Msix).or(msi.map(|_| Mode::Msi));
        // A masked vector's event keeps its count, so it is delivered once the vector is unmasked.
        for (index, vector) in self.vectors.iter_mut().enumerate() {
            vector.set(match (msix, msi) {
                (Some(msix), _) => {
                    let message =
                        msix.table.message(index).filter(|_| msix.control & ALL_MASKED == 0);
                    message.map(|(address, data)| ((address & 0xffff_ffff) as u32, data))
                }
                (_, Some(msi)) if index == 0 => {
                    Some((word(&msi.registers, 2), word(&msi.registers, msi.data())))
                }
                _ => None,
            });
        }
        let mode = mode.or(self.pin.as_ref().map(|_| Mode::Pin));
        if mode != self.mode {
            self.disable(device);
            self.enable(mode, device);
        }
    }

    pub fn disable(&mut self, device: &OpenedDevice) {
        let Some(mode) = self.mode.take() else { return };
        let _ = device.disable_irq(mode as u32);
        if let (Mode::Pin, Some([raised, _])) = (mode, &self.pin) {
            let _ = self.vm.fd.unregister_irqfd(raised, self.line.into());
        }
    }

    /// A host that is short of vectors gives the first ones, which are those that drivers use.
    fn enable(&mut self, mode: Option<Mode>, device: &OpenedDevice) {
        self.mode = mode;
        let events = self.vectors.iter().map(Route::event);
        let _ = match (mode, &self.pin) {
            (Some(Mode::Msix), _) => {
                let mut counts = std::iter::successors(Some(events.len()), |count| {
                    (*count > 1).then_some(count / 2)
                });
                let _enabled = counts
                    .any(|count| device.enable_msix(events.clone().take(count).collect()).is_ok());
                return;
            }
            (Some(Mode::Msi), _) => device.enable_msi(events.take(1).collect()),
            (_, Some([raised, served])) => {
                let _ = self.vm.fd.register_irqfd_with_resample(raised, served, self.line.into());
                let enabled = device.enable_irq(Mode::Pin as u32, vec![raised]);
                enabled.and_then(|()| device.set_irq_resample_fd(Mode::Pin as u32, vec![served]))
            }
            _ => Ok(()),
        };
    }
}
