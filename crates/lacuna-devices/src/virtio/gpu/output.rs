//! The GPU's configuration: the monitor that is plugged in, and whether the guest has heard of it.

use lacuna_protocol::desktop::{DisplayMode, Size};
use parking_lot::Mutex;

use crate::read_registers;
use crate::screen::edid::MAX_SIDE;
use crate::virtio::ConfigRegisters;

const SMALLEST: Size = Size { width: 320, height: 200 };
const EVENTS_CLEAR: usize = 4;

pub struct DisplayOutput(Mutex<State>);

struct State {
    monitor: DisplayMode,
    event: OutputEvent,
}

/// A change that comes while the driver handles another must outlast the driver's clearing.
#[derive(Clone, Copy, PartialEq)]
enum OutputEvent {
    None,
    Unread,
    Read,
}

impl DisplayOutput {
    pub fn new() -> Self {
        let monitor = DisplayMode { size: Size { width: 1024, height: 768 }, dots_per_inch: 96 };
        Self(Mutex::new(State { monitor, event: OutputEvent::None }))
    }

    pub fn monitor(&self) -> DisplayMode {
        self.0.lock().monitor
    }

    /// For a driver that knew another monitor.
    pub fn plug_again(&self) {
        self.0.lock().event = OutputEvent::Unread;
    }

    /// Returns whether it differs from the one before.
    pub fn plug(&self, mut monitor: DisplayMode) -> bool {
        monitor.size.width = monitor.size.width.clamp(SMALLEST.width, MAX_SIDE);
        monitor.size.height = monitor.size.height.clamp(SMALLEST.height, MAX_SIDE);
        let mut state = self.0.lock();
        let differs = state.monitor != monitor;
        if differs {
            *state = State { monitor, event: OutputEvent::Unread };
        }
        differs
    }
}

impl ConfigRegisters for DisplayOutput {
    fn read(&self, offset: usize, data: &mut [u8]) {
        let mut state = self.0.lock();
        if offset == 0 && state.event == OutputEvent::Unread {
            state.event = OutputEvent::Read;
        }
        let events = u32::from(state.event != OutputEvent::None);
        let scanouts = 1;
        read_registers([events, 0, scanouts, 0].map(u32::to_le_bytes).as_flattened(), offset, data);
    }

    fn write(&self, offset: usize, data: &[u8]) {
        let mut state = self.0.lock();
        let clears = offset == EVENTS_CLEAR && data.first().is_some_and(|events| events & 1 != 0);
        if clears && state.event == OutputEvent::Read {
            state.event = OutputEvent::None;
        }
    }
}
