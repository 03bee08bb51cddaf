//! The controller as a PCI function, shared between the vCPUs and the thread that has the real devices.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_base::{Notifier, trace};
use lacuna_protocol::hardware::UsbSpeed;
use lacuna_sandbox::Policy;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::controller::{Controller, Settings};
use super::emulated::EmulatedDevices;
use super::ports::{PORTS, Port};
use super::registers::FRAME_INDEX;
use super::{TransferStatus, UsbRequest, UsbTransfer};
use crate::device::{BusDevice, Region, Worker, WriteEffect};
use crate::layout::BAR_SIZE;
use crate::pci::{Bar, ConfigSpace, Irq, PciFunction, PciIdentity};
use crate::state::{DeviceModel, EncodedState};
use crate::usb::UsbDevice;
use crate::{GuestMemory, read_registers};

/// The controller's own registers end here.
const MSIX_TABLE: u32 = 0x3000;
const MSIX_PENDING: u32 = 0x4000;

/// The worker's body, which has the real devices. It returns once [`Xhci::is_stopped`].
pub type UsbBackend = Box<dyn FnOnce(Arc<Xhci>) + Send>;

pub struct Xhci {
    controller: Mutex<Controller>,
    irq: Irq,
    doorbell: Notifier,
    started: Instant,
    backend: Mutex<Option<UsbBackend>>,
    /// Whoever needs both takes this lock before the controller's.
    emulated: Mutex<EmulatedDevices>,
    is_stopped: AtomicBool,
}

/// A real device cannot be saved, so after a restore the guest sees each unplugged.
#[derive(Serialize, Deserialize)]
struct XhciState {
    settings: Settings,
    ports: Vec<Port>,
}

impl Xhci {
    pub fn new(memory: GuestMemory) -> io::Result<Self> {
        let controller = Mutex::new(Controller::new(memory));
        Ok(Self {
            controller,
            irq: Irq::default(),
            doorbell: Notifier::new()?,
            started: Instant::now(),
            backend: Mutex::default(),
            emulated: Mutex::default(),
            is_stopped: AtomicBool::new(false),
        })
    }

    pub fn with_backend(self, backend: UsbBackend) -> Self {
        Self { backend: Mutex::new(Some(backend)), ..self }
    }

    /// The system calls that its worker makes for emulated devices.
    pub fn policy() -> Policy {
        Policy::default().calls(&[
            libc::SYS_ppoll,
            libc::SYS_read,
            libc::SYS_getrandom,
            libc::SYS_pread64,
            libc::SYS_pwrite64,
        ])
    }

    /// For a controller that has no back end. The device gets the next port.
    pub fn attach(&self, device: Box<dyn UsbDevice>) {
        self.emulated.lock().devices.extend(self.plug(UsbSpeed::High).map(|port| (port, device)));
    }

    /// Returns when it is next due.
    fn serve_emulated(&self) -> Option<Instant> {
        let (mut emulated, mut ended) = (self.emulated.lock(), Vec::new());
        while !emulated.devices.is_empty() && !self.is_stopped() {
            ended = emulated.serve(self.take_requests(ended));
            if ended.is_empty() {
                break;
            }
        }
        emulated.due()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.controller.lock().is_running()
    }

