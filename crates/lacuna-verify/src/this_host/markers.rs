//! Markers that are random numbers, and the forms that they take in memory. A search decodes memory into numbers and
//! compares those, so it never holds what it seeks. `kernel-patches/scan/forms.c` does the same in the kernel.

pub use lacuna_erase::module::scan::MARKERS;
use serde::{Deserialize, Serialize};

/// These lie in the same places on English, French and German keyboards.
const ALPHABET: &str = "ertuiopsdfghjklc";
const KEY_CODES: &[u8] = &[18, 19, 20, 22, 23, 24, 25, 31, 32, 33, 34, 35, 36, 37, 38, 46];
const KEYS: u32 = 10;

/// As `enum lacuna_scan_form` numbers and describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    Text,
    /// Black and white pixels in any format of 32 bits, or the frames of a square wave.
    Words,
    /// Those pixels as the screen's buffer has them, and nothing else in a session does.
    OpaqueWords,
    Letters,
    KeyEvents,
}

#[derive(Clone, Copy)]
pub struct Marker {
    /// Its place among the scanner's.
    pub index: usize,
    pub value: u64,
}

impl Marker {
    /// The shell expression that gives its text.
    pub fn text_in_shell(self) -> String {
        format!("$(printf %08x%08x {} {})", self.value >> 32, self.value & 0xffff_ffff)
    }

    /// The shell expression that gives its letters, each with a space after it.
    pub fn keys_in_shell(self) -> String {
        let text = self.text_in_shell();
        format!("$(echo {text} | tail -c {} | sed 's/./& /g' | tr 0-9a-f {ALPHABET})", KEYS + 1)
    }

    /// The command that prints its words for ever. In `zero` and `one`, `z` is the byte 0, and `f` is 0xff.
    pub fn words_in_shell(self, zero: &str, one: &str) -> String {
        let word = |bit: u32| if self.value >> bit & 1 == 1 { one } else { zero };
        let words: String = (0..u64::BITS).rev().map(word).collect();
        format!(r"yes {words} | tr -d '\n' | tr fz '\377\000'")
    }

    /// Fills a buffer with its text. The caller wipes that.
    pub fn fill(self, buffer: &mut [u8]) {
        for (byte, digit) in buffer.iter_mut().zip((0..16).rev().cycle()) {
            *byte = b"0123456789abcdef"[lacuna_erase::to_usize(self.value >> (4 * digit) & 0xf)];
        }
    }
}

/// The copies of each of the scanner's markers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts(pub [usize; MARKERS]);

impl Counts {
    pub fn of(&self, markers: &[Marker]) -> usize {
        markers.iter().map(|marker| self.0[marker.index]).sum()
    }

    pub fn plus(self, more: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + more.0[index]))
    }
}

/// The last symbols of one form that were read, and how many of them came in a row.
#[derive(Clone, Copy, Default)]
struct Window {
    value: u64,
    run: u32,
}

/// Counts markers in bytes that come piece by piece.
pub struct Counter<'a> {
    markers: &'a [u64; MARKERS],
    windows: Vec<(Form, Window)>,
    pub counts: Counts,
}

impl<'a> Counter<'a> {
    pub fn new(markers: &'a [u64; MARKERS], forms: &[Form]) -> Self {
        let windows = forms.iter().map(|form| (*form, Window::default())).collect();
        Self { markers, windows, counts: Counts::default() }
    }

    /// Each piece but the last is a whole number of pages.
    pub fn add(&mut self, bytes: &[u8]) {
        let mut count = |value: u64, bits: u32| {
            for (count, marker) in self.counts.0.iter_mut().zip(self.markers) {
                *count += usize::from((marker ^ value) << (u64::BITS - bits) == 0);
            }
        };
        let letter = |&[byte]: &[u8; 1]| index_of(ALPHABET.as_bytes(), byte);
        let opaque = |word: &[u8; 4]| bit(word).filter(|_| word[3] >= 0xc0);
        for (form, window) in &mut self.windows {
            match form {
                Form::Text => window.decode(bytes, 16, 4, digit, &mut count),
                Form::Words => window.decode(bytes, 64, 1, bit, &mut count),
                Form::OpaqueWords => window.decode(bytes, 64, 1, opaque, &mut count),
                Form::Letters => window.decode(bytes, KEYS, 4, letter, &mut count),
                Form::KeyEvents => window.decode_presses(bytes, &mut count),
            }
        }
    }
}

fn index_of(alphabet: &[u8], byte: u8) -> Option<u64> {
    alphabet.iter().position(|it| *it == byte).map(|index| index as u64)
}

fn digit(&[byte]: &[u8; 1]) -> Option<u64> {
    match byte {
        b'0'..=b'9' => Some((byte - b'0').into()),
        b'a'..=b'f' => Some((byte - b'a' + 10).into()),
        _ => None,
    }
}

fn bit(word: &[u8; 4]) -> Option<u64> {
    matches!(word[1], 0 | 0xff).then_some((word[1] & 1).into())
}

impl Window {
    /// Returns whether that completes a value, other than the one that a run of equal symbols repeats.
    fn push(&mut self, symbol: u64, symbols: u32, bits: u32) -> bool {
        let before = self.value;
        *self = Self { value: before << bits | symbol, run: symbols.min(self.run + 1) };
        self.run == symbols && self.value != before
    }

