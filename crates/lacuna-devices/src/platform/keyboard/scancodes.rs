//! What a PS/2 keyboard sends for each of Linux's key codes.

const PAUSE: u16 = 119;
const EXTENDED: u8 = 0xe0;

/// The code in set 2 of each code in set 1, up to the Windows keys.
const SET_2: [u8; 0x60] = [
    0x00, 0x76, 0x16, 0x1e, 0x26, 0x25, 0x2e, 0x36, 0x3d, 0x3e, 0x46, 0x45, 0x4e, 0x55, 0x66, 0x0d,
    0x15, 0x1d, 0x24, 0x2d, 0x2c, 0x35, 0x3c, 0x43, 0x44, 0x4d, 0x54, 0x5b, 0x5a, 0x14, 0x1c, 0x1b,
    0x23, 0x2b, 0x34, 0x33, 0x3b, 0x42, 0x4b, 0x4c, 0x52, 0x0e, 0x12, 0x5d, 0x1a, 0x22, 0x21, 0x2a,
    0x32, 0x31, 0x3a, 0x41, 0x49, 0x4a, 0x59, 0x7c, 0x11, 0x29, 0x58, 0x05, 0x06, 0x04, 0x0c, 0x03,
    0x0b, 0x83, 0x0a, 0x01, 0x09, 0x77, 0x7e, 0x6c, 0x75, 0x7d, 0x7b, 0x6b, 0x73, 0x74, 0x79, 0x69,
    0x72, 0x7a, 0x70, 0x71, 0x84, 0x60, 0x61, 0x78, 0x07, 0x0f, 0x17, 0x1f, 0x27, 0x2f, 0x37, 0x3f,
];

/// Whether the key has the prefix, and its codes in sets 1 and 2.
fn codes(key: u16) -> Option<(bool, u8, u8)> {
    let usual = |is_extended, code: u8| Some((is_extended, code, SET_2[usize::from(code)]));
    let extended = |code| usual(true, code);
    match key {
        // Linux numbered these after set 1.
        1..=83 | 86..=88 => usual(false, key.to_le_bytes()[0]),
        // Japanese and Brazilian keys.
        89 => Some((false, 0x73, 0x51)),
        92 => Some((false, 0x79, 0x64)),
        93 => Some((false, 0x70, 0x13)),
        94 => Some((false, 0x7b, 0x67)),
        121 => Some((false, 0x7e, 0x6d)),
        124 => Some((false, 0x7d, 0x6a)),
        // The keypad's Enter, right Ctrl, the keypad's slash, Print Screen, right Alt.
        96..=100 => extended([0x1c, 0x1d, 0x35, 0x37, 0x38][usize::from(key - 96)]),
        // Home, Up, Page Up, Left, Right, End, Down, Page Down, Insert, Delete.
        102..=111 => extended(
            [0x47, 0x48, 0x49, 0x4b, 0x4d, 0x4f, 0x50, 0x51, 0x52, 0x53][usize::from(key - 102)],
        ),
        // Mute, and the volume.
        113..=115 => extended([0x20, 0x2e, 0x30][usize::from(key - 113)]),
        // The keypad's equals sign.
        117 => usual(false, 0x59),
        // The two logo keys, and Menu.
        125..=127 => extended(0x5b + (key - 125).to_le_bytes()[0]),
        // Next, play, previous, stop.
        163..=166 => extended([0x19, 0x22, 0x10, 0x24][usize::from(key - 163)]),
        _ => None,
    }
}

/// Empty for a key that such keyboards lack.
pub fn bytes(key: u16, pressed: bool, in_set_1: bool) -> Vec<u8> {
    if key == PAUSE {
        // It sends its release with its press.
        let both: &[u8] = if in_set_1 {
            b"\xe1\x1d\x45\xe1\x9d\xc5"
        } else {
            b"\xe1\x14\x77\xe1\xf0\x14\xf0\x77"
        };
        return if pressed { both.into() } else { Vec::new() };
    }
    let Some((is_extended, first, second)) = codes(key) else { return Vec::new() };
    let code: &[u8] = match (in_set_1, pressed) {
        (true, true) => &[first],
        (true, false) => &[first | 0x80],
        (false, true) => &[second],
        (false, false) => &[0xf0, second],
    };
    is_extended.then_some(EXTENDED).iter().chain(code).copied().collect()
}
