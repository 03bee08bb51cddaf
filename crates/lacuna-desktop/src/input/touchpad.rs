//! Follows a touchpad's contacts. It passes them on for the guest's own driver, and also makes motion, taps and
//! two-finger scrolling of them, for Lacuna's dialogs and for a guest that has no such driver.

use std::time::{Duration, Instant};

use lacuna_protocol::desktop::{Contact, MAX_CONTACTS as SLOTS, TOUCHPAD_SIZE, TouchFrame};

use super::capabilities::{Axis, Capabilities, has};
use super::codes::*;
use super::seat::{Emit, Seat};
use crate::display::DisplayEvent;

/// For a pad that does not tell its size.
const USUAL_MILLIMETRES: [f64; 2] = [100.0, 60.0];
const LONGEST_TAP: Duration = Duration::from_millis(180);
const TAP_MILLIMETRES: f64 = 2.0;
const NOTCH_MILLIMETRES: f64 = 4.0;
/// The height of the strip whose right half is a clickpad's right button.
const BUTTON_MILLIMETRES: f64 = 10.0;

#[derive(Clone, Copy, Default)]
struct Slot {
    is_down: bool,
    is_palm: bool,
    /// It counts the fingers that have landed here.
    finger: u8,
    /// It presses the pad while another finger moves.
    is_thumb: bool,
    /// In the pad's own units.
    place: [i32; 2],
    /// Where the same finger was in the last frame, in millimetres.
    last: Option<[f64; 2]>,
}

/// From the first finger's landing to the last one's lifting.
struct Touch {
    start: Instant,
    most_fingers: usize,
    millimetres: f64,
    has_clicked: bool,
}

pub struct Touchpad {
    axes: [Axis; 2],
    /// In millimetres.
    size: [f64; 2],
    has_slots: bool,
    is_clickpad: bool,
    slots: [Slot; SLOTS],
    current: usize,
    touch: Option<Touch>,
    /// As the guest last got them.
    contacts: TouchFrame,
    /// Whether a clickpad is pressed, and the button that this stands for.
    is_pressed: bool,
    button: Option<u16>,
}

impl Slot {
    fn land_or_lift(&mut self, is_down: bool) {
        (self.is_down, self.is_thumb, self.last) = (is_down, false, None);
        self.finger = self.finger.wrapping_add(is_down.into());
    }
}

impl Touchpad {
    pub fn new(capabilities: &Capabilities) -> Self {
        let axes = [capabilities.x, capabilities.y];
        Self {
            axes,
            size: [0, 1].map(|axis| match axes[axis].resolution {
                resolution @ 1.. => axes[axis].length() / f64::from(resolution),
                _ => USUAL_MILLIMETRES[axis],
            }),
            has_slots: has(&capabilities.absolute, ABS_MT_SLOT),
            is_clickpad: has(&capabilities.properties, INPUT_PROP_BUTTONPAD),
            slots: Default::default(),
            current: capabilities.slot.try_into().unwrap_or(SLOTS),
            touch: None,
            contacts: TouchFrame::default(),
            is_pressed: false,
            button: None,
        }
    }

    /// Returns whether the event was for the pad. A separate button's is not.
    pub fn take(&mut self, RawEvent { kind, code, value }: RawEvent) -> bool {
        let slot = self.slots.get_mut(if self.has_slots { self.current } else { 0 });
        match (kind, code, self.has_slots, slot) {
            (EV_KEY, BTN_LEFT, ..) if self.is_clickpad => self.is_pressed = value != 0,
            (EV_ABS, ABS_MT_SLOT, ..) => self.current = value.try_into().unwrap_or(SLOTS),
            (EV_ABS, ABS_MT_TRACKING_ID, true, Some(slot)) => slot.land_or_lift(value >= 0),
            (EV_KEY, BTN_TOUCH, false, Some(slot)) => slot.land_or_lift(value != 0),
            (EV_ABS, ABS_MT_TOOL_TYPE, _, Some(slot)) => slot.is_palm = value == MT_TOOL_PALM,
            (EV_ABS, ABS_MT_POSITION_X, true, Some(slot)) | (EV_ABS, ABS_X, false, Some(slot)) => {
                slot.place[0] = value;
            }
            (EV_ABS, ABS_MT_POSITION_Y, true, Some(slot)) | (EV_ABS, ABS_Y, false, Some(slot)) => {
                slot.place[1] = value;
            }
            _ => return kind == EV_ABS || (kind, code) == (EV_KEY, BTN_TOUCH),
        }
        true
    }

    /// Lifts every finger, without a tap.
    pub fn release(&mut self, seat: &mut Seat, emit: Emit) {
        self.slots.iter_mut().for_each(|slot| slot.is_down = false);
        self.touch.iter_mut().for_each(|touch| touch.has_clicked = true);
        self.is_pressed = false;
        self.end_frame(Instant::now(), seat, emit);
    }

