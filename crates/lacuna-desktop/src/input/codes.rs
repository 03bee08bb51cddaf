//! Linux's event types and codes, from `input-event-codes.h`.

pub const EV_SYN: u16 = 0;
pub const EV_KEY: u16 = 1;
pub const EV_REL: u16 = 2;
pub const EV_ABS: u16 = 3;

pub const SYN_REPORT: u16 = 0;
pub const SYN_DROPPED: u16 = 3;

pub const KEY_Q: u16 = 16;
pub const KEY_P: u16 = 25;
pub const KEY_KP9: u16 = 73;
pub const KEY_KP1: u16 = 79;
/// Mute, the volume, the screen's lock, the brightness, and the microphone's mute.
pub const HOTKEYS: [u16; 7] = [113, 114, 115, 152, 224, 225, 248];

pub const BTN_MISC: u16 = 0x100;
pub const BTN_LEFT: u16 = 0x110;
pub const BTN_RIGHT: u16 = 0x111;
pub const BTN_MIDDLE: u16 = 0x112;
pub const BTN_SIDE: u16 = 0x113;
pub const BTN_EXTRA: u16 = 0x114;
pub const BTN_TOOL_PEN: u16 = 0x140;
pub const BTN_TOOL_FINGER: u16 = 0x145;
pub const BTN_TOUCH: u16 = 0x14a;
pub const BTN_STYLUS: u16 = 0x14b;
pub const KEY_OK: u16 = 0x160;

pub const REL_X: u16 = 0;
pub const REL_Y: u16 = 1;
pub const REL_HWHEEL: u16 = 6;
pub const REL_WHEEL: u16 = 8;

pub const ABS_X: u16 = 0;
pub const ABS_Y: u16 = 1;
pub const ABS_MT_SLOT: u16 = 0x2f;
pub const ABS_MT_POSITION_X: u16 = 0x35;
pub const ABS_MT_POSITION_Y: u16 = 0x36;
pub const ABS_MT_TOOL_TYPE: u16 = 0x37;
pub const ABS_MT_TRACKING_ID: u16 = 0x39;
pub const MT_TOOL_PALM: i32 = 2;

pub const INPUT_PROP_DIRECT: u16 = 1;
pub const INPUT_PROP_BUTTONPAD: u16 = 2;

/// It is session data, so it has no `Debug`.
#[derive(Clone, Copy)]
pub struct RawEvent {
    pub kind: u16,
    pub code: u16,
    pub value: i32,
}

impl RawEvent {
    pub fn decode([k0, k1, c0, c1, value @ ..]: [u8; 8]) -> Self {
        let [kind, code] = [[k0, k1], [c0, c1]].map(u16::from_ne_bytes);
        Self { kind, code, value: i32::from_ne_bytes(value) }
    }
}
