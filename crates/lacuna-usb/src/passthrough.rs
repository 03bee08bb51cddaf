//! Joins the guest's controller to the devices, on one thread.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use lacuna_base::wait::{PollFlags, Sources};
use lacuna_devices::xhci::{UsbRequest, Xhci};
use lacuna_protocol::hardware::UsbDevice;

use crate::UsbLoss;
use crate::descriptors::Descriptors;
use crate::device::{EndedTransfers, FoundDevice, PassedDevice};
use crate::keyboard::Hotkey;
use crate::library::Libusb;
use crate::pipes::Pipes;
use crate::sealing::{UsbClaim, UsbReportKey};

pub enum UsbEvent {
    Pressed(Hotkey),
    Lost { name: String, is_input: bool, has_keys: bool, loss: UsbLoss },
}

/// Dropping it gives each device back to the host.
pub struct UsbPassthrough {
    /// By port.
    devices: BTreeMap<u8, PassedDevice>,
    controller: Arc<Xhci>,
    library: Libusb,
    sealing: Option<Rc<UsbReportKey>>,
    ended: EndedTransfers,
}

impl UsbPassthrough {
    pub fn new(controller: Arc<Xhci>, library: Libusb, sealing: Option<UsbReportKey>) -> Self {
        let sealing = sealing.map(Rc::new);
        Self { devices: BTreeMap::new(), controller, library, sealing, ended: Vec::new() }
    }

    pub fn plug(&mut self, config: UsbDevice) -> Result<()> {
        let UsbDevice { name, file, claim, speed, configuration, is_input, is_untouched } = config;
        let claim = claim.map(|claim| {
            let sealing = self.sealing.clone().context("its claim needs the kernel modules")?;
            anyhow::Ok(UsbClaim { sealing, file: claim.into_file()?.into() })
        });
        let claim = claim.transpose()?;
        let file = file.into_file()?;
        let descriptors = Descriptors::read(&file)?;
        let handle = self.library.open(file)?;
        let device = PassedDevice::take(
            FoundDevice { name, is_input, configuration, is_untouched },
            descriptors,
            Pipes::new(handle, claim),
        )?;
        let port =
            self.controller.plug(speed).context("the guest has no free port of its speed")?;
        self.devices.insert(port, device);
        Ok(())
    }

    pub fn return_input(&mut self) {
        let returned: Vec<_> =
            self.devices.extract_if(.., |_, device| device.origin.is_input).collect();
        returned.iter().for_each(|(port, _)| self.controller.unplug(*port));
    }

    /// Sleeps until something happens, or the controller's doorbell is rung, and does what is due.
    pub fn turn(&mut self) -> Vec<UsbEvent> {
        let mut losses: BTreeMap<_, _> =
            self.wait().into_iter().map(|port| (port, UsbLoss::Unplugged)).collect();
        let mut events = Vec::new();
        self.library.reap();
        self.service(&mut losses, &mut events);
        for request in self.controller.take_requests(self.ended.drain(..)) {
            let port = request.port();
            let Some(device) = self.devices.get_mut(&port) else { continue };
            let outcome = match request {
                UsbRequest::Submit(transfer) => device.submit(transfer, &mut self.ended),
                UsbRequest::Cancel(pipe) => {
                    device.cancel(pipe.endpoint);
                    continue;
                }
                UsbRequest::Reset(_) => device.reset(),
            };
            losses.extend(outcome.err().map(|loss| (port, loss)));
        }
        self.service(&mut losses, &mut events);
        for (port, loss) in losses {
            self.controller.unplug(port);
            let device = self.devices.remove(&port);
            events.extend(device.map(|it| UsbEvent::Lost {
                name: it.origin.name.clone(),
                is_input: it.origin.is_input,
                has_keys: it.has_keys(),
                loss,
            }));
        }
        events
    }

    fn service(&mut self, losses: &mut BTreeMap<u8, UsbLoss>, events: &mut Vec<UsbEvent>) {
        for (&port, device) in &mut self.devices {
            match device.service(&mut self.ended) {
                Ok(hotkey) => events.extend(hotkey.map(UsbEvent::Pressed)),
                Err(loss) => _ = losses.entry(port).or_insert(loss),
            }
        }
    }

    /// Returns the ports whose devices are gone.
    fn wait(&self) -> Vec<u8> {
        // A source has its device's port for a name only if its hang-up means that the device is gone.
        let mut sources = Sources::new().readable_fd(None, self.controller.doorbell());
        for (&port, device) in &self.devices {
            let (file, claim) = device.sources();
            sources = sources.readable_fd(None, claim);
            sources.extend([(Some(port), file, PollFlags::OUT)]);
        }
        let at_once = self.ended.first().map(|_| Instant::now());
        let due = self.devices.values().filter_map(PassedDevice::due).chain(at_once).min();
        let ready = sources.wait(due).map(|ready| ready.0).unwrap_or_default();
        let hung_up = ready
            .into_iter()
            .filter(|(_, events)| events.intersects(PollFlags::HUP | PollFlags::ERR));
        hung_up.filter_map(|(port, _)| port).collect()
    }
}