    /// The doorbell rings when this becomes true.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    /// Makes a change, and then does all that it has made due, but for transfers.
    fn change<T>(&self, change: impl FnOnce(&mut Controller) -> T) -> T {
        let controller = &mut *self.controller.lock();
        let was_broken = controller.settings.is_broken;
        let result = change(controller);
        if controller.is_running() && !controller.is_paused {
            controller.settings.events.flush(&controller.memory);
            controller.settings.is_broken |= controller.serve_commands().is_err();
            controller.announce_ports();
            controller.settings.has_interrupted |= controller.settings.events.notice_unread();
        }
        if controller.settings.is_broken && !was_broken {
            trace!("usb: stops until it is reset, because a ring loops or leaves RAM");
        }
        // A message needs no acknowledgement.
        if controller.wants_interrupt() && self.irq.raise(0) {
            controller.settings.events.is_pending = false;
        }
        self.irq.set_pin(controller.wants_interrupt());
        if !controller.requests.is_empty() {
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
    pub fn plug(&self, speed: UsbSpeed) -> Option<u8> {
        self.change(|controller| controller.plug(speed))
    }

    pub fn unplug(&self, port: u8) {
        self.change(|controller| controller.unplug(port));
        self.ring();
    }

    /// Gives the guest the transfers that have ended, and returns what it wants next, in order.
    pub fn take_requests(
        &self,
        ended: impl IntoIterator<Item = (UsbTransfer, TransferStatus)>,
    ) -> Vec<UsbRequest> {
        self.doorbell.clear();
        self.change(|controller| {
            ended.into_iter().for_each(|(transfer, status)| controller.take_back(transfer, status));
            if controller.is_running() && !controller.is_paused {
                match controller.serve_endpoints() {
                    Ok(true) => self.ring(),
                    Ok(false) => {}
                    Err(_) => controller.settings.is_broken = true,
                }
            }
            std::mem::take(&mut controller.requests)
        })
    }
}

impl BusDevice for Xhci {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "xhci", version: 1 }
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        match u32::try_from(offset) {
            Ok(FRAME_INDEX) => {
                let index = (self.started.elapsed().as_micros() / 125) & 0x3fff;
                read_registers(&index.to_le_bytes(), 0, data);
            }
            Ok(offset @ ..MSIX_TABLE) => {
                let mut controller = self.controller.lock();
                let words =
                    [0, 4, 8].map(|ahead| controller.read(offset / 4 * 4 + ahead).to_le_bytes());
                read_registers(words.as_flattened(), offset as usize % 4, data);
            }
            _ => data.fill(0),
        }
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let offset = u32::try_from(offset).ok().filter(|&it| it < MSIX_TABLE && it % 4 == 0)?;
        self.change(|controller| {
            for (offset, word) in (offset..).step_by(4).zip(data.as_chunks().0) {
                if controller.write(offset, u32::from_le_bytes(*word)) {
                    self.ring();
                }
            }
        });
        None
    }

    fn reset(&self) {
        self.change(Controller::reset);
        self.emulated.lock().reset();
    }

    fn set_paused(&self, is_paused: bool) {
        self.change(|controller| controller.is_paused = is_paused);
        self.ring();
    }

    fn save(&self) -> Result<EncodedState> {
        let Controller { settings, ports, .. } = &*self.controller.lock();
        EncodedState::new(&XhciState { settings: settings.without_work(), ports: ports.clone() })
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        let XhciState { settings, ports } = state.decode()?;
        ensure!(
            ports.len() == usize::from(PORTS) && settings.events.is_valid(),
            "its saved state is damaged"
        );
        let is_emulated = !self.emulated.lock().devices.is_empty();
        self.change(|controller| {
            controller.settings = settings;
            let present = std::mem::replace(&mut controller.ports, ports);
            for (number, now) in (1..=PORTS).zip(present).filter(|_| !is_emulated) {
                if now.device.is_some()
                    || controller.port(number).is_some_and(|it| it.device.is_some())
                {
                    controller.unplug(number);
                    controller.port(number).into_iter().for_each(|port| port.connect(now.device));
                }
            }
        });
        Ok(())
    }

    fn worker(self: Arc<Self>) -> Option<Worker> {
        let Some(backend) = self.backend.lock().take() else {
            let has_devices = !self.emulated.lock().devices.is_empty();
            let xhci = self.clone();
            let body = Box::new(move || {
                let mut due = None;
                while !xhci.is_stopped() && until_ready(xhci.doorbell(), PollFlags::IN, due).is_ok()
                {
                    due = xhci.serve_emulated();
                    lacuna_base::registers::overwrite();
                }
            });
            return has_devices.then(|| Worker {
                name: "usb-devices",
                policy: Self::policy(),
                body,
            });
        };
        Some(Worker { name: "usb", policy: Policy::default(), body: Box::new(|| backend(self)) })
    }

    fn stop_worker(&self) {
        self.is_stopped.store(true, Ordering::Release);
        self.ring();
    }

    fn serve_pending(&self) {
        self.serve_emulated();
    }
}

impl PciFunction for Xhci {
    fn config_space(&self) -> ConfigSpace {
        const SERIAL_BUS_RELEASE: usize = 0x60;
        const USB_3_0: u8 = 0x30;
        // These are QEMU's IDs, for which guests apply no quirks.
        let mut config =
            ConfigSpace::new(PciIdentity { vendor: 0x1b36, device: 0x000d, class: 0x0c_03_30 });
        config.add_bar(0, Bar::memory64(BAR_SIZE));
        config.set(SERIAL_BUS_RELEASE, &[USB_3_0]);
        config.add_msix(1, 0, MSIX_TABLE, MSIX_PENDING);
        config
    }

    fn irq(&self) -> Option<&Irq> {
        Some(&self.irq)
    }

    /// An interrupt that was waiting on the pin becomes a message once the guest enables MSI-X.
    fn config_changed(&self, _: &ConfigSpace) {
        self.change(|_| {});
    }
}
