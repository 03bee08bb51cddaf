//! An i8042 controller with a PS/2 keyboard, which is what boot menus can read. It has no mouse.

mod scancodes;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::device::{AddressRange, BusDevice, Region, WriteEffect};
use crate::layout::{
    KEYBOARD_COMMAND_PORT, KEYBOARD_DATA_PORT, KEYBOARD_LINE, KEYBOARD_RESET_COMMAND,
};
use crate::state::{DeviceModel, EncodedState};
use crate::wiring::Interrupts;

const DATA_PORT: Region = Region::Fixed(0);

/// Past so many unread bytes, presses are dropped. Releases never are.
const MAX_TYPED: usize = 4096;
const MAX_REPLIES: usize = 16;
const LONGEST_UNREAD: Duration = Duration::from_secs(2);

// The controller's mode.
const INTERRUPTS: u8 = 1 << 0;
const SELF_TESTED: u8 = 1 << 2;
const KEYBOARD_OFF: u8 = 1 << 4;
const MOUSE_OFF: u8 = 1 << 5;
const TRANSLATES: u8 = 1 << 6;

const WRITE_MODE: u8 = 0x60;
const ECHO_AS_KEYBOARD: u8 = 0xd2;
const SELECT_SET: u8 = 0xf0;
const ACKNOWLEDGE: u8 = 0xfa;
const RESEND: u8 = 0xfe;

#[derive(Clone, Serialize, Deserialize)]
struct KeyboardState {
    mode: u8,
    /// Commands that wait for their argument: the controller's, and the keyboard's.
    controller_command: Option<u8>,
    keyboard_command: Option<u8>,
    is_scanning: bool,
    set: u8,
    /// The byte at the data port, and whether it is still unread.
    latched: u8,
    is_full: bool,
    replies: VecDeque<u8>,
    typed: VecDeque<u8>,
    held: BTreeSet<u16>,
}

impl Default for KeyboardState {
    /// As firmware leaves it, for a kernel that boots without one.
    fn default() -> Self {
        Self {
            mode: SELF_TESTED | MOUSE_OFF | TRANSLATES,
            controller_command: None,
            keyboard_command: None,
            is_scanning: true,
            set: 2,
            latched: 0,
            is_full: false,
            replies: VecDeque::new(),
            typed: VecDeque::new(),
            held: BTreeSet::new(),
        }
    }
}

pub struct Ps2Keyboard {
    state: KeyboardState,
    interrupts: Arc<dyn Interrupts>,
    /// When the first key was typed since the guest last read a byte.
    unread_since: Option<Instant>,
}

impl Ps2Keyboard {
    pub fn new(interrupts: Arc<dyn Interrupts>) -> Self {
        Self { state: KeyboardState::default(), interrupts, unread_since: None }
    }

    /// Whether the guest seems to have no driver for it.
    pub fn is_ignored(&self) -> bool {
        self.unread_since.is_some_and(|it| it.elapsed() > LONGEST_UNREAD)
    }

    pub fn key(&mut self, code: u16, pressed: bool) {
        self.unread_since = self.unread_since.or(pressed.then(Instant::now));
        let state = &mut self.state;
        let bytes = scancodes::bytes(code, pressed, state.mode & TRANSLATES != 0 || state.set == 1);
        let has_room = state.is_scanning && state.typed.len() < MAX_TYPED && !bytes.is_empty();
        if pressed && has_room {
            state.held.insert(code);
        }
        if if pressed { has_room } else { state.held.remove(&code) } {
            state.typed.extend(bytes);
        }
        self.advance();
    }

    pub fn release_all(&mut self) {
        self.state.held.clone().into_iter().for_each(|code| self.key(code, false));
    }

    fn read_status(&self) -> u8 {
        const UNLOCKED: u8 = 1 << 4;
        u8::from(self.state.is_full) | self.state.mode & SELF_TESTED | UNLOCKED
    }

    fn read_data(&mut self) -> u8 {
        let byte = self.state.latched;
        self.unread_since = None;
        // The line is edge-triggered, so it falls between two bytes.
        self.state.is_full = false;
        self.interrupts.set_line(KEYBOARD_LINE, false);
        self.advance();
        byte
    }

