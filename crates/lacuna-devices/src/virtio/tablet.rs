//! virtio-input, as a mouse with absolute positions, so that the guest's pointer is the host's.

use std::collections::VecDeque;
use std::sync::Arc;

use lacuna_protocol::desktop::{POINTER_MAX, PointerEvent};
use parking_lot::Mutex;
use zerocopy::{Immutable, IntoBytes};

use super::{
    ConfigRegisters, RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest,
};
use crate::read_registers;
use crate::state::DeviceModel;

const EVENT_QUEUE: usize = 0;
/// A guest that is this far behind is not reading, and loses the oldest.
const MAX_WAITING: usize = 1024;

// Linux's event types and codes.
const KEY: u8 = 1;
const RELATIVE: u8 = 2;
const ABSOLUTE: u8 = 3;
const FIRST_BUTTON: u16 = 0x110;
const SIDE_WHEEL: u16 = 6;
const WHEEL: u16 = 8;

const NAME: u8 = 0x01;
const IDS: u8 = 0x03;
const EVENT_BITS: u8 = 0x11;
const AXIS: u8 = 0x12;

/// `struct virtio_input_event`. The default is the report that ends a group of them.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct InputEvent {
    kind: u16,
    code: u16,
    value: i32,
}

/// What the window has sent, and the guest has not yet taken.
#[derive(Default)]
pub struct PointerQueue {
    waiting: Mutex<VecDeque<PointerEvent>>,
}

impl PointerQueue {
    pub fn push(&self, motion: PointerEvent) {
        let mut waiting = self.waiting.lock();
        if let (PointerEvent::Move { .. }, Some(PointerEvent::Move { .. })) =
            (motion, waiting.back())
        {
            waiting.pop_back();
        } else if waiting.len() == MAX_WAITING {
            waiting.pop_front();
        }
        waiting.push_back(motion);
    }
}

/// The driver writes `select` and `subsel` into the configuration, and then reads the property that they name.
#[derive(Default)]
struct Selection(Mutex<[u8; 2]>);

impl ConfigRegisters for Selection {
    fn read(&self, offset: usize, data: &mut [u8]) {
        let selection = *self.0.lock();
        let answer = match selection {
            // Without the last word, GTK takes it for a touch screen.
            [NAME, 0] => b"Lacuna tablet pointer".to_vec(),
            // On the virtual bus.
            [IDS, 0] => [6, 0x1af4, 0x1052, 1].map(u16::to_le_bytes).concat(),
            [EVENT_BITS, KEY] => [&[0; FIRST_BUTTON as usize / 8][..], &[0x1f]].concat(),
            [EVENT_BITS, RELATIVE] => (1_u16 << SIDE_WHEEL | 1 << WHEEL).to_le_bytes().into(),
            [EVENT_BITS, ABSOLUTE] => vec![0x03],
            [AXIS, 0 | 1] => [0, POINTER_MAX.into(), 0, 0, 0].map(u32::to_le_bytes).concat(),
            _ => Vec::new(),
        };
        let size = answer.len().to_le_bytes()[0];
        read_registers(&[&selection[..], &[size, 0, 0, 0, 0, 0], &answer].concat(), offset, data);
    }

    fn write(&self, offset: usize, data: &[u8]) {
        crate::write_registers(&mut *self.0.lock(), offset, data);
    }
}

pub struct VirtioTablet {
    motions: Arc<PointerQueue>,
    /// The rest of the motion that is being delivered.
    events: VecDeque<InputEvent>,
}

impl VirtioTablet {
    pub fn new(motions: Arc<PointerQueue>) -> Self {
        Self { motions, events: VecDeque::new() }
    }

    fn take_motion(&mut self) -> Option<()> {
        let event = |kind: u8, code, value| InputEvent { kind: kind.into(), code, value };
        match self.motions.waiting.lock().pop_front()? {
            PointerEvent::Move { x, y } => {
                self.events.extend([event(ABSOLUTE, 0, x.into()), event(ABSOLUTE, 1, y.into())]);
            }
            PointerEvent::Button { button, pressed } => {
                self.events.push_back(event(KEY, FIRST_BUTTON + button as u16, pressed.into()));
            }
            PointerEvent::Scroll { right, up } => {
                let wheels =
                    [event(RELATIVE, SIDE_WHEEL, right.into()), event(RELATIVE, WHEEL, up.into())];
                self.events.extend(wheels.into_iter().filter(|wheel| wheel.value != 0));
            }
        }
        self.events.push_back(InputEvent::default());
        Some(())
    }
}

impl VirtioDevice for VirtioTablet {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            model: DeviceModel { name: "virtio-input", version: 1 },
            thread_name: "tablet",
            device_id: 18,
            pci_class: 0x09_80_00,
            features: 0,
            queues: 2,
            config: Some(Arc::new(Selection::default())),
        }
    }

    fn serve(&mut self, queue: usize, mut request: VirtioRequest) -> ServeResult {
        if queue != EVENT_QUEUE {
            return Ok(RequestOutcome::Used(0));
        }
        if self.events.is_empty() {
            self.take_motion();
        }
        let Some(event) = self.events.pop_front() else {
            return Ok(RequestOutcome::Later);
        };
        Ok(RequestOutcome::Used(request.output.write(event.as_bytes())))
    }

    /// Dropped and not just emptied, since the heap zeroes what is freed.
    fn reset(&mut self) {
        self.events = VecDeque::new();
        *self.motions.waiting.lock() = VecDeque::new();
    }
}
