//! virtio-input, as a touchpad that gives raw contacts, from which the guest's libinput makes taps, scrolling and
//! pinches. It is the same pad whatever the host has, so a checkpoint fits every host.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lacuna_protocol::desktop::{MAX_CONTACTS, TOUCHPAD_RESOLUTION, TOUCHPAD_SIZE, TouchFrame};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::input::{
    ABSOLUTE, AXIS, EVENT_BITS, EVENT_QUEUE, IDS, InputEvent, KEY, NAME, PROPERTY_BITS, axis,
    bitmap, describe, event, ids,
};
use super::{RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest};

/// A guest that is this far behind is not reading, and loses the oldest.
const MAX_WAITING: usize = 256;

// Linux's codes.
const INPUT_PROP_POINTER: u16 = 0;
const BTN_TOUCH: u16 = 0x14a;
/// `BTN_TOOL_FINGER` to `BTN_TOOL_QUINTTAP`, for one finger to five.
const FINGER_COUNTS: [u16; MAX_CONTACTS] = [0x145, 0x14d, 0x14e, 0x14f, 0x148];
const X: u16 = 0;
const Y: u16 = 1;
const MT_SLOT: u16 = 0x2f;
const MT_X: u16 = 0x35;
const MT_Y: u16 = 0x36;
const MT_TOOL_TYPE: u16 = 0x37;
const MT_TRACKING_ID: u16 = 0x39;
const MT_TOOL_PALM: u16 = 2;

/// What the desktop process has sent, and the guest has not yet taken.
#[derive(Default)]
pub struct TouchQueue {
    waiting: Mutex<VecDeque<TouchFrame>>,
    has_driver: AtomicBool,
}

impl TouchQueue {
    pub fn has_driver(&self) -> bool {
        self.has_driver.load(Ordering::Relaxed)
    }

    pub fn push(&self, frame: TouchFrame) {
        let mut waiting = self.waiting.lock();
        if waiting.len() == MAX_WAITING {
            waiting.pop_front();
        }
        if self.has_driver() {
            waiting.push_back(frame);
        }
    }
}

/// It has no button, which makes libinput turn tapping on. The tablet has the real pad's clicks.
fn property(selection: [u8; 2]) -> Vec<u8> {
    match selection {
        [NAME, 0] => b"Lacuna touchpad".to_vec(),
        [IDS, 0] => ids(2),
        [PROPERTY_BITS, 0] => bitmap([INPUT_PROP_POINTER]),
        [EVENT_BITS, KEY] => bitmap(FINGER_COUNTS.into_iter().chain([BTN_TOUCH])),
        [EVENT_BITS, ABSOLUTE] => bitmap([X, Y, MT_SLOT, MT_X, MT_Y, MT_TOOL_TYPE, MT_TRACKING_ID]),
        [AXIS, code] => match code.into() {
            X | MT_X => axis(TOUCHPAD_SIZE[0], TOUCHPAD_RESOLUTION),
            Y | MT_Y => axis(TOUCHPAD_SIZE[1], TOUCHPAD_RESOLUTION),
            MT_SLOT => axis(u16::try_from(MAX_CONTACTS - 1).unwrap_or_default(), 0),
            MT_TOOL_TYPE => axis(MT_TOOL_PALM, 0),
            MT_TRACKING_ID => axis(u16::MAX, 0),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// Each frame is the pad's whole state, so none depends on one that was lost. The guest drops what has not changed.
fn events_of(frame: TouchFrame) -> VecDeque<InputEvent> {
    let mut events = VecDeque::new();
    let absolute = |code, value: u16| event(ABSOLUTE, code, value.into());
    for (slot, contact) in (0..).zip(frame) {
        events.push_back(absolute(MT_SLOT, slot));
        let Some(contact) = contact else {
            events.push_back(event(ABSOLUTE, MT_TRACKING_ID, -1));
            continue;
        };
        events.extend([
            absolute(MT_TRACKING_ID, slot << 8 | u16::from(contact.finger)),
            absolute(MT_TOOL_TYPE, if contact.is_palm { MT_TOOL_PALM } else { 0 }),
            absolute(MT_X, contact.x),
            absolute(MT_Y, contact.y),
        ]);
    }
    let count = frame.iter().flatten().count();
    events.push_back(event(KEY, BTN_TOUCH, (count > 0).into()));
    events
        .extend((1..).zip(FINGER_COUNTS).map(|(it, code)| event(KEY, code, (it == count).into())));
    let first = frame.into_iter().flatten().next();
    events.extend(first.into_iter().flat_map(|it| [absolute(X, it.x), absolute(Y, it.y)]));
    events.push_back(InputEvent::default());
    events
}

pub struct VirtioTouchpad {
    frames: Arc<TouchQueue>,
    /// The rest of the frame that is being delivered.
    events: VecDeque<InputEvent>,
}

impl VirtioTouchpad {
    pub fn new(frames: Arc<TouchQueue>) -> Self {
        Self { frames, events: VecDeque::new() }
    }
}

impl VirtioDevice for VirtioTouchpad {
    fn describe(&self) -> VirtioDescription {
        describe("virtio-touchpad", "touchpad", property)
    }

    fn start(&mut self, _features: u64) {
        self.frames.has_driver.store(true, Ordering::Relaxed);
    }

    fn serve(&mut self, queue: usize, mut request: VirtioRequest) -> ServeResult {
        if queue != EVENT_QUEUE {
            return Ok(RequestOutcome::Used(0));
        }
        if self.events.is_empty() {
            self.events = self.frames.waiting.lock().pop_front().map(events_of).unwrap_or_default();
        }
        let Some(event) = self.events.pop_front() else {
            return Ok(RequestOutcome::Later);
        };
        Ok(RequestOutcome::Used(request.output.write(event.as_bytes())))
    }

    /// Dropped and not just emptied, since the heap zeroes what is freed.
    fn reset(&mut self) {
        self.frames.has_driver.store(false, Ordering::Relaxed);
        self.events = VecDeque::new();
        *self.frames.waiting.lock() = VecDeque::new();
    }
}
