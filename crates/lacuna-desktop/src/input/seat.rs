//! The one keyboard and the one pointer that all local devices move together.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lacuna_protocol::desktop::{PointerButton, Rect};

use super::codes::*;
use super::keymap::Keymap;
use crate::display::{DisplayEvent, KeyInput};

const REPEAT_DELAY: Duration = Duration::from_millis(500);
const REPEAT_PERIOD: Duration = Duration::from_millis(33);
/// The modifiers and the locks.
const NEVER_REPEAT: [u16; 11] = [29, 42, 54, 56, 58, 69, 70, 97, 100, 125, 126];

pub type Emit<'a> = &'a mut dyn FnMut(DisplayEvent);

pub struct Seat {
    keymap: Keymap,
    /// How many devices hold each key or button down.
    down: BTreeMap<u16, usize>,
    /// The key that repeats, and when it next does.
    repeating: Option<(u16, Instant)>,
    /// The corner and the size of the area in which the pointer moves.
    origin: [f64; 2],
    screen: [f64; 2],
    /// Within that area.
    position: [f64; 2],
    /// Whether a mouse can leave that area upwards. Only the direct display draws a pointer there.
    pub mouse_reaches_bar: bool,
}

impl Seat {
    pub fn new(keymap: Keymap) -> Self {
        Self {
            keymap,
            down: BTreeMap::new(),
            repeating: None,
            origin: [0.0; 2],
            screen: [1.0; 2],
            position: [0.5; 2],
            mouse_reaches_bar: false,
        }
    }

    /// The pointer keeps its share of each side, and starts in the middle.
    pub fn set_screen(&mut self, area: Rect) {
        self.origin = [area.x, area.y].map(f64::from);
        let screen = [area.width, area.height].map(|side| f64::from(side.max(1)));
        self.position = [0, 1].map(|axis| self.position[axis] / self.screen[axis] * screen[axis]);
        self.screen = screen;
    }

    /// Takes a key or a mouse's button. A device releases only what it has pressed.
    pub fn press(&mut self, code: u16, pressed: bool, emit: Emit) {
        let count = self.down.entry(code).or_default();
        *count = if pressed { *count + 1 } else { count.saturating_sub(1) };
        if *count != usize::from(pressed) {
            return;
        }
        if !pressed {
            self.down.remove(&code);
        }
        let button = match code {
            BTN_LEFT => PointerButton::Left,
            BTN_RIGHT => PointerButton::Right,
            BTN_MIDDLE => PointerButton::Middle,
            BTN_SIDE => PointerButton::Back,
            BTN_EXTRA => PointerButton::Forward,
            BTN_MISC..KEY_OK => return,
            _ => return self.key(code, pressed, emit),
        };
        emit(DisplayEvent::Button { button, pressed });
    }

    fn key(&mut self, code: u16, pressed: bool, emit: Emit) {
        self.emit_key(code, pressed, emit);
        self.keymap.update(code, pressed);
        self.repeating.take_if(|(repeating, _)| *repeating == code);
        if pressed && !NEVER_REPEAT.contains(&code) {
            self.repeating = Some((code, Instant::now() + REPEAT_DELAY));
        }
    }

    fn emit_key(&self, code: u16, pressed: bool, emit: Emit) {
        let mut room = [0; 4];
        let typed = self.keymap.text(code).filter(|_| pressed);
        let text = typed.map_or("", |typed| typed.encode_utf8(&mut room));
        emit(DisplayEvent::Key(KeyInput { code, pressed, is_synthetic: false, text }));
    }

    /// Repeats the held key if that is due. Returns when to call again.
    pub fn repeat(&mut self, now: Instant, emit: Emit) -> Option<Instant> {
        if let Some((code, _)) = self.repeating.filter(|(_, due)| *due <= now) {
            self.emit_key(code, true, emit);
            self.repeating = Some((code, now + REPEAT_PERIOD));
        }
        self.repeating.map(|(_, due)| due)
    }

    /// `step` is in the pixels of a screen that is 1,080 high, so that speed does not depend on density.
    /// A touchpad stays below the bar: the guest may move a pointer of its own by the same contacts, and a tap would then
    /// press a button that the user is not pointing at.
    pub fn move_by(&mut self, step: [f64; 2], is_mouse: bool, emit: Emit) {
        let scale = (self.screen[1] / 1080.0).max(1.0);
        let top = if is_mouse && self.mouse_reaches_bar { -self.origin[1] } else { 0.0 };
        self.place([0, 1].map(|axis| self.position[axis] + step[axis] * scale), top, emit);
    }

    /// `shares` run from 0 to 1 across the screen.
    pub fn move_to(&mut self, shares: [f64; 2], emit: Emit) {
        self.place([0, 1].map(|axis| shares[axis] * self.screen[axis]), 0.0, emit);
    }

    fn place(&mut self, position: [f64; 2], top: f64, emit: Emit) {
        self.position =
            [0, 1].map(|axis| position[axis].clamp([0.0, top][axis], self.screen[axis] - 1.0));
        emit(DisplayEvent::PointerMoved(
            [0, 1].map(|axis| self.origin[axis] + self.position[axis]),
        ));
    }
}
