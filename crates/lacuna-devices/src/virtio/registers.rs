//! What a driver sees of a virtio function: its configuration space, its BAR and its interrupts.

use std::sync::Arc;

use lacuna_erase::to_usize;
use serde::{Deserialize, Serialize};
use vmm_sys_util::eventfd::EventFd;

use super::VirtioDescription;
use super::common::{CommonState, Transition};
use crate::layout::{BAR_SIZE, first_bar_address, pci_line};
use crate::pci::{ConfigSpace, Identity, Msix, SharedLines};
use crate::read_registers;
use crate::wiring::Wiring;

/// Each structure has a page of the BAR.
const PAGE: u32 = 0x1000;
const COMMON: u32 = 0;
const ISR: u32 = PAGE;
const DEVICE_CONFIG: u32 = 2 * PAGE;
const DOORBELL: u32 = 3 * PAGE;
const MSIX_TABLE: u32 = 4 * PAGE;
const MSIX_PENDING: u32 = 5 * PAGE;

const QUEUE_INTERRUPT: u8 = 1;
const CONFIG_INTERRUPT: u8 = 2;

pub struct Registers {
    slot: u8,
    description: VirtioDescription,
    config: ConfigSpace,
    /// Offsets in the configuration space.
    msix_control: usize,
    window: usize,
    msix: Msix,
    pub common: CommonState,
    isr: u8,
    doorbell: Arc<EventFd>,
    doorbell_address: Option<u64>,
    wiring: Wiring,
    lines: Arc<SharedLines>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RegistersState {
    config: Vec<u8>,
    msix: Msix,
    common: CommonState,
    isr: u8,
}

/// Adds a vendor capability that locates one of virtio's structures, with four more bytes after it.
fn locate(config: &mut ConfigSpace, kind: u8, offset: u32, len: u32) -> usize {
    let head = [20, kind, 0, 0, 0, 0];
    let body = [head.as_slice(), &offset.to_le_bytes(), &len.to_le_bytes(), &[0; 4]];
    config.add_capability(0x09, &body.concat())
}

impl Registers {
    pub fn new(
        slot: u8,
        description: VirtioDescription,
        doorbell: Arc<EventFd>,
        wiring: &Wiring,
        lines: &Arc<SharedLines>,
    ) -> Self {
        let device = 0x1040 + description.kind;
        let mut config =
            ConfigSpace::new(&Identity { vendor: 0x1af4, device, class: description.pci_class });
        config.add_bar(first_bar_address(slot), BAR_SIZE);
        config.add_interrupt_pin(pci_line(slot));
        locate(&mut config, 1, COMMON, CommonState::SIZE);
        locate(&mut config, 2, DOORBELL, 4);
        locate(&mut config, 3, ISR, 1);
        if description.config.is_some() {
            locate(&mut config, 4, DEVICE_CONFIG, PAGE);
        }
        // A window into the BAR, which SeaBIOS needs when the BAR lies above 4 GiB.
        let window = locate(&mut config, 5, 0, 0);
        config.allow(window + 4, &[0xff]);
        config.allow(window + 8, &[0xff; 12]);
        let vectors = description.queues + 1;
        let msix_control = Msix::describe(&mut config, vectors, MSIX_TABLE, MSIX_PENDING);
        Self {
            slot,
            config,
            msix_control,
            window,
            msix: Msix::new(vectors),
            common: CommonState::new(&description),
            description,
            isr: 0,
            doorbell,
            doorbell_address: None,
            wiring: wiring.clone(),
            lines: lines.clone(),
        }
    }

    /// The offset and length in the BAR that an access at `offset` of the configuration space means.
    fn through_window(&self, offset: usize) -> Option<(u32, usize)> {
        let field = |at| u32::from_le_bytes(self.config.get(self.window + at));
        let valid = offset == self.window + 16 && field(4) == 0 && matches!(field(12), 1 | 2 | 4);
        valid.then(|| (field(8), field(12) as usize))
    }

    pub fn read_config(&mut self, offset: usize, data: &mut [u8]) {
        if let Some((target, len)) = self.through_window(offset) {
            let mut value = [0; 4];
            self.read_bar(target, &mut value[..len]);
            self.config.set(offset, &value);
        }
        self.config.read(offset, data);
    }

    pub fn write_config(&mut self, offset: usize, data: &[u8]) -> Option<Transition> {
        self.config.write(offset, data);
        self.follow_config();
        let (target, len) = self.through_window(offset)?;
        self.write_bar(target, &self.config.get::<4>(offset)[..len])
    }

    /// Moves the doorbell with the BAR, and applies the interrupt settings.
    fn follow_config(&mut self) {
        let wanted = self.config.bar_address().map(|bar| bar + u64::from(DOORBELL));
        if wanted != self.doorbell_address {
            if let Some(old) = self.doorbell_address {
                self.wiring.doorbells.detach(old, &self.doorbell);
            }
            self.doorbell_address =
                wanted.filter(|&new| self.wiring.doorbells.attach(new, &self.doorbell));
        }
        let [control] = self.config.get(self.msix_control);
        self.msix.set_control(control, &*self.wiring.interrupts);
        self.update_line();
    }

    pub fn offset_in_bar(&self, address: u64) -> Option<u32> {
        self.config.offset_in_bar(address)
    }

    pub fn read_bar(&mut self, offset: u32, data: &mut [u8]) {
        let within = to_usize((offset % PAGE).into());
        match offset - offset % PAGE {
            COMMON => self.common.read(within, data),
            ISR => {
                read_registers(&[std::mem::take(&mut self.isr)], within, data);
                self.update_line();
            }
            DEVICE_CONFIG => match &self.description.config {
                Some(config) => config.read(within, data),
                None => data.fill(0),
            },
            MSIX_TABLE => self.msix.read_table(within, data),
            MSIX_PENDING => self.msix.read_pending(within, data),
            _ => data.fill(0),
        }
    }

    pub fn write_bar(&mut self, offset: u32, data: &[u8]) -> Option<Transition> {
        let within = to_usize((offset % PAGE).into());
        match offset - offset % PAGE {
            COMMON => return self.common.write(within, data),
            DEVICE_CONFIG => self.description.config.as_ref()?.write(within, data),
            DOORBELL => drop(self.doorbell.write(1)),
            MSIX_TABLE => self.msix.write_table(within, data, &*self.wiring.interrupts),
            _ => {}
        }
        None
    }

    pub fn uses_messages(&self) -> bool {
        self.msix.is_enabled()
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
        if self.msix.is_enabled() {
            self.msix.signal(vector, &*self.wiring.interrupts);
        } else {
            self.isr |= cause;
            self.update_line();
        }
    }

    fn update_line(&mut self) {
        let asserted = self.config.request_interrupt(self.isr != 0 && !self.msix.is_enabled());
        self.lines.set(self.slot, asserted);
    }

    /// The driver's reset, which leaves the PCI registers alone.
    pub fn reset_device(&mut self) {
        self.common = CommonState::new(&self.description);
        self.isr = 0;
        self.update_line();
    }

    pub fn save(&self) -> RegistersState {
        let (msix, common) = (self.msix.clone(), self.common.clone());
        RegistersState { config: self.config.save(), msix, common, isr: self.isr }
    }

    pub fn restore(&mut self, state: RegistersState) {
        self.config.write(0, &state.config);
        (self.msix, self.common, self.isr) = (state.msix, state.common, state.isr);
        self.follow_config();
    }
}
