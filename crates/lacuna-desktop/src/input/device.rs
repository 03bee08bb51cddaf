//! Turns one device's events into the seat's.

use std::collections::BTreeSet;
use std::time::Instant;

use super::capabilities::{Axis, Capabilities, DeviceKind};
use super::codes::*;
use super::seat::{Emit, Seat};
use super::touchpad::Touchpad;
use crate::display::DisplayEvent;

/// No real frame has so many changes of keys.
const MAX_CHANGES: usize = 256;

pub struct InputDevice {
    kind: DeviceKind,
    axes: [Axis; 2],
    touchpad: Option<Touchpad>,
    down: BTreeSet<u16>,
    frame: Frame,
    /// The rest of a frame whose start was lost is ignored.
    is_skipping: bool,
}

/// What has come since the last `SYN_REPORT`.
#[derive(Default)]
struct Frame {
    step: [f64; 2],
    notches: [f64; 2],
    has_moved: bool,
    changes: Vec<(u16, bool)>,
}

impl InputDevice {
    pub fn new(capabilities: &Capabilities, kind: DeviceKind) -> Self {
        Self {
            kind,
            axes: [capabilities.x, capabilities.y],
            touchpad: (kind == DeviceKind::Touchpad).then(|| Touchpad::new(capabilities)),
            down: BTreeSet::new(),
            frame: Frame::default(),
            is_skipping: false,
        }
    }

    pub fn take(&mut self, event: RawEvent, now: Instant, seat: &mut Seat, emit: Emit) {
        let RawEvent { kind, code, value } = event;
        if self.is_skipping {
            self.is_skipping = (kind, code) != (EV_SYN, SYN_REPORT);
            return;
        }
        if self.touchpad.as_mut().is_some_and(|pad| pad.take(event)) {
            return;
        }
        let (frame, is_absolute) = (&mut self.frame, self.kind == DeviceKind::Absolute);
        match (kind, code) {
            (EV_SYN, SYN_REPORT) => self.end_frame(now, seat, emit),
            (EV_SYN, SYN_DROPPED) => {
                self.release(seat, emit);
                self.is_skipping = true;
            }
            // The host sees whatever comes from such a device, so the guest must not get it.
            _ if self.kind == DeviceKind::Hotkeys && !HOTKEYS.contains(&code) => {}
            // The seat repeats keys itself.
            (EV_KEY, _) if value != 2 && frame.changes.len() < MAX_CHANGES => {
                let code = match code {
                    BTN_TOUCH if is_absolute => BTN_LEFT,
                    BTN_STYLUS => BTN_RIGHT,
                    other => other,
                };
                frame.changes.push((code, value != 0));
            }
            (EV_REL, REL_X | REL_Y) => frame.step[usize::from(code)] += f64::from(value),
            (EV_REL, REL_HWHEEL) => frame.notches[0] += f64::from(value),
            (EV_REL, REL_WHEEL) => frame.notches[1] += f64::from(value),
            (EV_ABS, ABS_X | ABS_Y) if is_absolute => {
                self.axes[usize::from(code)].value = value;
                frame.has_moved = true;
            }
            _ => {}
        }
    }

    /// The pointer moves first, so that a touch screen's press lands under the finger.
    fn end_frame(&mut self, now: Instant, seat: &mut Seat, emit: Emit) {
        let Frame { step, notches, has_moved, changes } = std::mem::take(&mut self.frame);
        if has_moved {
            seat.move_to(self.axes.map(|axis| axis.share(axis.value)), emit);
        }
        if step != [0.0; 2] {
            let acceleration = (step[0].hypot(step[1]) / 5.0).clamp(1.0, 2.0);
            seat.move_by(step.map(|it| it * acceleration), true, emit);
        }
        if notches != [0.0; 2] {
            emit(DisplayEvent::Scroll(notches));
        }
        for (code, pressed) in changes {
            if if pressed { self.down.insert(code) } else { self.down.remove(&code) } {
                seat.press(code, pressed, emit);
            }
        }
        if let Some(pad) = &mut self.touchpad {
            pad.end_frame(now, seat, emit);
        }
    }

    /// Releases all that it holds down.
    pub fn release(&mut self, seat: &mut Seat, emit: Emit) {
        self.frame = Frame::default();
        std::mem::take(&mut self.down).into_iter().for_each(|code| seat.press(code, false, emit));
        if let Some(pad) = &mut self.touchpad {
            pad.release(seat, emit);
        }
    }
}
