//! Describes the window as a monitor. Without this, Linux rounds the width, and knows no scale.

use lacuna_protocol::desktop::DisplayMode;

/// The largest side that a detailed timing can hold.
pub const MAX_SIDE: u32 = 4095;
const BLANKING: [u32; 2] = [160, 32];

/// The low bytes of two twelve-bit numbers, and then their high nibbles.
fn pack(first: u32, second: u32) -> [u8; 3] {
    let [first_low, first_high, ..] = first.to_le_bytes();
    let [second_low, second_high, ..] = second.to_le_bytes();
    [first_low, second_low, first_high << 4 | second_high & 0xf]
}

fn text(kind: u8, text: &[u8; 13]) -> Vec<u8> {
    [&[0, 0, 0, kind, 0][..], text].concat()
}

pub fn describe(DisplayMode { size, dots_per_inch }: DisplayMode) -> Vec<u8> {
    let dots_per_inch = u32::from(dots_per_inch).max(48);
    let millimetres = [size.width, size.height].map(|dots| dots * 254 / (10 * dots_per_inch));
    let centimetres = millimetres.map(|side| u8::try_from(side / 10).unwrap_or(u8::MAX).max(1));
    let dots_per_second = (size.width + BLANKING[0]) * (size.height + BLANKING[1]) * 60;
    let clock = u16::try_from(dots_per_second.div_ceil(10_000)).unwrap_or(u16::MAX);
    let mut edid = [
        &b"\0\xff\xff\xff\xff\xff\xff\0"[..],
        // The maker "LCN", product 1, no serial number, made in 2026; version 1.4; digital.
        &[0x30, 0x6e, 1, 0, 0, 0, 0, 0, 1, 36, 1, 4, 0xa0],
        &centimetres,
        // Gamma 2.2; sRGB, and the first timing is the native one; sRGB's primaries.
        &[120, 0x06, 0xee, 0x91, 0xa3, 0x54, 0x4c, 0x99, 0x26, 0x0f, 0x50, 0x54],
        // For systems that cannot resize: 640x480, 800x600 and 1024x768; 1280x800 and 1920x1080.
        &[0x21, 0x08, 0, 0x81, 0x00, 0xd1, 0xc0],
        &[1; 12],
        &clock.to_le_bytes(),
        &pack(size.width, BLANKING[0]),
        &pack(size.height, BLANKING[1]),
        // The sync pulses' places and lengths.
        &[48, 32, 0x35, 0],
        &pack(millimetres[0], millimetres[1]),
        &[0, 0, 0x18],
        &text(0xfc, b"Lacuna\n      "),
        &text(0x10, &[0; 13]).repeat(2),
        &[0],
    ]
    .concat();
    edid.push(edid.iter().fold(0_u8, |sum, &byte| sum.wrapping_sub(byte)));
    edid
}
