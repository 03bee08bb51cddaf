//! The input devices that are open while the session is on the screen.

use lacuna_protocol::Descriptor;
use lacuna_protocol::direct::SeatCommand;

use super::client::SeatClient;
use crate::host::device_node::DeviceNode;
use crate::host::seat::{InputDevice, LidSwitch, Seat};

#[derive(Default)]
pub struct OpenInputs {
    open: Vec<DeviceNode>,
    pub lids: Vec<LidSwitch>,
}

impl OpenInputs {
    /// Gives the client each device that it lacks. logind refuses those of other seats, and those that udev has
    /// yet to see.
    pub fn update(&mut self, seat: &dyn Seat, client: &SeatClient) {
        let present = InputDevice::all();
        let is_gone = |node: &mut DeviceNode| present.iter().all(|device| device.node != *node);
        self.open.extract_if(.., is_gone).for_each(|node| seat.close_device(&node));
        for InputDevice { node, is_lid } in present {
            if !self.open.contains(&node)
                && let Ok(file) = seat.open_device(&node)
            {
                self.open.push(node);
                match is_lid {
                    true => self.lids.push(LidSwitch(file)),
                    false => client.send(&SeatCommand::Input(Descriptor::new(file))),
                }
            }
        }
    }

    pub fn close(&mut self, seat: &dyn Seat) {
        self.lids.clear();
        self.open.drain(..).for_each(|node| seat.close_device(&node));
    }

    pub fn has_lid_closed(&mut self) -> bool {
        let mut has_closed = false;
        self.lids.retain_mut(|lid| lid.has_closed().map(|it| has_closed |= it).is_ok());
        has_closed
    }
}
