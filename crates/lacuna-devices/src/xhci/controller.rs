//! The controller's state, and the work that it does while it runs.

use std::collections::BTreeMap;

use lacuna_protocol::hardware::UsbSpeed;
use serde::{Deserialize, Serialize};

use super::endpoint::{EndpointStep, XhciEndpoint};
use super::events::Events;
use super::ports::{PORTS, PORTS_OF_A_KIND, Port};
use super::ring::{Broken, Code, Ring, Trb, kind};
use super::{TransferStatus, UsbPipe, UsbRequest, UsbTransfer};
use crate::GuestMemory;

pub const SLOTS: u8 = 32;
/// So many tasks are read before the vCPUs and the keyboard get a turn.
const TASKS_IN_A_ROW: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct DeviceSlot {
    /// The address at which the driver reads the slot's context, once the device is addressed.
    pub output_context: Option<u64>,
    /// `None` again once the device is gone.
    pub port: Option<u8>,
    /// By their index among the contexts.
    pub endpoints: BTreeMap<u8, XhciEndpoint>,
}

/// All that a reset clears.
#[derive(Default, Serialize, Deserialize)]
pub struct Settings {
    pub command: u32,
    pub has_interrupted: bool,
    pub has_port_changed: bool,
    pub is_broken: bool,
    pub notifications: u32,
    pub configuration: u32,
    pub contexts: u64,
    pub commands: Ring,
    pub is_taking_commands: bool,
    pub events: Events,
    pub slots: BTreeMap<u8, DeviceSlot>,
}

pub struct Controller {
    pub memory: GuestMemory,
    pub settings: Settings,
    pub ports: Vec<Port>,
    pub requests: Vec<UsbRequest>,
    pub is_paused: bool,
    /// Numbers the transfers, so that the end of a cancelled one is not taken for its successor's.
    tickets: u64,
}

/// The address on the bus of the endpoint whose context has this index.
fn endpoint_address(index: u8) -> u8 {
    if index == 1 { 0 } else { (index / 2) | (index % 2) << 7 }
}

impl Settings {
    pub fn without_work(&self) -> Self {
        let copy = |slot: &DeviceSlot| {
            let endpoints = slot.endpoints.iter().map(|(&index, it)| (index, it.without_work()));
            DeviceSlot { endpoints: endpoints.collect(), ..*slot }
        };
        let slots = self.slots.iter().map(|(&id, slot)| (id, copy(slot))).collect();
        Self { slots, events: self.events.clone(), ..*self }
    }
}

impl Controller {
    pub fn new(memory: GuestMemory) -> Self {
        let ports = vec![Port::default(); PORTS.into()];
        Self {
            memory,
            settings: Settings::default(),
            ports,
            requests: Vec::new(),
            is_paused: false,
            tickets: 0,
        }
    }

    pub fn is_running(&self) -> bool {
        self.settings.command & 1 != 0 && !self.settings.is_broken
    }

    pub fn port(&mut self, number: u8) -> Option<&mut Port> {
        self.ports.get_mut(usize::from(number.checked_sub(1)?))
    }

    pub fn plug(&mut self, speed: UsbSpeed) -> Option<u8> {
        let first = if speed == UsbSpeed::Super { PORTS_OF_A_KIND + 1 } else { 1 };
        let number = (first..first + PORTS_OF_A_KIND)
            .find(|&number| self.port(number).is_some_and(|port| port.device.is_none()))?;
        self.port(number)?.connect(Some(speed));
        Some(number)
    }

    pub fn unplug(&mut self, number: u8) {
        self.port(number).into_iter().for_each(|port| port.connect(None));
        // The next device on this port must get nothing that was meant for this one.
        self.requests.retain(|request| request.port() != number);
        for slot in self.settings.slots.values_mut().filter(|slot| slot.port == Some(number)) {
            slot.port = None;
            slot.endpoints.values_mut().for_each(XhciEndpoint::fail);
        }
    }

    pub fn reset(&mut self) {
        self.settings = Settings::default();
        for number in 1..=PORTS {
            self.port(number).into_iter().for_each(Port::restart);
            self.reset_device(number);
        }
    }

    pub fn reset_device(&mut self, number: u8) {
        let is_asked =
            self.requests.iter().any(|it| matches!(it, UsbRequest::Reset(port) if *port == number));
        if !is_asked && self.port(number).is_some_and(|port| port.device.is_some()) {
            self.requests.push(UsbRequest::Reset(number));
        }
        let slots = self.settings.slots.values_mut().filter(|slot| slot.port == Some(number));
        slots.flat_map(|slot| slot.endpoints.values_mut()).for_each(XhciEndpoint::fail);
    }

    /// Changes an endpoint, and cancels its transfer if `change` returns `true`.
    pub fn with_endpoint(
        &mut self,
        id: u8,
        index: u8,
        change: impl FnOnce(&mut XhciEndpoint, &GuestMemory) -> bool,
    ) {
        if let Some(slot) = self.settings.slots.get_mut(&id)
            && let Some(endpoint) = slot.endpoints.get_mut(&index)
            && change(endpoint, &self.memory)
            && let Some(port) = slot.port
        {
            self.requests
                .push(UsbRequest::Cancel(UsbPipe { port, endpoint: endpoint_address(index) }));
        }
    }

    pub fn take_back(&mut self, transfer: UsbTransfer, status: TransferStatus) {
        let UsbPipe { port, endpoint } = transfer.pipe;
        let slot = self.settings.slots.values_mut().find(|slot| slot.port == Some(port));
        let mut endpoints = slot.into_iter().flat_map(|slot| &mut slot.endpoints);
        if let Some((_, found)) = endpoints.find(|(index, _)| endpoint_address(**index) == endpoint)
        {
            found.take_back(transfer, status);
        }
    }

    /// Tells the driver of the ports' changes, as far as the ring has room.
    pub fn announce_ports(&mut self) {
        let is_running = self.is_running();
        let Settings { events, has_port_changed, .. } = &mut self.settings;
        for (number, port) in (1_u64..).zip(&mut self.ports) {
            if is_running && events.has_room() && std::mem::take(&mut port.is_event_due) {
                *has_port_changed = true;
                events.post(
                    Trb::event(kind::PORT_EVENT, number << 24, Code::Success, 0),
                    &self.memory,
                );
            }
        }
    }

    /// Moves each endpoint on. Returns whether one has more to do at once.
    pub fn serve_endpoints(&mut self) -> Result<bool, Broken> {
        let mut allowance = TASKS_IN_A_ROW;
        let Settings { slots, events, .. } = &mut self.settings;
        for (&id, slot) in slots {
            for (&index, endpoint) in &mut slot.endpoints {
                loop {
                    if !events.has_room() {
                        return Ok(false);
                    }
                    allowance -= usize::from(endpoint.reads_ring_next());
                    if allowance == 0 {
                        return Ok(true);
                    }
                    self.tickets += 1;
                    let pipe = (slot.port, endpoint_address(index));
                    match endpoint.step(pipe, self.tickets, &self.memory)? {
                        EndpointStep::Idle => break,
                        EndpointStep::Submit(transfer) => {
                            self.requests.push(UsbRequest::Submit(transfer))
                        }
                        EndpointStep::Ended(ended) => ended.into_iter().for_each(|event| {
                            events.post(from_endpoint(event, id, index), &self.memory)
                        }),
                    }
                }
            }
        }
        Ok(false)
    }
}

pub fn from_endpoint(event: Trb, slot: u8, index: u8) -> Trb {
    Trb { control: event.control | u32::from(slot) << 24 | u32::from(index) << 16, ..event }
}