    /// A marker is `symbols` units, each of which gives `bits` of its value.
    fn decode<const UNIT: usize>(
        &mut self,
        bytes: &[u8],
        symbols: u32,
        bits: u32,
        symbol_of: impl Fn(&[u8; UNIT]) -> Option<u64>,
        count: &mut impl FnMut(u64, u32),
    ) {
        let (units, length, mut at) = (bytes.as_chunks().0, symbols as usize, 0);
        while let Some(unit) = units.get(at) {
            if let Some(symbol) = symbol_of(unit) {
                if self.push(symbol, symbols, bits) {
                    count(self.value, symbols * bits);
                }
            } else {
                self.run = 0;
                // No marker fits between two such units.
                while units.get(at + length).is_some_and(|far| symbol_of(far).is_none()) {
                    at += length;
                }
            }
            at += 1;
        }
    }

    /// Other events lie between the presses, and a ring that has wrapped around starts at any of the keys.
    fn decode_presses(&mut self, bytes: &[u8], count: &mut impl FnMut(u64, u32)) {
        const BITS: u32 = 4 * KEYS;
        for event in bytes.as_chunks().0 {
            if let [1, 0, code, 0, 1, 0, 0, 0] = *event
                && index_of(KEY_CODES, code).is_some_and(|symbol| self.push(symbol, KEYS, 4))
            {
                let keys = self.value % (1 << BITS);
                (0..BITS).step_by(4).for_each(|by| count(keys >> by | keys << (BITS - by), BITS));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use lacuna_erase::PAGE;

    use super::*;

    const MARKER: Marker = Marker { index: 3, value: 0xf00d_0123_89ab_5e7c };

    /// Searches noise, with these bytes at the offset, a page at a time.
    fn count(form: Form, bytes: &[u8], offset: usize) -> usize {
        let mut markers = std::array::from_fn(|index| 0x9e37_79b9_7f4a_7c15 >> index);
        markers[MARKER.index] = MARKER.value;
        let mut memory: Vec<_> =
            b"0a\0\0\xff\xffzerz".iter().copied().cycle().take(3 * PAGE).collect();
        memory[offset..][..bytes.len()].copy_from_slice(bytes);
        let mut counter = Counter::new(&markers, &[form]);
        memory.chunks(PAGE).for_each(|page| counter.add(page));
        assert_eq!(counter.counts.0.iter().sum::<usize>(), counter.counts.of(&[MARKER]));
        counter.counts.of(&[MARKER])
    }

    fn shell(script: &str) -> Vec<u8> {
        Command::new("sh").args(["-c", script]).output().unwrap().stdout
    }

    fn typed() -> Vec<u8> {
        shell(&format!("printf %s {}", MARKER.keys_in_shell()))
    }

    #[test]
    fn text_and_letters_count_once_wherever_they_lie() {
        let mut text = [0; 16];
        MARKER.fill(&mut text);
        assert_eq!(shell(&format!("printf %s {}", MARKER.text_in_shell())), text);
        for offset in (0..40).chain(PAGE - 20..PAGE + 20) {
            assert_eq!(count(Form::Text, &text, offset), 1, "{offset}");
            assert_eq!(count(Form::Letters, &typed(), offset), 1, "{offset}");
        }
        assert_eq!(count(Form::Text, &text.repeat(100), 7), 100);
        assert_eq!(count(Form::Text, &text[1..], 7), 0);
    }

    #[test]
    fn no_command_holds_a_form_of_its_marker() {
        let commands =
            [MARKER.text_in_shell(), MARKER.keys_in_shell(), MARKER.words_in_shell("zzzz", "fffz")];
        let prompt = shell(&format!("echo \"{}\"", MARKER.keys_in_shell()));
        for form in [Form::Text, Form::Words, Form::Letters, Form::KeyEvents] {
            assert_eq!(count(form, &[commands.concat().as_bytes(), &prompt].concat(), 0), 0);
        }
    }

    #[test]
    fn pixels_are_found_in_each_format_and_are_opaque_only_on_the_screen() {
        let guests = shell(&format!("{} | head -c 2560", MARKER.words_in_shell("zzzz", "fffz")));
        let shown = |black: u32| {
            let pixel = |it: &[u8]| if it[0] == 0 { black } else { u32::MAX };
            Vec::from_iter(guests.chunks(4).map(pixel).flat_map(u32::to_le_bytes))
        };
        let counts =
            |pixels: &[u8]| [Form::Words, Form::OpaqueWords].map(|it| count(it, pixels, 4000));
        assert_eq!(counts(&guests), [10, 0]);
        assert_eq!([0xff00_0000, 0xc000_0000].map(|black| counts(&shown(black))), [[10, 10]; 2]);
    }

    #[test]
    fn presses_are_found_in_a_ring_that_has_wrapped_around() {
        let event = |kind: u8, code: u8, value: u8| {
            [&[0x55; 16][..], &[kind, 0, code, 0, value, 0, 0, 0]].concat()
        };
        let strokes = typed().into_iter().flat_map(|letter| {
            let code = KEY_CODES[ALPHABET.find(char::from(letter)).unwrap()];
            [1, 0].map(|down| [event(4, 4, code), event(1, code, down), event(0, 0, 0)].concat())
        });
        let mut ring = strokes.collect::<Vec<_>>().concat();
        for _ in 0..60 {
            ring.rotate_left(24);
            assert_eq!(count(Form::KeyEvents, &ring, 3200), 1);
        }
        assert_eq!(count(Form::KeyEvents, &ring[144..], 3200), 0);
    }

    #[test]
    fn the_module_has_the_same_alphabet_and_number_of_markers() {
        let header = include_str!("../../../../kernel-patches/include/lacuna_scan_uapi.h");
        assert!(header.contains(&format!("ALPHABET \"{ALPHABET}\"\n")));
        assert!(header.contains(&format!("MARKERS {MARKERS}\n")));
    }
}
