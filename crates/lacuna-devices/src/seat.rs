//! The devices that a window shows and feeds.

use std::sync::Arc;

use lacuna_protocol::desktop::{DisplayMode, PointerEvent, TouchFrame};
use parking_lot::Mutex;

use crate::platform::keyboard::Ps2Keyboard;
use crate::screen::Screen;
use crate::usb::KeyReports;
use crate::virtio::{DisplayOutput, PointerQueue, TouchQueue, VirtioPci};
use crate::xhci::Xhci;

pub struct Seat {
    pub screen: Arc<Screen>,
    pub(crate) keyboard: Arc<Mutex<Ps2Keyboard>>,
    pub(crate) output: Arc<DisplayOutput>,
    pub(crate) pointer_events: Arc<PointerQueue>,
    pub(crate) devices: SeatDevices,
    pub(crate) touchpad: Option<(Arc<VirtioPci>, Arc<TouchQueue>)>,
}

pub(crate) enum SeatDevices {
    Virtio { gpu: Arc<VirtioPci>, tablet: Arc<VirtioPci> },
    Usb { controller: Arc<Xhci>, keys: Arc<Mutex<KeyReports>> },
}

impl Seat {
    pub(crate) fn has_gpu(&self) -> bool {
        matches!(self.devices, SeatDevices::Virtio { .. })
    }

    /// `code` is Linux's for the key. It goes to the USB keyboard only if the guest ignores the PS/2 one.
    pub fn key(&self, code: u16, pressed: bool) {
        let mut keyboard = self.keyboard.lock();
        if let SeatDevices::Usb { controller, keys } = &self.devices
            && (!pressed || keyboard.is_ignored() && controller.is_running())
            && keys.lock().key(code, pressed)
        {
            return controller.ring();
        }
        keyboard.key(code, pressed);
    }

    pub fn release_keys(&self) {
        self.keyboard.lock().release_all();
        if let SeatDevices::Usb { controller, keys } = &self.devices {
            keys.lock().release_all();
            controller.ring();
        }
    }

    pub fn point(&self, event: PointerEvent) {
        self.pointer_events.push(event);
        match &self.devices {
            SeatDevices::Virtio { tablet, .. } => tablet.ring(),
            SeatDevices::Usb { controller, .. } => controller.ring(),
        }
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

    /// A VGA card cannot tell of a change, so its guest takes the size that the window has as it starts.
    pub fn resize(&self, mode: DisplayMode) {
        if let (true, SeatDevices::Virtio { gpu, .. }) = (self.output.plug(mode), &self.devices) {
            gpu.announce_configuration();
        }
    }
}
