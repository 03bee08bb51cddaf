//! Puts the direct display together from its back end, the local input devices and the bar.

use std::os::fd::OwnedFd;

use anyhow::Result;
use lacuna_erase::PrivateMemory;
use lacuna_protocol::desktop::Size;
use lacuna_protocol::direct::{DirectConfig, SeatClientLink};

use super::dialog::paint_bar;
use super::event::SessionEvent;
use crate::cpu::Compositor;
use crate::display::direct::{DirectBackend, InputReader};
use crate::display::{DisplayBackend, DisplayEvent, Pixels};
use crate::input::LocalInput;

pub fn connect(
    config: DirectConfig,
    memory: &'static PrivateMemory,
) -> Result<Box<dyn DisplayBackend<SessionEvent>>> {
    let DirectConfig { seat, terminals, keyboard_layout, input_sealing } = config;
    let input = Box::new(LocalInput::new(memory, &keyboard_layout, input_sealing)?);
    let paint = Box::new(move |title: &str, pixels: Pixels| {
        let mut compositor = Compositor::default();
        compositor.set_overlay(Some(&paint_bar(title, terminals, pixels.size)?));
        compositor.paint(pixels);
        Ok(())
    });
    let seat = SeatClientLink::new(seat.into_file()?.into());
    Ok(Box::new(DirectBackend::new(seat, terminals.desktop.is_some(), input, paint)?))
}

impl InputReader for LocalInput {
    fn add(&mut self, device: OwnedFd) -> Result<()> {
        self.add(device)
    }

    fn clear(&mut self) {
        self.clear();
    }

    fn set_screen(&mut self, size: Size) {
        self.set_screen(size);
    }

    fn dispatch(&mut self, emit: &mut dyn FnMut(DisplayEvent)) -> Result<()> {
        self.dispatch(emit)
    }
}
