//! What an input device can report, and so what kind of device it is.

use super::codes::*;

/// `struct input_absinfo`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Axis {
    pub value: i32,
    pub minimum: i32,
    pub maximum: i32,
    pub fuzz: i32,
    pub flat: i32,
    /// In units for each millimetre, or 0 if the device does not say.
    pub resolution: i32,
}

/// The bitmaps are those of `EVIOCGPROP` and `EVIOCGBIT`.
#[derive(Clone)]
pub struct Capabilities {
    pub name: String,
    pub properties: [u8; 8],
    pub keys: [u8; 96],
    pub relative: [u8; 8],
    pub absolute: [u8; 8],
    pub x: Axis,
    pub y: Axis,
    /// The slot of the contact that events describe until one names another.
    pub slot: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    /// A keyboard, a mouse, or both in one.
    Relative,
    /// A tablet or a touch screen.
    Absolute,
    Touchpad,
    /// It has keys for the volume or the brightness, and nothing to type or point with.
    Hotkeys,
}

pub fn has(bitmap: &[u8], code: u16) -> bool {
    bitmap.get(usize::from(code / 8)).is_some_and(|byte| byte >> (code % 8) & 1 == 1)
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            name: String::new(),
            properties: [0; 8],
            keys: [0; 96],
            relative: [0; 8],
            absolute: [0; 8],
            x: Axis::default(),
            y: Axis::default(),
            slot: 0,
        }
    }
}

impl Capabilities {
    pub fn kind(&self) -> Option<DeviceKind> {
        let key = |code| has(&self.keys, code);
        let types = key(KEY_Q) && key(KEY_P) || key(KEY_KP1) && key(KEY_KP9);
        let moves = has(&self.relative, REL_X) && has(&self.relative, REL_Y);
        // An accelerometer and a joystick have these axes too, but neither of these buttons.
        let points = has(&self.absolute, ABS_X)
            && has(&self.absolute, ABS_Y)
            && (key(BTN_LEFT) || key(BTN_TOUCH));
        let is_pad =
            key(BTN_TOOL_FINGER) && !key(BTN_TOOL_PEN) && !has(&self.properties, INPUT_PROP_DIRECT);
        match () {
            () if points && is_pad => Some(DeviceKind::Touchpad),
            () if points => Some(DeviceKind::Absolute),
            () if types || moves => Some(DeviceKind::Relative),
            () => HOTKEYS.into_iter().any(key).then_some(DeviceKind::Hotkeys),
        }
    }
}

impl Axis {
    pub fn length(&self) -> f64 {
        (f64::from(self.maximum) - f64::from(self.minimum)).max(1.0)
    }

    /// From 0 at its minimum to 1 at its maximum.
    pub fn share(&self, value: i32) -> f64 {
        ((f64::from(value) - f64::from(self.minimum)) / self.length()).clamp(0.0, 1.0)
    }
}
