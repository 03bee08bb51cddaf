//! Describes the window as a monitor. Without this, Linux rounds the width, and knows no scale.
//! The fields are those of `struct edid` in Linux's `drm_edid.h`.

use lacuna_protocol::desktop::DisplayMode;

/// The largest side that a detailed timing can hold.
pub const MAX_SIDE: u32 = 4095;

const HEADER: &[u8] = b"\0\xff\xff\xff\xff\xff\xff\0";
/// The maker "LCN", product 1, no serial number, made in the first week of 2026.
const PRODUCT_ID: &[u8] = &[0x30, 0x6e, 1, 0, 0, 0, 0, 0, 1, 36];
const VERSION_AND_REVISION: &[u8] = &[1, 4];
const INPUT_DIGITAL_DEPTH_8: u8 = 0xa0;
const GAMMA_2_2: u8 = 120;
const FEATURE_PREFERRED_TIMING: u8 = 1 << 1;
const FEATURE_STANDARD_COLOR: u8 = 1 << 2;
/// sRGB's.
const COLOR_CHARACTERISTICS: &[u8] = &[0xee, 0x91, 0xa3, 0x54, 0x4c, 0x99, 0x26, 0x0f, 0x50, 0x54];
/// For systems that cannot resize: 640x480, 800x600 and 1024x768.
const ESTABLISHED_TIMINGS: &[u8] = &[0x21, 0x08, 0];
/// 1280x800, 1920x1080, and six that are unused.
const STANDARD_TIMINGS: &[u8] = &[0x81, 0x00, 0xd1, 0xc0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1];
const EXTENSIONS: u8 = 0;

const HBLANK: u32 = 160;
const VBLANK: u32 = 32;
/// 48 and 32 pixels, and 3 and 5 lines.
const SYNC_OFFSETS_AND_PULSE_WIDTHS: &[u8] = &[48, 32, 0x35, 0];
const BORDERS: &[u8] = &[0, 0];
const SEPARATE_SYNC: u8 = 3 << 3;
const MONITOR_NAME: u8 = 0xfc;
const DUMMY_DESCRIPTOR: u8 = 0x10;

/// The low bytes of two twelve-bit numbers, and then their high nibbles.
fn pack(first: u32, second: u32) -> [u8; 3] {
    let [first_low, first_high, ..] = first.to_le_bytes();
    let [second_low, second_high, ..] = second.to_le_bytes();
    [first_low, second_low, first_high << 4 | second_high & 0xf]
}

fn descriptor(tag: u8, data: &[u8; 13]) -> Vec<u8> {
    [&[0, 0, 0, tag, 0][..], data].concat()
}

pub fn describe(DisplayMode { size, dots_per_inch }: DisplayMode) -> Vec<u8> {
    let dots_per_inch = u32::from(dots_per_inch).max(48);
    let size_mm = [size.width, size.height].map(|dots| dots * 254 / (10 * dots_per_inch));
    let [width_cm, height_cm] = size_mm.map(|mm| u8::try_from(mm / 10).unwrap_or(u8::MAX).max(1));
    let features = FEATURE_PREFERRED_TIMING | FEATURE_STANDARD_COLOR;
    let dots_per_second = (size.width + HBLANK) * (size.height + VBLANK) * 60;
    let pixel_clock = u16::try_from(dots_per_second.div_ceil(10_000)).unwrap_or(u16::MAX);
    let mut edid = [
        HEADER,
        PRODUCT_ID,
        VERSION_AND_REVISION,
        &[INPUT_DIGITAL_DEPTH_8, width_cm, height_cm, GAMMA_2_2, features],
        COLOR_CHARACTERISTICS,
        ESTABLISHED_TIMINGS,
        STANDARD_TIMINGS,
        // The detailed timing, which is the preferred one.
        &pixel_clock.to_le_bytes(),
        &pack(size.width, HBLANK),
        &pack(size.height, VBLANK),
        SYNC_OFFSETS_AND_PULSE_WIDTHS,
        &pack(size_mm[0], size_mm[1]),
        BORDERS,
        &[SEPARATE_SYNC],
        &descriptor(MONITOR_NAME, b"Lacuna\n      "),
        &descriptor(DUMMY_DESCRIPTOR, &[0; 13]).repeat(2),
        &[EXTENSIONS],
    ]
    .concat();
    edid.push(edid.iter().fold(0_u8, |sum, &byte| sum.wrapping_sub(byte)));
    edid
}
