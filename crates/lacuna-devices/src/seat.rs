//! The devices that a window shows and feeds.

use std::sync::Arc;

use lacuna_protocol::desktop::{DisplayMode, PointerEvent};
use parking_lot::Mutex;

use crate::platform::keyboard::Keyboard;
use crate::screen::Screen;
use crate::virtio::{DisplayOutput, PointerQueue, VirtioPci};

pub struct Seat {
    pub screen: Arc<Screen>,
    pub(crate) keyboard: Mutex<Keyboard>,
    pub(crate) gpu: (Arc<VirtioPci>, Arc<DisplayOutput>),
    pub(crate) tablet: (Arc<VirtioPci>, Arc<PointerQueue>),
}

impl Seat {
    pub fn key(&self, code: u16, pressed: bool) {
        self.keyboard.lock().key(code, pressed);
    }

    pub fn release_keys(&self) {
        self.keyboard.lock().release_all();
    }

    pub fn point(&self, motion: PointerEvent) {
        let (function, motions) = &self.tablet;
        motions.push(motion);
        function.ring();
    }

    /// The window is a new one, in which no key is down.
    pub(crate) fn after_restore(&self) {
        self.release_keys();
        self.gpu.1.plug_again();
        self.gpu.0.announce_configuration();
    }

    pub fn resize(&self, monitor: DisplayMode) {
        let (function, output) = &self.gpu;
        if output.plug(monitor) {
            function.announce_configuration();
        }
    }
}
