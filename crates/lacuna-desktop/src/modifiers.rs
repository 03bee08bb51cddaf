//! The modifiers of Lacuna's own chords, by Linux's codes.

use std::collections::BTreeSet;

const CTRL: [u16; 2] = [29, 97];
const SHIFT: [u16; 2] = [42, 54];
const SUPER: [u16; 2] = [125, 126];
/// The left Alt. Many layouts need the right one for letters.
const ALT: u16 = 56;

pub fn is_ctrl_or_alt(code: u16) -> bool {
    CTRL.contains(&code) || code == ALT
}

pub struct Modifiers {
    pub ctrl_alt: bool,
    pub shift: bool,
    pub super_key: bool,
}

impl Modifiers {
    pub fn among(down: &BTreeSet<u16>) -> Self {
        let either = |pair: [u16; 2]| pair.iter().any(|code| down.contains(code));
        let ctrl_alt = either(CTRL) && down.contains(&ALT);
        Self { ctrl_alt, shift: either(SHIFT), super_key: either(SUPER) }
    }
}
