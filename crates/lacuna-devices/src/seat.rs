//! The devices that a window shows and feeds.

use std::sync::Arc;

use lacuna_protocol::desktop::{DisplayMode, PointerEvent, TouchFrame};
use parking_lot::Mutex;

use crate::platform::keyboard::Ps2Keyboard;
use crate::screen::Screen;
use crate::virtio::{DisplayOutput, PointerQueue, TouchQueue, VirtioPci};

pub struct Seat {
    pub screen: Arc<Screen>,
    pub(crate) keyboard: Arc<Mutex<Ps2Keyboard>>,
    pub(crate) gpu: Arc<VirtioPci>,
    pub(crate) output: Arc<DisplayOutput>,
    pub(crate) tablet: Arc<VirtioPci>,
    pub(crate) pointer_events: Arc<PointerQueue>,
    pub(crate) touchpad: Option<(Arc<VirtioPci>, Arc<TouchQueue>)>,
}

impl Seat {
    /// `code` is Linux's for the key.
    pub fn key(&self, code: u16, pressed: bool) {
        self.keyboard.lock().key(code, pressed);
    }

    pub fn release_keys(&self) {
        self.keyboard.lock().release_all();
    }

    pub fn point(&self, event: PointerEvent) {
        self.pointer_events.push(event);
        self.tablet.ring();
    }

    pub fn touch(&self, frame: TouchFrame) {
        if let Some((touchpad, frames)) = &self.touchpad {
            frames.push(frame);
            touchpad.ring();
        }
    }

    /// Whether the guest has a driver that gets what [`Seat::touch`] is given.
    pub fn reads_touchpad(&self) -> bool {
        self.touchpad.as_ref().is_some_and(|(_, frames)| frames.has_driver())
    }

    pub fn resize(&self, mode: DisplayMode) {
        if self.output.plug(mode) {
            self.gpu.announce_configuration();
        }
    }
}
