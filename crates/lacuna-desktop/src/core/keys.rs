//! Which keys the guest thinks are down, and the chords that are Lacuna's own. A key goes by Linux's code for its
//! place, so the guest's layout decides what it types.

use std::collections::BTreeSet;

use lacuna_protocol::chord::Chord;

use super::command::{COMMANDS, Command};
use crate::modifiers::{Modifiers, is_ctrl_or_alt};

pub const ESCAPE: u16 = 1;
pub const ENTER: [u16; 2] = [28, 96];
pub const BACKSPACE: u16 = 14;
pub const TAB: u16 = 15;
pub const F7: u16 = 65;
pub const HOME: u16 = 102;
pub const UP: u16 = 103;
pub const PAGE_UP: u16 = 104;
pub const LEFT: u16 = 105;
pub const RIGHT: u16 = 106;
pub const END: u16 = 107;
pub const DOWN: u16 = 108;
pub const PAGE_DOWN: u16 = 109;
pub const DELETE: u16 = 111;
const F: u16 = 33;

/// Whether it is among a keyboard's ordinary keys, and no part of a chord.
pub fn is_for_typing(code: u16) -> bool {
    (ESCAPE..=DELETE).contains(&code) && !is_ctrl_or_alt(code)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyAction {
    Panic,
    ToggleFullScreen,
    Run(Command),
    /// A press that is for the dialog.
    Answer,
    Forward,
    Nothing,
}

#[derive(Default)]
pub struct KeyState {
    down: BTreeSet<u16>,
    down_in_guest: BTreeSet<u16>,
    switch: Chord,
}

impl KeyState {
    /// Whether the last change ended the chord that hands the USB keyboard over. A change of focus makes
    /// up events, as when the desktop takes the L of Ctrl+Alt+L, and those count as another key.
    pub fn ends_switch(&mut self, is_made_up: bool) -> bool {
        if is_made_up {
            self.switch.follow(&[0].into());
        }
        self.switch.follow(&self.down)
    }

    pub fn press(&mut self, code: u16, is_asking: bool) -> KeyAction {
        let is_new = self.down.insert(code);
        let Modifiers { ctrl_alt, shift, .. } = Modifiers::among(&self.down);
        match code {
            BACKSPACE if ctrl_alt && shift => KeyAction::Panic,
            _ if self.down_in_guest.contains(&code) => KeyAction::Forward,
            // These repeat in a dialog. A held Enter must not answer the next question too.
            BACKSPACE | HOME..=DELETE if is_asking => KeyAction::Answer,
            _ if !is_new => KeyAction::Nothing,
            F if ctrl_alt && !shift => KeyAction::ToggleFullScreen,
            _ => match COMMANDS.iter().find(|it| ctrl_alt && !shift && it.code == code) {
                Some(entry) => KeyAction::Run(entry.command),
                None if is_asking => KeyAction::Answer,
                None => {
                    self.down_in_guest.insert(code);
                    KeyAction::Forward
                }
            },
        }
    }

    /// A key that went down in another window. It counts toward a chord, and the guest never hears
    /// of it.
    pub fn note_held(&mut self, code: u16) {
        self.down.insert(code);
    }

    /// Returns whether the guest has to hear of it.
    pub fn release(&mut self, code: u16) -> bool {
        self.down.remove(&code);
        self.down_in_guest.remove(&code)
    }

    /// Returns the keys to release in the guest.
    pub fn take_from_guest(&mut self) -> BTreeSet<u16> {
        std::mem::take(&mut self.down_in_guest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V: u16 = 47;

    fn last_action(codes: &[u16], is_asking: bool) -> KeyAction {
        let mut keys = KeyState::default();
        codes.iter().map(|&code| keys.press(code, is_asking)).last().unwrap()
    }

    #[test]
    fn only_the_whole_chord_is_the_panic_key_and_a_dialog_does_not_stop_it() {
        assert_eq!(last_action(&[97, 56, 42, BACKSPACE], true), KeyAction::Panic);
        assert_eq!(last_action(&[29, 56, BACKSPACE], false), KeyAction::Forward);
        assert_eq!(last_action(&[29, 100, 42, BACKSPACE], false), KeyAction::Forward);
    }

    #[test]
    fn each_command_has_its_own_chord_and_with_shift_or_right_alt_the_guest_gets_it() {
        for entry in &COMMANDS {
            assert_eq!(last_action(&[29, 56, entry.code], false), KeyAction::Run(entry.command));
            assert_eq!(last_action(&[29, 56, 42, entry.code], false), KeyAction::Forward);
            assert_eq!(last_action(&[29, 100, entry.code], false), KeyAction::Forward);
        }
    }

    #[test]
    fn a_shortcut_of_the_desktops_does_not_hand_the_keyboard_over() {
        let switches = |is_made_up| {
            let mut keys = KeyState::default();
            for code in [29, 56] {
                keys.press(code, false);
                keys.ends_switch(false);
            }
            [29, 56].map(|code| (keys.release(code), keys.ends_switch(is_made_up)).1)
        };
        assert_eq!([switches(false), switches(true)], [[false, true], [false; 2]]);
    }

    #[test]
    fn a_held_key_repeats_in_the_guest_but_not_as_a_chord_or_an_answer() {
        assert_eq!(last_action(&[F, F], false), KeyAction::Forward);
        assert_eq!(last_action(&[29, 56, F], false), KeyAction::ToggleFullScreen);
        assert_eq!(last_action(&[29, 56, F, F], false), KeyAction::Nothing);
        assert_eq!(
            [&[29, 56, V][..], &[29, 56, V, V]].map(|it| last_action(it, false)),
            [KeyAction::Run(Command::Paste), KeyAction::Nothing]
        );

        let mut keys = KeyState::default();
        keys.press(ENTER[0], false);
        assert_eq!(keys.take_from_guest(), [ENTER[0]].into());
        assert_eq!(keys.press(ENTER[0], true), KeyAction::Nothing);
        assert!(!keys.release(ENTER[0]));
        assert_eq!(keys.press(ENTER[0], true), KeyAction::Answer);
    }
}
