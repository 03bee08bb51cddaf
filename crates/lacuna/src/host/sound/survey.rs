//! Works out whether the module can have the card that the user is listening to, and disturbs no one.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use lacuna_erase::module::sound;
use lacuna_protocol::SoundStreams;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::card::{CardDriver, Pcm, PcmUser, is_usb_path_tested};
use super::reservation::{CardName, CardOwner};
use super::route::{CardRoute, SoundObstacle};
use super::server::{DeviceKind, ServerDevice, SoundServer, alsas_default_card, has_server};

pub struct CardSurvey {
    pub route: CardRoute,
    pub speaker: Pcm,
    /// The session's, with `--audio duplex`.
    pub microphone: Option<Pcm>,
    /// The sound server, and its default sink.
    pub server: Option<(SoundServer, ServerDevice)>,
    /// The server's default source, if the host is to keep it.
    pub hosts_microphone: Option<ServerDevice>,
}

impl CardSurvey {
    /// Any card but the default one could be the speakers of someone who wears headphones.
    pub fn new(streams: SoundStreams) -> Result<Self, SoundObstacle> {
        if !Path::new("/sys/module/lacuna_snd").exists() {
            return Err(SoundObstacle::NotLoaded);
        }
        let (server, speaker) = default_output()?;
        let card = speaker.card;
        let driver = CardDriver::of(card).ok_or(SoundObstacle::OtherDriver)?;
        if !speaker.is_speaker_or_jack(driver) {
            return Err(SoundObstacle::OtherOutput);
        }
        let kind = server.as_ref().map(|it| it.0);
        let source = kind.and_then(|it| it.default_device(DeviceKind::Source));
        let source = source.filter(|it| it.pcm.is_some_and(|pcm| pcm.card == card));
        let source_pcm = source.as_ref().and_then(|it| it.pcm);
        let microphone = (streams == SoundStreams::Duplex)
            .then(|| source_pcm.unwrap_or(Pcm { card, device: 0, is_capture: true }));
        if driver == CardDriver::Usb {
            if !is_usb_path_tested(card) {
                return Err(SoundObstacle::UsbPath);
            }
            if !microphone.into_iter().chain([speaker]).all(Pcm::has_usb_format) {
                return Err(SoundObstacle::Format);
            }
        }

        let is_reserved = kind.map_or(Ok(false), |kind| can_reserve(kind, card))?;
        // A stand-in could not undo the muting of the card's own switch.
        let hosts_microphone = source.filter(|it| {
            is_reserved
                && kind == Some(SoundServer::PipeWire)
                && microphone.is_none()
                && !it.volume.is_muted
        });
        let kept = hosts_microphone.as_ref().and_then(|it| it.pcm);
        let is_lost =
            |pcm: Pcm| if is_reserved { Some(pcm) != kept } else { Some(pcm) == microphone };
        if Pcm::microphones(card).any(|pcm| is_lost(pcm) && pcm.user() == PcmUser::SoundServer)
            && kind.is_some_and(SoundServer::may_be_recording)
        {
            return Err(SoundObstacle::Recording);
        }
        let takes_microphone = source_pcm.is_some_and(is_lost);
        let route = CardRoute { card, driver, streams, is_reserved, takes_microphone };
        Ok(Self { route, speaker, microphone, server, hosts_microphone })
    }

    pub fn pcms(&self) -> impl Iterator<Item = Pcm> {
        [self.speaker].into_iter().chain(self.microphone)
    }

    /// Has the module open and close each device, unless the sound server is using it and can be asked for it.
    pub fn rehearse(&self, session: BorrowedFd) -> Result<(), SoundObstacle> {
        let outcome = self.pcms().try_for_each(|pcm| match attach(session, pcm) {
            Err(SoundObstacle::Busy) if self.route.is_reserved && pcm.user() != PcmUser::Other => {
                Ok(())
            }
            outcome => outcome,
        });
        let _ended = sound::detach(session);
        outcome
    }
}

fn default_output() -> Result<(Option<(SoundServer, ServerDevice)>, Pcm), SoundObstacle> {
    if !has_server() {
        let card = alsas_default_card().ok_or(SoundObstacle::OtherOutput)?;
        return Ok((None, Pcm { card, device: 0, is_capture: false }));
    }
    let server = SoundServer::of_host().ok_or(SoundObstacle::OtherOutput)?;
    let sink = server.default_device(DeviceKind::Sink).ok_or(SoundObstacle::OtherOutput)?;
    let is_bluetooth = sink.property("device.bus") == "bluetooth" || sink.name.starts_with("bluez");
    match sink.pcm {
        Some(pcm) => Ok((Some((server, sink)), pcm)),
        None if is_bluetooth => Err(SoundObstacle::Bluetooth),
        None => Err(SoundObstacle::OtherOutput),
    }
}

/// WirePlumber owns the name of each of its cards, unless it ignores reservations. PulseAudio owns it only while it
/// has the card open.
fn can_reserve(server: SoundServer, card: u8) -> Result<bool, SoundObstacle> {
    match CardName::on_session_bus(card).map(|name| name.owner()) {
        None => Ok(false),
        Some(CardOwner::Nobody) => Ok(server == SoundServer::PulseAudio),
        Some(CardOwner::SoundServer | CardOwner::Lacuna) => Ok(true),
        Some(CardOwner::Other) => Err(SoundObstacle::Busy),
    }
}

pub fn attach(session: BorrowedFd, pcm: Pcm) -> Result<(), SoundObstacle> {
    let node = rustix::fs::open(pcm.node(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    node.map_err(io::Error::from)
        .and_then(|it| sound::attach(session, it.as_fd()))
        .map_err(obstacle)
}

pub fn obstacle(error: io::Error) -> SoundObstacle {
    match Errno::from_io_error(&error) {
        Some(Errno::NOPKG | Errno::NOTTY) => SoundObstacle::NotLoaded,
        Some(Errno::ACCESS | Errno::PERM) => SoundObstacle::Denied,
        Some(Errno::BUSY | Errno::AGAIN) => SoundObstacle::Busy,
        Some(Errno::OPNOTSUPP) => SoundObstacle::Format,
        _ => SoundObstacle::OtherOutput,
    }
}
