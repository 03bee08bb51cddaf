//! Which way a session's sound takes on this host.

use lacuna_protocol::SoundStreams;

use super::card::CardDriver;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SoundPath {
    Card(CardRoute),
    Desktop { server: Option<&'static str>, obstacle: SoundObstacle },
}

impl SoundPath {
    pub fn card(&self) -> Option<u8> {
        if let Self::Card(route) = self { Some(route.card) } else { None }
    }
}

/// Through the kernel module, into a card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CardRoute {
    pub card: u8,
    pub driver: CardDriver,
    pub streams: SoundStreams,
    /// Whether the sound server gives the card up, and has its own sound mixed in.
    pub is_reserved: bool,
    /// Whether the host's programs lose their default microphone meanwhile.
    pub takes_microphone: bool,
}

impl CardRoute {
    pub fn warning(&self) -> Option<&'static str> {
        self.takes_microphone.then_some(
            "this session takes the whole sound card, so the host's programs cannot use its microphone until the session ends",
        )
    }

    /// Whether a residue test has covered it. QEMU has neither SOF nor a USB microphone.
    pub fn is_tested(&self) -> bool {
        match self.driver {
            CardDriver::HdAudio => true,
            CardDriver::Usb => self.streams == SoundStreams::Out,
            CardDriver::Sof => false,
        }
    }
}

/// Why the kernel module does not carry it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoundObstacle {
    NoCoreModule,
    NotLoaded,
    Bluetooth,
    /// The host's default output is HDMI, a filter or the network, or is not known.
    OtherOutput,
    OtherDriver,
    /// The card cannot run freely with 16-bit stereo at 48 kHz.
    Format,
    /// The USB controller is not xHCI, or usbmon is capturing.
    UsbPath,
    Denied,
    Busy,
    /// A program of the host's would lose the microphone that it is using.
    Recording,
    /// The sound server's tools could not carry the host's own sound.
    NoMix,
}
