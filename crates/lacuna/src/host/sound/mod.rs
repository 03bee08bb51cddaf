//! The host's sound: which way a session's sound can take, and the reservation of a card that the sound server has.

mod card;
mod child;
mod controls;
mod held_card;
mod host_mix;
mod lease;
mod null_sink;
mod reservation;
mod route;
mod server;
mod survey;
mod volume_keys;

use std::os::fd::AsFd;

use lacuna_protocol::SoundStreams;

pub use self::card::CardDriver;
pub use self::lease::CardLease;
pub use self::route::{CardRoute, SoundObstacle, SoundPath};
use self::survey::CardSurvey;
pub use self::volume_keys::{VolumeKey, change_volume};
use super::protection::Protection;

impl SoundPath {
    /// The way that [`SoundPath::take`] is expected to find. The host's own sound goes on undisturbed.
    pub fn find(protection: Option<&Protection>, streams: SoundStreams) -> Self {
        let session = protection.and_then(Protection::module_session);
        let route = session.ok_or(SoundObstacle::NoCoreModule).and_then(|session| {
            let survey = CardSurvey::new(streams)?;
            survey.rehearse(session.as_fd()).map(|()| survey.route)
        });
        route.map_or_else(Self::through_desktop, Self::Card)
    }

    /// Takes the card, if the path leads to one. It then becomes the path that was really taken.
    pub fn take(&mut self, protection: Option<&Protection>) -> Option<CardLease> {
        let Self::Card(planned) = *self else { return None };
        let taken = CardLease::take(protection?.module_session()?, planned);
        *self = taken.as_ref().map_or_else(|it| Self::through_desktop(*it), |it| Self::Card(it.1));
        taken.ok().map(|it| it.0)
    }

    fn through_desktop(obstacle: SoundObstacle) -> Self {
        Self::Desktop { server: server::running_server(), obstacle }
    }
}
