//! A card that the module has, and what keeps the host's sound working meanwhile.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use alsa::Round;
use lacuna_erase::module::sound::{self, FULL_GAIN};

use super::card::PcmUser;
use super::child::{PATIENCE, RunningTool, comes_true};
use super::controls::{self, Jacks};
use super::host_mix::{HostMix, lend_microphone, pipewire_has};
use super::reservation::{CardName, CardOwner, Reservation};
use super::route::SoundObstacle;
use super::server::{DeviceKind, ServerDevice, SoundServer, Volume};
use super::survey::{CardSurvey, attach, obstacle};

/// Below about this amplitude, a server also turns down or mutes controls other than the card's main one.
const FAINT: f32 = 0.001;

/// Why a session must give its card back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CardChange {
    Unplugged,
    OutputMoved,
    /// Only the server can set the card up for what has happened, so it must have the card for a moment.
    NeedsServer,
}

/// Dropping it gives the card back.
pub struct HeldCard {
    session: Arc<OwnedFd>,
    pub survey: CardSurvey,
    mix: Option<HostMix>,
    reservation: Option<Reservation>,
    lent_microphone: Option<RunningTool>,
    /// WirePlumber follows the jacks only while it has the card, so these are watched for it.
    jacks: Option<(Jacks, Vec<bool>)>,
    /// What the user has last chosen.
    volume: Option<Volume>,
    has_been_default: bool,
    /// Whether the server's default source is this card's microphone, and whether that was muted when it last was.
    has_source: bool,
    is_source_muted: bool,
}

impl HeldCard {
    pub fn take(session: Arc<OwnedFd>, survey: CardSurvey) -> Result<Self, SoundObstacle> {
        let mut held = Self {
            session,
            volume: survey.server.as_ref().map(|(_, sink)| sink.volume),
            survey,
            mix: None,
            reservation: None,
            lent_microphone: None,
            jacks: None,
            has_been_default: false,
            has_source: true,
            is_source_muted: false,
        };
        let route = held.survey.route;
        if let Some((server, sink)) = held.survey.server.as_ref().filter(|_| route.is_reserved) {
            let jacks = (*server == SoundServer::PipeWire).then(|| Jacks::of(route.card));
            held.jacks =
                jacks.flatten().map(|jacks| (jacks.read(), jacks)).map(|(now, it)| (it, now));
            let mix = HostMix::start(held.session.clone(), *server, sink);
            held.mix = Some(mix.ok_or(SoundObstacle::NoMix)?);
            let reservation = CardName::on_session_bus(route.card).and_then(CardName::reserve);
            held.reservation = Some(reservation.ok_or(SoundObstacle::Busy)?);
        }
        for pcm in held.survey.pcms() {
            let mut outcome = Ok(());
            // A server agrees before it has closed the card.
            comes_true(PATIENCE, || {
                outcome = attach(held.session.as_fd(), pcm);
                outcome != Err(SoundObstacle::Busy) || !route.is_reserved
            });
            outcome?;
        }
        if let Some(reservation) = &held.reservation {
            // After a kill the server must not find the card busy: it would not try again.
            sound::hold_socket(held.session.as_fd(), reservation.socket()).map_err(obstacle)?;
        }
        held.apply_volume();
        Ok(held)
    }

    pub fn server(&self) -> Option<SoundServer> {
        self.survey.server.as_ref().map(|it| it.0)
    }

    /// PipeWire announces nothing when the default passes between two nodes of one name.
    pub fn awaits_its_turn(&self) -> bool {
        self.mix.is_some() && !self.has_been_default
    }

    fn jacks_have_changed(&self) -> bool {
        self.jacks.as_ref().is_some_and(|(jacks, before)| jacks.read() != *before)
    }

    /// Looks at what no one announces. It asks the server nothing.
    pub fn check(&mut self) -> Result<(), CardChange> {
        if !self.survey.speaker.node().exists() {
            return Err(CardChange::Unplugged);
        }
        if self.jacks_have_changed() || self.mix.as_mut().is_some_and(HostMix::has_ended) {
            return Err(CardChange::NeedsServer);
        }
        // Another session may have lent it already. A new stand-in would undo the muting of that one.
        if let Some(source) = &self.survey.hosts_microphone
            && let Some(pcm) = source.pcm
            && self.lent_microphone.is_none()
            && !self.has_source
            && !self.is_source_muted
            && pcm.user() == PcmUser::Nobody
        {
            self.lent_microphone = lend_microphone(source, pcm);
        }
        Ok(())
    }

