//! The root hub's ports. The first half are USB 2, and the rest USB 3.

use lacuna_protocol::hardware::UsbSpeed;
use serde::{Deserialize, Serialize};

/// There are so many of USB 2 and of USB 3. Linux takes no more on a USB 3 hub.
pub const PORTS_OF_A_KIND: u8 = 15;
pub const PORTS: u8 = 2 * PORTS_OF_A_KIND;

const CONNECTED: u32 = 1 << 0;
const ENABLED: u32 = 1 << 1;
const RESET: u32 = 1 << 4;
const POWERED: u32 = 1 << 9;
const WRITES_LINK: u32 = 1 << 16;
const CONNECT_CHANGED: u32 = 1 << 17;
const WARM_RESET_ENDED: u32 = 1 << 19;
const RESET_ENDED: u32 = 1 << 21;
const LINK_CHANGED: u32 = 1 << 22;
const WAKE_BITS: u32 = 7 << 25;
const WARM_RESET: u32 = 1 << 31;

const ACTIVE: u32 = 0;
const SUSPENDED: u32 = 3;
const DETECTING: u32 = 5;
const POLLING: u32 = 7;
const RESUMING: u32 = 15;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Port {
    pub device: Option<UsbSpeed>,
    /// The state of its link, while it is enabled.
    link: Option<u32>,
    changes: u32,
    wake: u32,
    /// Whether the driver has yet to get an event for the changes.
    pub is_event_due: bool,
}

impl Port {
    pub fn connect(&mut self, device: Option<UsbSpeed>) {
        self.device = device;
        // USB 3 trains its link by itself, and USB 2 waits for a reset.
        self.link = (device == Some(UsbSpeed::Super)).then_some(ACTIVE);
        self.change(CONNECT_CHANGED);
    }

    /// As at power-on, with the same device.
    pub fn restart(&mut self) {
        let device = std::mem::take(self).device;
        if device.is_some() {
            self.connect(device);
        }
    }

    fn change(&mut self, bits: u32) {
        self.is_event_due |= self.changes & bits != bits;
        self.changes |= bits;
    }

    pub fn read(&self) -> u32 {
        let speed = |speed| match speed {
            UsbSpeed::Full => 1,
            UsbSpeed::Low => 2,
            UsbSpeed::High => 3,
            UsbSpeed::Super => 4,
        };
        let state = match (self.device, self.link) {
            (None, _) => DETECTING << 5,
            (Some(device), None) => CONNECTED | POLLING << 5 | speed(device) << 10,
            (Some(device), Some(link)) => CONNECTED | ENABLED | link << 5 | speed(device) << 10,
        };
        state | POWERED | self.changes | self.wake
    }

    /// Returns whether it resets a device.
    pub fn write(&mut self, value: u32) -> bool {
        self.changes &= !value;
        self.wake = value & WAKE_BITS;
        if value & (RESET | WARM_RESET) != 0 {
            self.link = self.device.map(|_| ACTIVE);
            self.change(RESET_ENDED | if value & WARM_RESET != 0 { WARM_RESET_ENDED } else { 0 });
            return self.device.is_some();
        }
        match (self.link, value >> 5 & 0xf) {
            _ if value & ENABLED != 0 && self.device != Some(UsbSpeed::Super) => self.link = None,
            _ if value & WRITES_LINK == 0 => {}
            (Some(SUSPENDED | RESUMING), ACTIVE) => {
                self.link = Some(ACTIVE);
                self.change(LINK_CHANGED);
            }
            (Some(_), wanted @ (SUSPENDED | RESUMING)) => self.link = Some(wanted),
            _ => {}
        }
        false
    }
}
