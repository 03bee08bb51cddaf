//! Puts the direct display together from its back end and the local input devices.

use std::os::fd::OwnedFd;

use anyhow::Result;
use lacuna_erase::PrivateMemory;
use lacuna_protocol::desktop::Rect;
use lacuna_protocol::direct::{DirectConfig, SeatClientLink};

use super::event::SessionEvent;
use crate::display::direct::{DirectBackend, InputReader};
use crate::display::{DisplayBackend, DisplayEvent};
use crate::input::LocalInput;

pub fn connect(
    config: DirectConfig,
    memory: &'static PrivateMemory,
) -> Result<Box<dyn DisplayBackend<SessionEvent>>> {
    let DirectConfig { seat, terminals, keyboard_layout, input_sealing } = config;
    let input = Box::new(LocalInput::new(memory, &keyboard_layout, input_sealing)?);
    let seat = SeatClientLink::new(seat.into_file()?.into());
    Ok(Box::new(DirectBackend::new(seat, terminals.desktop.is_some(), input)?))
}

impl InputReader for LocalInput {
    fn add(&mut self, device: OwnedFd) -> Result<()> {
        self.add(device)
    }

    fn clear(&mut self) {
        self.clear();
    }

    fn set_screen(&mut self, area: Rect) {
        self.set_screen(area);
    }

    fn dispatch(&mut self, emit: &mut dyn FnMut(DisplayEvent)) -> Result<()> {
        self.dispatch(emit)
    }
}
