//! The keys that a desktop or the console would act on. The guest never gets them.

use std::collections::BTreeSet;

use lacuna_protocol::direct::SystemKey;

use crate::display::KeyInput;
use crate::modifiers::Modifiers;

const L: u16 = 38;
const FUNCTION_KEYS: [u16; 12] = [59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 87, 88];
const MUTE: u16 = 113;
const VOLUME_DOWN: u16 = 114;
const VOLUME_UP: u16 = 115;
const SCREEN_LOCK: u16 = 152;
const BRIGHTNESS_DOWN: u16 = 224;
const BRIGHTNESS_UP: u16 = 225;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyMeaning {
    Ordinary,
    Nothing,
    SwitchTo(u8),
    System(SystemKey),
}

pub struct Chords {
    can_lock: bool,
    down: BTreeSet<u16>,
    /// Those of `down` that were not passed on.
    taken: BTreeSet<u16>,
}

impl Chords {
    pub fn new(can_lock: bool) -> Self {
        Self { can_lock, down: BTreeSet::new(), taken: BTreeSet::new() }
    }

    pub fn release_all(&mut self) {
        *self = Self::new(self.can_lock);
    }

    pub fn is_repeat(&self, key: &KeyInput) -> bool {
        key.pressed && self.down.contains(&key.code)
    }

    pub fn follow(&mut self, &KeyInput { code, pressed, .. }: &KeyInput) -> KeyMeaning {
        use KeyMeaning::{Nothing, Ordinary, System};
        if !pressed {
            self.down.remove(&code);
            return if self.taken.remove(&code) { Nothing } else { Ordinary };
        }
        let is_new = self.down.insert(code);
        let Modifiers { ctrl_alt, super_key, .. } = Modifiers::among(&self.down);
        let terminal = (1..).zip(FUNCTION_KEYS).find(|(_, key)| ctrl_alt && *key == code);
        let meaning = match code {
            VOLUME_DOWN => System(SystemKey::Quieter),
            VOLUME_UP => System(SystemKey::Louder),
            BRIGHTNESS_DOWN => System(SystemKey::Dimmer),
            BRIGHTNESS_UP => System(SystemKey::Brighter),
            _ if !is_new => return if self.taken.contains(&code) { Nothing } else { Ordinary },
            MUTE => System(SystemKey::Mute),
            L if self.can_lock && (ctrl_alt || super_key) => System(SystemKey::Lock),
            SCREEN_LOCK if self.can_lock => System(SystemKey::Lock),
            _ => match terminal {
                Some((terminal, _)) => KeyMeaning::SwitchTo(terminal),
                None => return Ordinary,
            },
        };
        self.taken.insert(code);
        meaning
    }
}

#[cfg(test)]
mod tests {
    use super::KeyMeaning::{Nothing, Ordinary, SwitchTo, System};
    use super::*;

    /// A negative code is a release.
    fn last_meaning(can_lock: bool, codes: &[i16]) -> KeyMeaning {
        let mut chords = Chords::new(can_lock);
        let key = |code: &i16| KeyInput {
            code: code.unsigned_abs(),
            pressed: *code > 0,
            is_synthetic: false,
            text: "",
        };
        codes.iter().map(|code| chords.follow(&key(code))).last().unwrap()
    }

    #[test]
    fn only_the_whole_chord_switches() {
        assert_eq!(last_meaning(true, &[29, 56, 60]), SwitchTo(2));
        assert_eq!(last_meaning(true, &[56, 97, 88]), SwitchTo(12));
        for others in [&[56, 62][..], &[29, 100, 60], &[29, 56, -29, 60], &[60, 29, 56, 60]] {
            assert_eq!(last_meaning(true, others), Ordinary);
        }
    }

    #[test]
    fn a_chord_acts_once_and_its_release_is_not_passed_on() {
        assert_eq!(last_meaning(true, &[29, 56, 60, 60]), Nothing);
        assert_eq!(last_meaning(true, &[29, 56, 60, -29, -60]), Nothing);
        assert_eq!(last_meaning(true, &[29, 56, 60, -29]), Ordinary);
    }

    #[test]
    fn the_volume_repeats_and_mute_does_not() {
        assert_eq!(last_meaning(true, &[115, 115]), System(SystemKey::Louder));
        assert_eq!(last_meaning(true, &[113, 113]), Nothing);
    }

    #[test]
    fn the_lock_keys_go_to_the_guest_where_nothing_can_lock() {
        let meanings = [true, false].map(|can_lock| last_meaning(can_lock, &[125, 38]));
        assert_eq!(meanings, [System(SystemKey::Lock), Ordinary]);
    }
}
