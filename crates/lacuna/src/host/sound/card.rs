//! What ALSA says of a card, without opening it.

use std::path::PathBuf;

use crate::host::{driver_of, entries, read};

/// The drivers that `lacuna_snd` accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CardDriver {
    HdAudio,
    Usb,
    /// Sound Open Firmware.
    Sof,
}

impl CardDriver {
    pub fn of(card: u8) -> Option<Self> {
        Self::listed(&read("/proc/asound/cards"), card)
    }

    fn listed(cards: &str, card: u8) -> Option<Self> {
        let line = cards.lines().find(|line| line.starts_with(&format!("{card:2} [")))?;
        match line.split_once("]: ")?.1.split_once(" - ")?.0 {
            "HDA-Intel" => Some(Self::HdAudio),
            "USB-Audio" => Some(Self::Usb),
            name => (name == "SOF" || name.starts_with("sof-")).then_some(Self::Sof),
        }
    }
}

/// One direction of one of a card's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pcm {
    pub card: u8,
    pub device: u8,
    pub is_capture: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PcmUser {
    Nobody,
    SoundServer,
    /// Another program, or `lacuna_snd`.
    Other,
}

impl Pcm {
    fn suffix(self) -> String {
        format!("{}{}", self.device, if self.is_capture { 'c' } else { 'p' })
    }

    pub fn node(self) -> PathBuf {
        format!("/dev/snd/pcmC{}D{}", self.card, self.suffix()).into()
    }

    fn folder(self) -> PathBuf {
        format!("/proc/asound/card{}/pcm{}", self.card, self.suffix()).into()
    }

    pub fn microphones(card: u8) -> impl Iterator<Item = Self> {
        entries(format!("/proc/asound/card{card}")).filter_map(move |path| {
            let device = path.file_name()?.to_str()?.strip_prefix("pcm")?.strip_suffix('c')?;
            Some(Self { card, device: device.parse().ok()?, is_capture: true })
        })
    }

    pub fn user(self) -> PcmUser {
        let status = read(self.folder().join("sub0/status"));
        let owner = status.lines().find_map(|line| line.strip_prefix("owner_pid"));
        let Some(owner) = owner else { return PcmUser::Nobody };
        let command = read(format!("/proc/{}/cmdline", owner.trim_matches([' ', ':'])));
        match command.split('\0').next().and_then(|program| program.rsplit('/').next()) {
            Some("pipewire" | "wireplumber" | "pulseaudio") => PcmUser::SoundServer,
            _ => PcmUser::Other,
        }
    }

    /// A monitor's sound needs the graphics driver's help, and a deep buffer is copied far ahead.
    pub fn is_speaker_or_jack(self, driver: CardDriver) -> bool {
        let about = read(self.folder().join("info")).to_lowercase();
        match driver {
            CardDriver::HdAudio => self.device == 0,
            CardDriver::Usb => true,
            CardDriver::Sof => !about.contains("hdmi") && !about.contains("deep"),
        }
    }

    /// Whether a USB device offers 16-bit stereo at 48 kHz.
    pub fn has_usb_format(self) -> bool {
        let stream = read(format!("/proc/asound/card{}/stream{}", self.card, self.device));
        offers_format(&stream, self.is_capture)
    }
}

fn offers_format(stream: &str, is_capture: bool) -> bool {
    let (playback, capture) = stream.split_once("\nCapture:").unwrap_or((stream, ""));
    let settings = if is_capture { capture } else { playback };
    settings.split("Altset ").any(|setting| {
        ["S16_LE", "Channels: 2\n"].iter().all(|it| setting.contains(it))
            && ["48000", "(continuous)"].iter().any(|it| setting.contains(it))
    })
}

/// Whether only the card's own driver copies a USB card's samples, as in the residue test.
pub fn is_usb_path_tested(card: u8) -> bool {
    let device = std::fs::canonicalize(format!("/sys/class/sound/card{card}")).unwrap_or_default();
    let is_captured = read("/sys/module/usbmon/refcnt").trim().parse().is_ok_and(|it: u32| it > 0);
    let mut drivers = device.ancestors().filter_map(driver_of);
    let controller = drivers.find(|driver| driver != "usb" && driver != "snd-usb-audio");
    controller.as_deref() == Some("xhci_hcd") && !is_captured
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cards_driver_is_read_from_its_own_line() {
        let cards = " 0 [sofhdadsp      ]: sof-hda-dsp - sof-hda-dsp\n      LENOVO\n \
            1 [Headset        ]: USB-Audio - Headset\n 2 [Loopback       ]: Loopback - Loopback\n\
            10 [PCH            ]: HDA-Intel - HDA Intel PCH\n";
        assert_eq!(
            [0, 1, 2, 3, 10].map(|card| CardDriver::listed(cards, card)),
            [Some(CardDriver::Sof), Some(CardDriver::Usb), None, None, Some(CardDriver::HdAudio)]
        );
    }

    #[test]
    fn a_headsets_mono_microphone_does_not_count_against_its_speakers() {
        let setting = |channels| {
            format!("  Altset 1\n  Format: S16_LE\n  Channels: {channels}\n  Rates: 44100, 48000\n")
        };
        let stream = format!("Headset\n\nPlayback:\n{}\nCapture:\n{}", setting(2), setting(1));
        assert_eq!([false, true].map(|it| offers_format(&stream, it)), [true, false]);
        assert!(!offers_format(&stream.replace(", 48000", ""), false));
    }
}