    fn write_command(&mut self, command: u8) {
        let state = &mut self.state;
        state.controller_command = None;
        match command {
            0x20 => state.reply(&[state.mode]),
            WRITE_MODE | 0xd1..=0xd4 => state.controller_command = Some(command),
            0xa7 => state.mode |= MOUSE_OFF,
            0xa8 => state.mode &= !MOUSE_OFF,
            // The tests of the mouse's port, of itself, and of the keyboard's port.
            0xa9 => state.reply(&[0xff]),
            0xaa => state.reply(&[0x55]),
            0xab => state.reply(&[0]),
            0xad => state.mode |= KEYBOARD_OFF,
            0xae => state.mode &= !KEYBOARD_OFF,
            // Its output port: not in reset, and with address line 20.
            0xd0 => state.reply(&[0x03]),
            _ => {}
        }
        self.advance();
    }

    fn write_data(&mut self, byte: u8) {
        let state = &mut self.state;
        match state.controller_command.take() {
            Some(WRITE_MODE) => state.mode = byte,
            Some(ECHO_AS_KEYBOARD) => state.reply(&[byte]),
            Some(_) => {}
            None => state.tell_keyboard(byte),
        }
        self.advance();
    }

    fn advance(&mut self) {
        let state = &mut self.state;
        // The keyboard is silent while it waits for an argument.
        let may_type = state.mode & KEYBOARD_OFF == 0 && state.keyboard_command.is_none();
        if !state.is_full {
            let next = state.replies.pop_front();
            if let Some(byte) = next.or_else(|| may_type.then(|| state.typed.pop_front())?) {
                (state.latched, state.is_full) = (byte, true);
            }
        }
        self.interrupts.set_line(KEYBOARD_LINE, state.is_full && state.mode & INTERRUPTS != 0);
    }

    fn set_state(&mut self, state: KeyboardState) {
        self.state = state;
        self.advance();
    }
}

impl BusDevice for Mutex<Ps2Keyboard> {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "i8042", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        [KEYBOARD_DATA_PORT, KEYBOARD_COMMAND_PORT].map(|port| AddressRange::ports(port, 1)).into()
    }

    fn read(&self, region: Region, _: u64, data: &mut [u8]) {
        match (region, data) {
            (DATA_PORT, [byte]) => *byte = self.lock().read_data(),
            (_, [byte]) => *byte = self.lock().read_status(),
            _ => {}
        }
    }

    fn write(&self, region: Region, _: u64, data: &[u8]) -> Option<WriteEffect> {
        match (region, data) {
            (DATA_PORT, &[byte]) => self.lock().write_data(byte),
            (_, [KEYBOARD_RESET_COMMAND]) => return Some(WriteEffect::Reset),
            (_, &[command]) => self.lock().write_command(command),
            _ => {}
        }
        None
    }

    fn reset(&self) {
        self.lock().set_state(KeyboardState::default());
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.lock().state)
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        state.decode().map(|state| self.lock().set_state(state))
    }

    /// The window is a new one, in which no key is down.
    fn after_restore(&self) {
        self.lock().release_all();
    }
}

impl KeyboardState {
    fn reply(&mut self, bytes: &[u8]) {
        self.replies.extend(bytes.iter().take(MAX_REPLIES.saturating_sub(self.replies.len())));
    }

    fn tell_keyboard(&mut self, byte: u8) {
        self.mode &= !KEYBOARD_OFF;
        let translates = self.mode & TRANSLATES != 0;
        match (self.keyboard_command.take(), byte) {
            (Some(SELECT_SET), 0) => {
                let translated = if self.set == 1 { 0x43 } else { 0x41 };
                self.reply(&[ACKNOWLEDGE, if translates { translated } else { self.set }]);
            }
            (Some(SELECT_SET), 1 | 2) => {
                self.set = byte;
                self.reply(&[ACKNOWLEDGE]);
            }
            (Some(SELECT_SET), _) => self.reply(&[RESEND]),
            // The lights and the repeat rate stay the host's.
            (Some(_), _) => self.reply(&[ACKNOWLEDGE]),
            (None, 0xed | SELECT_SET | 0xf3) => {
                self.keyboard_command = Some(byte);
                self.reply(&[ACKNOWLEDGE]);
            }
            (None, 0xee) => self.reply(&[0xee]),
            (None, 0xf2) => self.reply(&[ACKNOWLEDGE, 0xab, if translates { 0x41 } else { 0x83 }]),
            // Enable, disable, and the defaults.
            (None, 0xf4..=0xf6) => {
                self.is_scanning = byte != 0xf5;
                self.reply(&[ACKNOWLEDGE]);
            }
            (None, 0xff) => {
                *self = Self { mode: self.mode, ..Self::default() };
                self.reply(&[ACKNOWLEDGE, 0xaa]);
            }
            _ => self.reply(&[RESEND]),
        }
    }
}
