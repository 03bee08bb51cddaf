//! The level of sound.

use super::{Channel, ChannelLevel, Level, as_safe_as_memory, finding};
use crate::host::sound::{CardDriver, CardRoute, SoundObstacle, SoundPath};

pub fn audio(path: &SoundPath, memory: Level) -> ChannelLevel {
    match *path {
        SoundPath::Card(route) => through_module(route, memory),
        SoundPath::Desktop { server, obstacle } => {
            let reason = match server {
                Some(server) => format!("{server} gets the samples, and its memory can keep them."),
                None => "No sound server is running. ALSA, or a server that it starts, gets the samples, and its buffers can keep them.".into(),
            };
            finding(
                Channel::Audio,
                Level::Exposed,
                &[&reason],
                &[fix(obstacle), "Or use --audio none."],
            )
        }
    }
}

fn through_module(route: CardRoute, memory: Level) -> ChannelLevel {
    let places = match route.driver {
        CardDriver::Usb => "there and in the USB driver's buffers",
        CardDriver::HdAudio | CardDriver::Sof => "there",
    };
    let others = match route.is_reserved {
        true => "The sound server lends the card, and the host's own sound is mixed in.",
        false => "Other programs find that card's device busy meanwhile.",
    };
    let reason = format!(
        "The kernel module decrypts sound straight into the buffer of card {}, and zeroes it {places}. Its keys are no safer than memory. {others}",
        route.card
    );
    if route.is_tested() {
        return as_safe_as_memory(Channel::Audio, memory, &reason);
    }
    let (doubt, fix) = match route.driver {
        CardDriver::Sof => (
            "But the card's driver is SOF, which is untested. Its DSP copies some milliseconds of sound into memory of its own, and may save that in RAM that no module can reach.",
            "Listen through a USB headset, with --audio out.",
        ),
        _ => ("But no residue test has covered a USB microphone.", "Use --audio out."),
    };
    finding(Channel::Audio, memory.min(Level::Scrubbed), &[&reason, doubt], &[fix])
}

fn fix(obstacle: SoundObstacle) -> &'static str {
    match obstacle {
        SoundObstacle::NoCoreModule => "Sealed sound needs the kernel modules: run `lacuna setup`.",
        SoundObstacle::NotLoaded => "Run `lacuna setup`, which loads the kernel module lacuna_snd.",
        SoundObstacle::Bluetooth => {
            "Bluetooth cannot be sealed, because the sound server itself encodes the samples. Listen through the speakers, the headphone jack or a USB headset."
        }
        SoundObstacle::OtherOutput => {
            "lacuna_snd plays only where you are listening, and only on a card's speakers or headphone jack, or a USB headset. Make that the default output: Lacuna asks `pactl` or `wpctl` for it, and without a sound server takes the card whose number is in ALSA_CARD."
        }
        SoundObstacle::OtherDriver => {
            "lacuna_snd plays only on HD Audio, USB and SOF cards, because other drivers may copy the samples to where it cannot erase them."
        }
        SoundObstacle::Format => {
            "lacuna_snd needs a card that runs freely with 16-bit stereo at 48 kHz. Many microphones do not, so try --audio out."
        }
        SoundObstacle::UsbPath => {
            "lacuna_snd needs a USB card to be on an xHCI controller, as every USB 3 port is, with no program capturing through usbmon."
        }
        SoundObstacle::Denied => {
            "lacuna_snd needs your access to the card: run `sudo adduser $USER audio`, and log in again."
        }
        SoundObstacle::Busy => {
            "lacuna_snd needs a free card, or one that PipeWire or PulseAudio lends over the session bus: stop the program that has it."
        }
        SoundObstacle::Recording => {
            "A program is using the card's microphone, and would lose it to lacuna_snd. End that call or recording first."
        }
        SoundObstacle::NoMix => {
            "lacuna_snd must carry the host's own sound too, for which Lacuna runs PipeWire's `pw-cat` and `pw-dump`, or PulseAudio's `pactl` and `parec`. Install those."
        }
    }
}

/// What a user must hear of before the session starts, since the usual summary would not tell them.
pub fn warning(path: &SoundPath) -> Option<&'static str> {
    match path {
        SoundPath::Card(route) => route.warning(),
        SoundPath::Desktop { obstacle: SoundObstacle::Recording, .. } => Some(
            "a program is using the microphone, so the sound server keeps the card, and this session's sound is not sealed",
        ),
        SoundPath::Desktop { .. } => None,
    }
}

#[cfg(test)]
mod tests {
    use lacuna_protocol::SoundStreams::{Duplex, Out};

    use super::*;

    #[test]
    fn only_what_a_residue_test_has_covered_is_as_safe_as_memory() {
        let levels = |driver, streams| {
            let route =
                CardRoute { card: 0, driver, streams, is_reserved: true, takes_microphone: false };
            [Level::Sealed, Level::Exposed].map(|it| audio(&SoundPath::Card(route), it).level)
        };
        for (driver, streams) in [(CardDriver::HdAudio, Duplex), (CardDriver::Usb, Out)] {
            assert_eq!(levels(driver, streams), [Level::Sealed, Level::Exposed]);
        }
        for (driver, streams) in [(CardDriver::Sof, Out), (CardDriver::Usb, Duplex)] {
            assert_eq!(levels(driver, streams), [Level::Scrubbed, Level::Exposed]);
        }
    }

    #[test]
    fn sound_through_the_desktop_names_its_server() {
        let route = SoundPath::Desktop { server: Some("PipeWire"), obstacle: SoundObstacle::Busy };
        let finding = audio(&route, Level::Sealed);
        assert_eq!(finding.level, Level::Exposed);
        assert!(finding.reason.starts_with("PipeWire") && finding.fix.contains("free card"));
    }
}
