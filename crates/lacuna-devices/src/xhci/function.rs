//! The controller in its PCI slot, shared between the vCPUs and the worker.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use lacuna_base::Notifier;
use lacuna_protocol::hardware::Speed;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::controller::{Controller, Settings};
use super::ports::{PORTS, Port};
use super::registers::FRAME_INDEX;
use super::{TransferStatus, UsbRequest, UsbTransfer};
use crate::layout::{BAR_SIZE, USB_SLOT, first_bar_address, pci_line};
use crate::pci::{Card, ConfigSpace, Identity, Msix, SharedLines};
use crate::read_registers;
use crate::wiring::{Interrupts, Wiring};

const MSIX_TABLE: u32 = 0x3000;
const MSIX_PENDING: u32 = 0x4000;

pub struct Xhci {
    inner: Mutex<Inner>,
    doorbell: Notifier,
    started: Instant,
}

struct Inner {
    controller: Controller,
    config: ConfigSpace,
    msix_control: usize,
    msix: Msix,
    is_paused: bool,
    interrupts: Arc<dyn Interrupts>,
    lines: Arc<SharedLines>,
}

/// A real device cannot be saved, so after a restore the guest sees each unplugged.
#[derive(Serialize, Deserialize)]
pub(crate) struct XhciState {
    config: Vec<u8>,
    msix: Msix,
    settings: Settings,
    ports: Vec<Port>,
}

/// With the offset of MSI-X's control byte.
fn power_on_config() -> (ConfigSpace, usize) {
    const USB_3_0: u8 = 0x30;
    // QEMU's, which guests know to need no quirks.
    let mut config =
        ConfigSpace::new(&Identity { vendor: 0x1b36, device: 0x000d, class: 0x0c_03_30 });
    config.add_bar(first_bar_address(USB_SLOT), BAR_SIZE);
    config.add_interrupt_pin(pci_line(USB_SLOT));
    config.set(0x60, &[USB_3_0]);
    let control = Msix::describe(&mut config, 1, MSIX_TABLE, MSIX_PENDING);
    (config, control)
}

impl Inner {
    /// Does what a change has made due, but for transfers.
    fn settle(&mut self) {
        let controller = &mut self.controller;
        if controller.is_running() && !self.is_paused {
            controller.settings.events.flush(&controller.memory);
            controller.settings.is_broken |= controller.serve_commands().is_err();
            controller.announce_ports();
            controller.settings.has_interrupted |= controller.settings.events.notice_unread();
        }
        let [control] = self.config.get(self.msix_control);
        self.msix.set_control(control, &*self.interrupts);
        if self.msix.is_enabled() && controller.wants_interrupt() {
            controller.settings.events.is_pending = false;
            self.msix.signal(0, &*self.interrupts);
        }
        self.lines.set(USB_SLOT, self.config.request_interrupt(controller.wants_interrupt()));
    }
}