    pub fn end_frame(&mut self, now: Instant, seat: &mut Seat, emit: Emit) {
        let (mut fingers, mut steps) = (Vec::new(), Vec::new());
        for slot in &mut self.slots {
            let place = [0, 1].map(|it| self.axes[it].share(slot.place[it]) * self.size[it]);
            let place = (slot.is_down && !slot.is_palm).then_some(place);
            let last = std::mem::replace(&mut slot.last, place);
            fingers.extend(place);
            steps.extend(place.zip(last).map(|(new, old)| [new[0] - old[0], new[1] - old[1]]));
        }
        self.click(&fingers, seat, emit);
        self.pass_on(emit);
        emit(DisplayEvent::FromTouchpad(true));
        self.interpret(fingers.len(), &steps, now, seat, emit);
        emit(DisplayEvent::FromTouchpad(false));
    }

    /// The guest's pad has no button, since libinput then turns tapping on. So it must not see a click as a tap, nor
    /// a drag with two fingers as scrolling, and it ignores what is called a palm.
    fn pass_on(&mut self, emit: Emit) {
        let is_finger = |slot: &&mut Slot| slot.is_down && !slot.is_palm && !slot.is_thumb;
        let mut fingers: Vec<_> = self.slots.iter_mut().filter(is_finger).collect();
        fingers.sort_by_key(|slot| slot.place[1]);
        if self.is_pressed {
            fingers.iter_mut().skip(1).for_each(|slot| slot.is_thumb = true);
        }
        let contacts = self.slots.map(|slot| slot.is_down.then(|| self.contact(&slot)));
        if self.touch.as_ref().is_some_and(|touch| touch.has_clicked) {
            let mut cancelled = self.contacts;
            let lifting = cancelled.iter_mut().zip(contacts).filter(|(_, new)| new.is_none());
            lifting.filter_map(|(old, _)| old.as_mut()).for_each(|old| old.is_palm = true);
            self.emit_contacts(cancelled, emit);
        }
        self.emit_contacts(contacts, emit);
    }

    fn emit_contacts(&mut self, contacts: TouchFrame, emit: Emit) {
        if std::mem::replace(&mut self.contacts, contacts) != contacts {
            emit(DisplayEvent::Touchpad(contacts));
        }
    }

    /// The two pads' side edges coincide, where libinput looks for palms, and shapes are kept.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "clamped")]
    fn contact(&self, slot: &Slot) -> Contact {
        let room = TOUCHPAD_SIZE.map(f64::from);
        let [x, y] = [0, 1].map(|axis| {
            let from_middle = (self.axes[axis].share(slot.place[axis]) - 0.5) * self.size[axis];
            (room[axis] / 2.0 + from_middle * room[0] / self.size[0]).clamp(0.0, room[axis]) as u16
        });
        Contact { finger: slot.finger, x, y, is_palm: slot.is_palm || slot.is_thumb }
    }

    fn click(&mut self, fingers: &[[f64; 2]], seat: &mut Seat, emit: Emit) {
        if let Some(button) = self.button.take_if(|_| !self.is_pressed) {
            seat.press(button, false, emit);
        } else if self.is_pressed && self.button.is_none() {
            let is_low = |[_, y]: &&[f64; 2]| *y > self.size[1] - BUTTON_MILLIMETRES;
            let button = match fingers.iter().find(is_low) {
                Some([x, _]) if *x > self.size[0] / 2.0 => BTN_RIGHT,
                Some(_) => BTN_LEFT,
                None => button_for(fingers.len()),
            };
            seat.press(*self.button.insert(button), true, emit);
        }
    }

    fn interpret(
        &mut self,
        fingers: usize,
        steps: &[[f64; 2]],
        now: Instant,
        seat: &mut Seat,
        emit: Emit,
    ) {
        if fingers == 0 {
            let is_tap = |touch: &Touch| {
                !touch.has_clicked
                    && touch.millimetres < TAP_MILLIMETRES
                    && now - touch.start < LONGEST_TAP
            };
            if let Some(tap) = self.touch.take().filter(is_tap) {
                seat.press(button_for(tap.most_fingers), true, emit);
                seat.press(button_for(tap.most_fingers), false, emit);
            }
            return;
        }
        let new = Touch { start: now, most_fingers: 0, millimetres: 0.0, has_clicked: false };
        let touch = self.touch.get_or_insert(new);
        let length = |[x, y]: &[f64; 2]| x.hypot(*y);
        let longest = steps.iter().max_by(|a, b| length(a).total_cmp(&length(b)));
        let longest = longest.copied().unwrap_or_default();
        touch.most_fingers = touch.most_fingers.max(fingers);
        touch.millimetres += length(&longest);
        touch.has_clicked |= self.is_pressed;
        match steps {
            _ if length(&longest) == 0.0 => {}
            [a, b] if fingers == 2 && !self.is_pressed => {
                let [right, down] = [0, 1].map(|it| (a[it] + b[it]) / 2.0 / NOTCH_MILLIMETRES);
                emit(DisplayEvent::Scroll([right, -down]));
            }
            // One finger presses a clickpad while another drags.
            _ if fingers == 1 || self.is_pressed => {
                let pixels_per_millimetre = (5.0 + 6.0 * length(&longest)).min(20.0);
                seat.move_by(longest.map(|it| it * pixels_per_millimetre), false, emit);
            }
            _ => {}
        }
    }
}

fn button_for(fingers: usize) -> u16 {
    match fingers {
        ..=1 => BTN_LEFT,
        2 => BTN_RIGHT,
        _ => BTN_MIDDLE,
    }
}
