//! What a driver sees of a virtio function: its capabilities, the structures in its BAR, and its interrupts.

use std::mem::offset_of;
use std::sync::Arc;

use lacuna_erase::to_usize;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::common::{CommonConfig, CommonState, Transition};
use super::{ConfigRegisters, VirtioDescription};
use crate::layout::BAR_SIZE;
use crate::pci::{Bar, ConfigSpace, Irq, PciIdentity};
use crate::read_registers;

/// Each structure has a page of the BAR.
const PAGE: u32 = 0x1000;
const COMMON: u32 = 0;
const ISR: u32 = PAGE;
const DEVICE_CONFIG: u32 = 2 * PAGE;
pub const DOORBELL: u32 = 3 * PAGE;
const MSIX_TABLE: u32 = 4 * PAGE;
const MSIX_PENDING: u32 = 5 * PAGE;

const QUEUE_INTERRUPT: u8 = 1;
const CONFIG_INTERRUPT: u8 = 2;

/// `struct virtio_pci_cap`, with the word that follows it in two of its kinds.
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Capability {
    header: [u8; 2],
    size: u8,
    kind: u8,
    bar: u8,
    padding: [u8; 3],
    offset: U32,
    length: U32,
    /// The window's data, or the distance between the queues' doorbells, which is 0 because they share one.
    data: [u8; 4],
}

/// Adds a capability that locates one of virtio's structures, and returns its offset.
fn locate(config: &mut ConfigSpace, kind: u8, offset: u32, length: u32) -> usize {
    const VENDOR_SPECIFIC: u8 = 0x09;
    let capability = Capability {
        size: 20,
        kind,
        offset: offset.into(),
        length: length.into(),
        ..Capability::default()
    };
    config.add_capability(VENDOR_SPECIFIC, &capability.as_bytes()[offset_of!(Capability, size)..])
}

/// A capability through which a driver reaches the BAR. SeaBIOS needs it when the BAR lies above 4 GiB.
pub struct ConfigWindow(usize);

impl ConfigWindow {
    /// For an access at `offset` of the configuration space: its offset in the BAR, and the window's data.
    pub fn target(&self, config: &ConfigSpace, offset: usize) -> Option<(u64, Vec<u8>)> {
        let window: Capability = transmute!(config.get::<{ size_of::<Capability>() }>(self.0));
        let len = window.length.get() as usize;
        let is_data = offset == self.0 + offset_of!(Capability, data);
        (is_data && window.bar == 0 && matches!(len, 1 | 2 | 4))
            .then(|| (window.offset.get().into(), window.data[..len].into()))
    }
}

pub fn config_space(description: &VirtioDescription) -> (ConfigSpace, ConfigWindow) {
    let device = 0x1040 + description.device_id;
    let mut config =
        ConfigSpace::new(PciIdentity { vendor: 0x1af4, device, class: description.pci_class });
    config.add_bar(0, Bar::memory64(BAR_SIZE));
    locate(&mut config, 1, COMMON, CommonConfig::SIZE);
    locate(&mut config, 2, DOORBELL, 4);
    locate(&mut config, 3, ISR, 1);
    if description.config.is_some() {
        locate(&mut config, 4, DEVICE_CONFIG, PAGE);
    }
    let window = locate(&mut config, 5, 0, 0);
    config.allow(window + offset_of!(Capability, bar), &[0xff]);
    config.allow(window + offset_of!(Capability, offset), &[0xff; 12]);
    // One vector is for configuration changes, and each queue has one.
    config.add_msix(description.queues + 1, 0, MSIX_TABLE, MSIX_PENDING);
    (config, ConfigWindow(window))
}

pub struct Registers {
    pub common: CommonState,
    /// Why the pin is asserted.
    pub isr: u8,
    device_config: Option<Arc<dyn ConfigRegisters>>,
    irq: Irq,
}

/// The start of the page that an offset lies in, and the offset in that page.
fn split(offset: u64) -> (u32, usize) {
    let within = offset % u64::from(PAGE);
    (u32::try_from(offset - within).unwrap_or(u32::MAX), to_usize(within))
}

impl Registers {
    pub fn new(description: &VirtioDescription, irq: Irq) -> Self {
        Self {
            common: CommonState::new(description),
            isr: 0,
            device_config: description.config.clone(),
            irq,
        }
    }

    pub fn read(&mut self, offset: u64, data: &mut [u8]) {
        match (split(offset), &self.device_config) {
            ((COMMON, within), _) => self.common.read(within, data),
            ((ISR, within), _) => {
                read_registers(&[self.isr], within, data);
                self.set_isr(0);
            }
            ((DEVICE_CONFIG, within), Some(config)) => config.read(within, data),
            _ => data.fill(0),
        }
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) -> Option<Transition> {
        match (split(offset), &self.device_config) {
            ((COMMON, within), _) => return self.common.write(within, data),
            ((DEVICE_CONFIG, within), Some(config)) => config.write(within, data),
            ((DOORBELL, _), _) => return Some(Transition::Notify),
            _ => {}
        }
        None
    }

    pub fn announce_used(&mut self, queue: usize) {
        // A reset may have overtaken the request.
        if self.common.is_running() {
            self.interrupt(QUEUE_INTERRUPT, self.common.queue_vector(queue));
        }
    }

    pub fn announce_configuration(&mut self) {
        if self.common.is_running() {
            self.interrupt(CONFIG_INTERRUPT, self.common.config_vector);
        }
    }

    pub fn announce_failure(&mut self) {
        if self.common.is_running() {
            self.common.demand_reset();
            self.interrupt(CONFIG_INTERRUPT, self.common.config_vector);
        }
    }

    fn interrupt(&mut self, cause: u8, vector: u16) {
        if !self.irq.raise(vector) {
            self.isr |= cause;
        }
    }

    pub fn set_isr(&mut self, isr: u8) {
        self.isr = isr;
        self.irq.set_pin(isr != 0);
    }
}
