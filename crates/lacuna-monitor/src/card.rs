//! The sound kernel module as the sound device's back end. It gets and gives only ciphertext.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use lacuna_channel::{Context, Seal};
use lacuna_devices::virtio::{Backlog, Lost, SoundBackend};
use lacuna_erase::PrivateMemory;
use lacuna_erase::module::sound::{self, Flow, KernelContext};
use lacuna_protocol::desktop::Direction;
use lacuna_protocol::{MonitorLink, Report};

pub struct Card {
    session: &'static PrivateMemory,
    playback: (Context, KernelContext),
    capture: (Context, KernelContext),
    /// Until the user has been told that the card is gone.
    link: Option<Arc<MonitorLink>>,
}

fn flow(direction: Direction) -> Flow {
    match direction {
        Direction::Playback => Flow::Playback,
        Direction::Capture => Flow::Capture,
    }
}

impl Card {
    /// The warden has attached the card to the session.
    pub fn new(session: &'static PrivateMemory, link: Arc<MonitorLink>) -> io::Result<Self> {
        let contexts = |flow| {
            Context::generate_shared(|key| sound::create_context(session.as_fd(), flow, key))
        };
        let (playback, capture) = (contexts(Flow::Playback)?, contexts(Flow::Capture)?);
        Ok(Self { session, playback, capture, link: Some(link) })
    }

    /// Sound never moves to the desktop process instead: that would lower its level.
    fn check<T>(&mut self, result: io::Result<T>) -> Result<T, Lost> {
        result.map_err(|error| {
            if let Some(link) = self.link.take() {
                let text = format!("the sound card has failed, so there is no sound: {error}");
                let _ = link.send(&Report::Notice(text));
            }
            Lost
        })
    }
}

impl SoundBackend for Card {
    fn start(&mut self, direction: Direction) {
        let _lost = self.check(sound::start(self.session.as_fd(), flow(direction)));
    }

    fn stop(&mut self, direction: Direction) {
        let _lost = self.check(sound::stop(self.session.as_fd(), flow(direction)));
    }

    fn backlog(&mut self) -> Result<Backlog, Lost> {
        let bytes = self.check(sound::backlog(self.session.as_fd()))?;
        Ok(Backlog { bytes, ran_dry: bytes == 0 })
    }

    fn play(&mut self, samples: &mut [u8]) -> Result<(), Lost> {
        let (ours, kernels) = &mut self.playback;
        let Seal { counter, tag } = ours.seal(samples).map_err(|_| Lost)?;
        let played = sound::play(self.session.as_fd(), *kernels, samples, (counter, tag));
        self.check(played)
    }

    fn record(&mut self, samples: &mut [u8]) -> Result<usize, Lost> {
        let recorded = sound::record(self.session.as_fd(), self.capture.1, samples);
        let (count, (counter, tag)) = self.check(recorded)?;
        if count > 0 {
            self.capture.0.open(&Seal { counter, tag }, &mut samples[..count]).map_err(|_| Lost)?;
        }
        Ok(count)
    }
}
