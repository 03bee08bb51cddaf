//! Notices a boot that leads nowhere, so that the user is told what to try.

use std::time::{Duration, Instant};

/// What SeaBIOS and OVMF print when they give up, and what OVMF then starts if it has one.
const GIVING_UP: [&[u8]; 2] = [b"No bootable ", b"\"EFI Internal Shell\""];
const ESCAPE: u8 = 0x1b;

pub const NOTHING_BOOTS: &str = "the firmware found nothing to boot; try the other one with --firmware bios or \
    --firmware uefi, or start the image with --kernel. It must be for x86-64";
pub const SILENCE: &str = "the guest is silent on its serial port; if it uses only the screen, try --display window, \
    or add console=ttyS0 to its kernel's command line (in GRUB's menu, press e)";
pub const BLANK_SCREEN: &str = "the guest shows nothing; try --hardware standard or --hardware virtio, the other \
    --firmware, or --display none if it uses only its serial port";

#[derive(Default)]
pub struct BootFailureWatch {
    matched: [usize; GIVING_UP.len()],
    /// SeaBIOS moves the cursor between any two letters.
    is_in_sequence: bool,
    has_given_up: bool,
    /// How long the serial port may be silent, and when that is next checked.
    silence: Option<(Duration, Instant)>,
    was_used: bool,
}

impl BootFailureWatch {
    pub fn new(patience: Option<Duration>, now: Instant) -> Self {
        Self { silence: patience.map(|patience| (patience, now + patience)), ..Self::default() }
    }

    /// Returns true once, when the firmware gives up.
    pub fn hear(&mut self, byte: u8) -> bool {
        self.was_used = true;
        if self.is_in_sequence || byte == ESCAPE {
            self.is_in_sequence = !byte.is_ascii_alphabetic();
            return false;
        }
        let mut is_whole = false;
        for (matched, words) in self.matched.iter_mut().zip(GIVING_UP) {
            let goes_on = words.get(*matched) == Some(&byte);
            *matched = if goes_on { *matched + 1 } else { (words[0] == byte).into() };
            is_whole |= *matched == words.len();
        }
        self.silence.take_if(|_| is_whole);
        is_whole && !std::mem::replace(&mut self.has_given_up, true)
    }

    pub fn due(&self) -> Option<Instant> {
        self.silence.map(|(_, due)| due)
    }

    /// Returns true once, after a whole period without output. A system that has opened the port ends the watch.
    pub fn is_silent(&mut self, now: Instant, is_open: impl FnOnce() -> bool) -> bool {
        let Some((patience, _)) = self.silence.take_if(|(_, due)| *due <= now) else {
            return false;
        };
        let (is_open, was_used) = (is_open(), std::mem::take(&mut self.was_used));
        self.silence = (!is_open && was_used).then_some((patience, now + patience));
        !is_open && !was_used
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_firmware_that_gives_up_is_noticed_once() {
        for said in [
            "NNo bootable device. No bootable device.",
            "No bo\x1b[04;02Hotable device.",
            "Boot0002 \"EFI Internal Shell\"",
        ] {
            let mut watch = BootFailureWatch::default();
            assert_eq!(said.bytes().filter(|byte| watch.hear(*byte)).count(), 1);
        }
        let mut watch = BootFailureWatch::default();
        assert!(!"not a bootable disk. No boot".bytes().any(|byte| watch.hear(byte)));
    }

    #[test]
    fn silence_counts_only_after_the_last_output_and_while_no_system_has_the_port() {
        let (start, period) = (Instant::now(), Duration::from_secs(20));
        for is_open in [false, true] {
            let mut watch = BootFailureWatch::new(Some(period), start);
            watch.hear(b'x');
            let verdicts = [0, 1, 2, 3].map(|n| watch.is_silent(start + n * period, || is_open));
            assert_eq!((verdicts, watch.due()), ([false, false, !is_open, false], None));
        }
    }
}