    /// Follows the server's default devices and their volume.
    pub fn follow_server(&mut self) -> Result<(), CardChange> {
        let Some((server, first)) = self.survey.server.clone() else { return Ok(()) };
        if let Some(lent) = &self.survey.hosts_microphone {
            let source = server.default_device(DeviceKind::Source).filter(|it| it.pcm == lent.pcm);
            self.has_source = source.is_some();
            self.is_source_muted = source.map_or(self.is_source_muted, |it| it.volume.is_muted);
        }
        let Some(sink) = server.default_device(DeviceKind::Sink) else { return Ok(()) };
        if sink.pcm != Some(self.survey.speaker) {
            return Err(CardChange::OutputMoved);
        }
        if let Some(mix) = self.mix.as_mut().filter(|_| !sink.is_mix()) {
            mix.replace(&sink);
        } else if HostMix::is_own(&sink) && !self.has_been_default {
            self.volume.into_iter().for_each(|volume| server.set_volume(DeviceKind::Sink, volume));
            self.has_been_default = true;
            self.apply_volume();
        } else if self.volume.replace(sink.volume) != Some(sink.volume) {
            if self.mix.is_some() {
                if first.volume.amplitude() < FAINT && sink.volume.amplitude() >= FAINT {
                    return Err(CardChange::NeedsServer);
                }
                controls::set_level(self.survey.route.card, sink.volume.level, Round::Ceil);
            }
            self.apply_volume();
        }
        Ok(())
    }

    /// The card's own volume acts on all sound. The module lowers the guest's by whatever the card cannot, and the
    /// host's is raised by what the card takes away, since the server has lowered that already.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is from 0 to 1"
    )]
    fn apply_volume(&self) {
        let Some(wanted) = self.volume.map(Volume::amplitude) else { return };
        let cards = controls::volume(self.survey.route.card).map_or(1.0, |it| it.level.powi(3));
        let cards = cards.max(wanted.min(1.0)).max(f32::MIN_POSITIVE);
        let gain = (wanted / cards).min(1.0) * f32::from(FULL_GAIN);
        let _ended = sound::set_gain(self.session.as_fd(), gain.round() as u16);
        self.mix.iter().filter(|_| self.has_been_default).for_each(|it| it.set_gain(1.0 / cards));
    }

    /// What the user has set on the stand-ins goes for the card's own devices too. A plug brings its own volume.
    fn pass_settings_on(&self, server: SoundServer, first: &ServerDevice) {
        let is_cards =
            |kind, pcm| server.default_device(kind).is_some_and(|it| it.pcm == pcm && !it.is_mix());
        if let Some(volume) =
            self.volume.filter(|it| *it != first.volume && !self.jacks_have_changed())
            && is_cards(DeviceKind::Sink, first.pcm)
        {
            server.set_volume(DeviceKind::Sink, volume);
        }
        if let Some(lent) = &self.survey.hosts_microphone
            && self.is_source_muted
            && comes_true(PATIENCE / 5, || is_cards(DeviceKind::Source, lent.pcm))
        {
            server.set_volume(DeviceKind::Source, Volume { is_muted: true, ..lent.volume });
        }
    }
}

impl Drop for HeldCard {
    fn drop(&mut self) {
        let _ended = sound::detach(self.session.as_fd());
        let (Some(reservation), Some((server, sink))) =
            (self.reservation.take(), &self.survey.server)
        else {
            return;
        };
        if self.lent_microphone.take().is_some() {
            let lent = self.survey.hosts_microphone.as_ref().and_then(|it| it.pcm);
            comes_true(PATIENCE / 5, || lent.is_none_or(|it| it.user() != PcmUser::SoundServer));
        }
        if *server == SoundServer::PulseAudio || !self.survey.speaker.node().exists() {
            drop(reservation);
        } else if reservation.return_to_wireplumber() == CardOwner::SoundServer {
            // The mix stays until the card's sink is back, or the host's sound would visit another output.
            comes_true(PATIENCE / 2, || pipewire_has(sink, "api.alsa.path"));
        }
        self.mix = None;
        self.pass_settings_on(*server, sink);
    }
}
