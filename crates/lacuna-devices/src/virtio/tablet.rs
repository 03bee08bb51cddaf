//! virtio-input, as a mouse with absolute positions, so that the guest's pointer is the host's.

use std::collections::VecDeque;
use std::sync::Arc;

use lacuna_protocol::desktop::{POINTER_MAX, PointerEvent};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::input::{
    ABSOLUTE, AXIS, EVENT_BITS, EVENT_QUEUE, IDS, InputEvent, KEY, NAME, RELATIVE, axis, bitmap,
    describe, event, ids,
};
use super::{RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest};

/// A guest that is this far behind is not reading, and loses the oldest.
const MAX_WAITING: usize = 1024;

// Linux's event codes.
const FIRST_BUTTON: u16 = 0x110;
const SIDE_WHEEL: u16 = 6;
const WHEEL: u16 = 8;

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

    pub fn pop(&self) -> Option<PointerEvent> {
        self.waiting.lock().pop_front()
    }

    /// The queue is dropped and not just emptied, since the heap zeroes what is freed.
    pub fn clear(&self) {
        *self.waiting.lock() = VecDeque::new();
    }
}

fn property(selection: [u8; 2]) -> Vec<u8> {
    match selection {
        // Without the last word, GTK takes it for a touch screen.
        [NAME, 0] => b"Lacuna tablet pointer".to_vec(),
        [IDS, 0] => ids(1),
        [EVENT_BITS, KEY] => bitmap(FIRST_BUTTON..FIRST_BUTTON + 5),
        [EVENT_BITS, RELATIVE] => bitmap([SIDE_WHEEL, WHEEL]),
        [EVENT_BITS, ABSOLUTE] => bitmap([0, 1]),
        [AXIS, 0 | 1] => axis(POINTER_MAX, 0),
        _ => Vec::new(),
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
        match self.motions.pop()? {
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
        describe("virtio-input", "tablet", property)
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
        self.motions.clear();
    }
}
