//! A function's interrupts, delivered by INTx, MSI or MSI-X, as its guest has chosen.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::GuestPciAddress;
use super::config::{ConfigSpace, InterruptMode};
use super::msix::MsixTable;
use crate::layout::{pci_line, pic_line};
use crate::wiring::Interrupts;

/// A device's end of its interrupts. It does nothing until the device is plugged in.
///
/// The bus never calls a device while it holds the lock behind this, so the device may use it under its own lock.
#[derive(Clone, Default)]
pub struct Irq(pub(super) Arc<OnceLock<Arc<Mutex<FunctionRegisters>>>>);

impl Irq {
    /// Sends the vector as a message, and returns `true`, if the guest has enabled MSI or MSI-X. Otherwise it asserts
    /// the pin, which stays so until [`Irq::set_pin`] lowers it.
    pub fn raise(&self, vector: u16) -> bool {
        self.0.get().is_some_and(|registers| registers.lock().raise(vector))
    }

    /// Sets the level of INTx. The guest does not see it while it uses messages.
    pub fn set_pin(&self, is_asserted: bool) {
        self.0.get().inspect(|registers| registers.lock().set_pin(is_asserted));
    }
}

/// What the bus keeps for a function, and shares with its [`Irq`].
pub(super) struct FunctionRegisters {
    pub config: ConfigSpace,
    pub msix: MsixTable,
    wants_pin: bool,
    address: GuestPciAddress,
    lines: Arc<SharedLines>,
}

impl FunctionRegisters {
    pub fn new(config: ConfigSpace, address: GuestPciAddress, lines: Arc<SharedLines>) -> Self {
        let msix = MsixTable::new(config.msix.map_or(0, |msix| msix.vectors));
        Self { config, msix, wants_pin: false, address, lines }
    }

    pub fn reset(&mut self, config: ConfigSpace) {
        *self = Self::new(config, self.address, self.lines.clone());
        self.update();
    }

    fn raise(&mut self, vector: u16) -> bool {
        let mode = self.config.interrupt_mode();
        match (mode, self.config.msi_message(vector)) {
            (InterruptMode::Msix, _) => self.msix.mark_pending(vector),
            (InterruptMode::Msi, Some((address, data))) => {
                self.lines.interrupts.send_msi(address, data)
            }
            _ => self.wants_pin = true,
        }
        self.update();
        mode != InterruptMode::Intx
    }

    pub fn set_pin(&mut self, is_asserted: bool) {
        self.wants_pin = is_asserted;
        self.update();
    }

    /// Makes the pin and the pending messages follow the registers.
    pub fn update(&mut self) {
        if self.config.may_send_msix() {
            self.msix.deliver(&*self.lines.interrupts);
        }
        let wants_intx = self.wants_pin && self.config.interrupt_mode() == InterruptMode::Intx;
        self.lines.set(self.address, self.config.request_intx(wants_intx));
    }
}

/// The level-triggered lines that functions share. A line is asserted while any of its functions asserts its pin.
pub struct SharedLines {
    /// By the functions' addresses.
    pins: Mutex<[bool; 256]>,
    interrupts: Arc<dyn Interrupts>,
}

impl SharedLines {
    pub fn new(interrupts: Arc<dyn Interrupts>) -> Self {
        Self { pins: Mutex::new([false; 256]), interrupts }
    }

    fn set(&self, address: GuestPciAddress, is_asserted: bool) {
        let mut pins = self.pins.lock();
        if std::mem::replace(&mut pins[usize::from(address.0)], is_asserted) != is_asserted {
            for line_of in [pci_line, pic_line] {
                let line = line_of(address.slot());
                let asserts = |other| {
                    pins[usize::from(other)] && line_of(GuestPciAddress(other).slot()) == line
                };
                self.interrupts.set_line(line, (0..=u8::MAX).any(asserts));
            }
        }
    }
}
