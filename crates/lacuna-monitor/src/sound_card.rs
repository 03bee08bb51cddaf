//! The sound kernel module as the sound device's back end.

use std::io;
use std::sync::Arc;

use lacuna_devices::virtio::{SoundBackend, SoundBacklog, SoundLost};
use lacuna_erase::PrivateMemory;
use lacuna_erase::module::sound::{self, PcmStream};
use lacuna_protocol::desktop::SoundDirection;
use lacuna_protocol::{MonitorLink, ProcessEvent};

use crate::kernel_keys::KernelKeys;

pub struct SoundCard {
    keys: KernelKeys,
    /// It is taken to tell the user that the card is gone, so that they are told once.
    link: Option<Arc<MonitorLink>>,
}

fn flow(direction: SoundDirection) -> PcmStream {
    match direction {
        SoundDirection::Playback => PcmStream::Playback,
        SoundDirection::Capture => PcmStream::Capture,
    }
}

impl SoundCard {
    /// The warden has attached the card to the session.
    pub fn new(session: &'static PrivateMemory, link: Arc<MonitorLink>) -> io::Result<Self> {
        Ok(Self { keys: KernelKeys::new(session)?, link: Some(link) })
    }

    /// Sound never moves to the desktop process instead: that would lower its level.
    fn check<T>(&mut self, result: io::Result<T>) -> Result<T, SoundLost> {
        result.map_err(|error| {
            if let Some(link) = self.link.take() {
                let text =
                    format!("the session has lost its sound card, so there is no sound: {error}");
                let _ = link.send(&ProcessEvent::Notice(text));
            }
            SoundLost
        })
    }
}

impl SoundBackend for SoundCard {
    fn start(&mut self, direction: SoundDirection) {
        let _lost = self.check(sound::start(self.keys.session(), flow(direction)));
    }

    fn stop(&mut self, direction: SoundDirection) {
        let _lost = self.check(sound::stop(self.keys.session(), flow(direction)));
    }

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        let bytes = self.check(sound::backlog(self.keys.session()))?;
        Ok(SoundBacklog { bytes, ran_dry: bytes == 0 })
    }

    fn play(&mut self, samples: &mut [u8]) -> Result<(), SoundLost> {
        let played = self.keys.give(sound::PLAY, samples);
        self.check(played)
    }

    fn record(&mut self, samples: &mut [u8]) -> Result<usize, SoundLost> {
        self.check(self.keys.take(sound::RECORD, samples))
    }
}