impl Xhci {
    pub(crate) fn new(wiring: &Wiring, lines: &Arc<SharedLines>) -> io::Result<Self> {
        let (config, msix_control) = power_on_config();
        let inner = Inner {
            controller: Controller::new(wiring.memory.clone()),
            config,
            msix_control,
            msix: Msix::new(1),
            is_paused: false,
            interrupts: wiring.interrupts.clone(),
            lines: lines.clone(),
        };
        let doorbell = Notifier::new()?;
        Ok(Self { inner: Mutex::new(inner), doorbell, started: Instant::now() })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Inner) -> T) -> T {
        let mut inner = self.inner.lock();
        let result = change(&mut inner);
        inner.settle();
        if !inner.controller.requests.is_empty() {
            self.ring();
        }
        result
    }

    /// Readable when [`Xhci::take_requests`] is due.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    pub fn ring(&self) {
        self.doorbell.notify();
    }

    /// Returns the port, unless all of that speed are taken.
    pub fn plug(&self, speed: Speed) -> Option<u8> {
        self.change(|inner| inner.controller.plug(speed))
    }

    pub fn unplug(&self, port: u8) {
        self.change(|inner| inner.controller.unplug(port));
        self.ring();
    }

    /// Gives the guest the transfers that have ended, and returns what it wants next, in order.
    pub fn take_requests(
        &self,
        ended: impl IntoIterator<Item = (UsbTransfer, TransferStatus)>,
    ) -> Vec<UsbRequest> {
        self.doorbell.clear();
        self.change(|Inner { controller, is_paused, .. }| {
            ended.into_iter().for_each(|(transfer, status)| controller.take_back(transfer, status));
            if controller.is_running() && !*is_paused {
                match controller.serve_endpoints() {
                    Ok(true) => self.ring(),
                    Ok(false) => {}
                    Err(_) => controller.settings.is_broken = true,
                }
            }
            std::mem::take(&mut controller.requests)
        })
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.change(|inner| inner.is_paused = is_paused);
        self.ring();
    }

    pub(crate) fn save(&self) -> XhciState {
        let Inner { controller, config, msix, .. } = &*self.inner.lock();
        let (settings, ports) = (controller.settings.without_work(), controller.ports.clone());
        XhciState { config: config.save(), msix: msix.clone(), settings, ports }
    }

    pub(crate) fn restore(&self, state: XhciState) {
        self.change(|Inner { controller, config, msix, .. }| {
            config.write(0, &state.config);
            (*msix, controller.settings) = (state.msix, state.settings);
            let present = std::mem::replace(&mut controller.ports, state.ports);
            for (number, now) in (1..=PORTS).zip(present) {
                if now.device.is_some()
                    || controller.port(number).is_some_and(|it| it.device.is_some())
                {
                    controller.unplug(number);
                    controller.port(number).into_iter().for_each(|port| port.connect(now.device));
                }
            }
        });
    }
}

impl Card for Xhci {
    fn read_config(&self, offset: usize, data: &mut [u8]) {
        self.inner.lock().config.read(offset, data);
    }

    fn write_config(&self, offset: usize, data: &[u8]) {
        self.change(|inner| inner.config.write(offset, data));
    }

    fn read_memory(&self, address: u64, data: &mut [u8]) -> bool {
        let mut inner = self.inner.lock();
        match inner.config.offset_in_bar(address) {
            None => return false,
            Some(FRAME_INDEX) => {
                let index = (self.started.elapsed().as_micros() / 125) & 0x3fff;
                read_registers(&index.to_le_bytes(), 0, data);
            }
            Some(offset @ ..MSIX_TABLE) => {
                let words = [0, 4, 8]
                    .map(|ahead| inner.controller.read(offset / 4 * 4 + ahead).to_le_bytes());
                read_registers(words.as_flattened(), offset as usize % 4, data);
            }
            Some(offset @ ..MSIX_PENDING) => {
                inner.msix.read_table((offset - MSIX_TABLE) as usize, data)
            }
            Some(offset) => inner.msix.read_pending((offset - MSIX_PENDING) as usize, data),
        }
        true
    }

    fn write_memory(&self, address: u64, data: &[u8]) -> bool {
        let Some(offset) = self.inner.lock().config.offset_in_bar(address) else { return false };
        self.change(|inner| match offset {
            MSIX_TABLE.. => {
                inner.msix.write_table((offset - MSIX_TABLE) as usize, data, &*inner.interrupts)
            }
            _ if offset % 4 != 0 => {}
            _ => {
                for (offset, word) in (offset..).step_by(4).zip(data.as_chunks().0) {
                    if inner.controller.write(offset, u32::from_le_bytes(*word)) {
                        self.ring();
                    }
                }
            }
        });
        true
    }

    fn reset(&self) {
        self.change(|inner| {
            (inner.config, inner.msix) = (power_on_config().0, Msix::new(1));
            inner.controller.reset();
        });
    }
}
