//! The thread that takes a card for a session, follows the user's output, and gives the card back.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::card::CardDriver;
use super::child::{PATIENCE, comes_true};
use super::held_card::{CardChange, HeldCard};
use super::route::{CardRoute, SoundObstacle};
use super::survey::CardSurvey;
use crate::host::thread::spawn_thread;
use crate::ui::message::say;

/// How soon a session notices a plug in a jack.
const POLL_PERIOD: Duration = Duration::from_millis(200);
/// Time for the server to choose the card's port, and for other sessions to give the card up too.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq)]
enum Event {
    ServerChanged,
    SessionEnded,
}

/// Dropping it waits until the card is given back.
pub struct CardLease {
    events: Sender<Event>,
    thread: Option<JoinHandle<()>>,
}

impl CardLease {
    /// `session` is the session's file of the core module.
    pub fn take(session: &OwnedFd, planned: CardRoute) -> Result<(Self, CardRoute), SoundObstacle> {
        let session = Arc::new(session.try_clone().map_err(|_| SoundObstacle::NoCoreModule)?);
        let ((sender, events), (report, outcome)) = (channel(), channel());
        let own_sender = sender.clone();
        // The server's tools die with the thread that starts them.
        let thread = spawn_thread("sound-card", move || {
            let survey = CardSurvey::new(planned.streams);
            let held = survey.and_then(|survey| HeldCard::take(session.clone(), survey));
            let _gone = report.send(held.as_ref().map(|it| it.survey.route).map_err(|it| *it));
            held.into_iter().for_each(|held| keep(held, &session, &own_sender, &events));
        });
        let lease = Self { events: sender, thread: thread.ok() };
        Ok((lease, outcome.recv().unwrap_or(Err(SoundObstacle::NoMix))?))
    }
}

impl Drop for CardLease {
    fn drop(&mut self) {
        let _ended = self.events.send(Event::SessionEnded);
        let _ended = self.thread.take().map(JoinHandle::join);
    }
}

fn keep(
    mut held: HeldCard,
    session: &Arc<OwnedFd>,
    sender: &Sender<Event>,
    events: &Receiver<Event>,
) {
    while let Err(change) = watch(&mut held, sender, events) {
        let before = held.survey.route;
        drop(held);
        if change == CardChange::Unplugged {
            return say("the session has lost its sound card, so there is no sound");
        }
        std::thread::sleep(SETTLING);
        let mut survey = None;
        let limit = if change == CardChange::NeedsServer { PATIENCE } else { Duration::ZERO };
        comes_true(limit, || {
            survey = CardSurvey::new(before.streams).ok();
            survey.is_some()
        });
        if events.try_iter().any(|event| event == Event::SessionEnded) {
            return;
        }
        let survey = survey.filter(|survey| may_follow(before, survey.route));
        match survey.and_then(|survey| HeldCard::take(session.clone(), survey).ok()) {
            Some(again) => {
                again
                    .survey
                    .route
                    .warning()
                    .filter(|_| !before.takes_microphone)
                    .into_iter()
                    .for_each(say);
                held = again;
            }
            None => {
                return say(
                    "the host's sound has moved to another output, so this session has gone silent; a new session plays there",
                );
            }
        }
    }
}

/// A session follows the user to a USB headset, if that keeps its level. It follows to no other card: the output also
/// moves when headphones lose their connection, and the speakers would then give the session away.
fn may_follow(from: CardRoute, to: CardRoute) -> bool {
    let is_same = (to.card, to.driver) == (from.card, from.driver);
    is_same || to.driver == CardDriver::Usb && to.is_tested() && !to.takes_microphone
}

/// Returns `Ok` when the session ends.
fn watch(
    held: &mut HeldCard,
    sender: &Sender<Event>,
    events: &Receiver<Event>,
) -> Result<(), CardChange> {
    let start_watcher = |held: &HeldCard| {
        let sender = sender.clone();
        held.server()?.watch(move || drop(sender.send(Event::ServerChanged))).ok()
    };
    let (mut watcher, mut has_news) = (start_watcher(held), true);
    // A later turn comes with a stream, which is announced.
    let last_unannounced = Instant::now() + PATIENCE / 2;
    for turn in (0..5).cycle() {
        held.check()?;
        let must_ask = held.awaits_its_turn() && Instant::now() < last_unannounced
            || watcher.as_mut().is_none_or(|it| it.has_ended());
        if has_news || must_ask && turn == 0 {
            held.follow_server()?;
        }
        let first = events.recv_timeout(POLL_PERIOD);
        has_news = first != Err(RecvTimeoutError::Timeout);
        if first.into_iter().chain(events.try_iter()).any(|event| event == Event::SessionEnded) {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use lacuna_protocol::SoundStreams;

    use super::*;

    #[test]
    fn a_session_follows_only_to_its_own_card_or_a_tested_usb_one() {
        let route = |card, driver, streams| CardRoute {
            card,
            driver,
            streams,
            is_reserved: true,
            takes_microphone: false,
        };
        let speakers = route(0, CardDriver::HdAudio, SoundStreams::Out);
        let headset = route(1, CardDriver::Usb, SoundStreams::Out);
        assert!(may_follow(speakers, speakers) && may_follow(speakers, headset));
        assert!(!may_follow(headset, speakers));
        assert!(!may_follow(speakers, route(1, CardDriver::Sof, SoundStreams::Out)));
        assert!(!may_follow(speakers, route(1, CardDriver::Usb, SoundStreams::Duplex)));
    }
}
