//! Keeps a guest's output on the terminal's screen. Control strings could put session data into the
//! window's title, the clipboard, a notification or a file, so they are dropped. Cursor movement and
//! colours pass.

const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;
/// The first byte, in UTF-8, of the C1 controls: the one-character forms of the same introducers.
const C1_LEAD: u8 = 0xc2;

#[derive(Clone, Copy, Default)]
pub enum EscapeFilter {
    #[default]
    Text,
    AfterEscape,
    AfterLead,
    /// Within a character, with this many bytes to come.
    InCharacter(u32),
    InString,
}

impl EscapeFilter {
    pub fn apply(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut passed = Vec::with_capacity(bytes.len() + 1);
        for &byte in bytes {
            *self = self.step(byte, &mut passed);
        }
        passed
    }

    fn step(self, byte: u8, passed: &mut Vec<u8>) -> Self {
        match (self, byte) {
            (_, ESC) => Self::AfterEscape,
            // A line's end also ends a string, so that garbage cannot silence the console.
            (Self::InString, BELL) => Self::Text,
            (Self::InString, ..=0x09 | 0x0b..) => Self::InString,
            (_, C1_LEAD) => Self::AfterLead,
            (_, 0xc3..=0xf4) => {
                passed.push(byte);
                Self::InCharacter(byte.leading_ones() - 1)
            }
            (Self::InCharacter(left @ 1..), 0x80..=0xbf) => {
                passed.push(byte);
                Self::InCharacter(left - 1)
            }
            // OSC, DCS, SOS, PM, APC, and the title sequence of screen and tmux.
            (Self::AfterEscape, b']' | b'P' | b'X' | b'^' | b'_' | b'k') => Self::InString,
            // A string's terminator; the full reset, with which SeaBIOS would clear the scrollback;
            // the switch away from UTF-8; and the C1 controls.
            (Self::AfterEscape, b'\\' | b'c' | b'%') | (_, 0x80..=0x9f) => Self::Text,
            (Self::AfterEscape, b' '..=b'~') => Self::pass(&[ESC, byte], passed),
            (Self::AfterLead, 0xa0..=0xbf) => Self::pass(&[C1_LEAD, byte], passed),
            // An escape before anything else is dropped: a terminal would go on waiting after it.
            _ => Self::pass(&[byte], passed),
        }
    }

    fn pass(bytes: &[u8], passed: &mut Vec<u8>) -> Self {
        passed.extend(bytes);
        Self::Text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(text: &str) -> String {
        let mut filter = EscapeFilter::default();
        String::from_utf8(text.bytes().flat_map(|byte| filter.apply(&[byte])).collect()).unwrap()
    }

    #[test]
    fn text_colours_and_movement_pass() {
        let screen = "é © ✓ \x1b[1;31mred\x1b[0m\x1b[2J\x1b7\x1b(B\r\n";
        assert_eq!(filtered(screen), screen);
    }

    #[test]
    fn titles_and_clipboard_writes_are_dropped() {
        assert_eq!(filtered("a\x1b]0;title\x07b\x1b]52;c;ZGF0YQ==\x1b\\c\x1bkname\x1b\\d"), "abcd");
    }

    #[test]
    fn no_other_spelling_starts_a_string() {
        assert_eq!(filtered("\u{9d}0;x\x07"), "0;x\x07");
        assert_eq!(filtered("\x1b\0]0;x\x07"), "\0]0;x\x07");
        assert_eq!(filtered("\x1b\x1b\\]0;x\x07"), "]0;x\x07");
    }

    #[test]
    fn the_terminal_stays_in_utf_8_and_gets_no_bare_control() {
        assert_eq!(EscapeFilter::default().apply(b"\x1b%@\x9d0;x"), b"@0;x");
        assert_eq!(filtered("\u{275d}\u{1f600}"), "\u{275d}\u{1f600}");
    }

    #[test]
    fn an_unfinished_string_ends_with_its_line() {
        assert_eq!(filtered("\x1b]garbage\nlogin: "), "\nlogin: ");
    }
}
