//! The sound kernel module as the sound device's back end.

use std::io;
use std::sync::Arc;

use lacuna_devices::{SoundBackend, SoundBacklog, SoundLost};
use lacuna_erase::PrivateMemory;
use lacuna_erase::module::sound::{self, PcmStream};
use lacuna_protocol::desktop::SoundDirection;
use lacuna_protocol::{MonitorLink, ProcessEvent};

use crate::kernel_keys::KernelKeys;

pub struct SoundCard {
    keys: KernelKeys,
    /// For each direction. The module forgets it when the warden gives the card up for a moment.
    is_running: [bool; 2],
    /// It is taken to tell the user that the card has failed, so that they are told once.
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
        Ok(Self { keys: KernelKeys::new(session)?, is_running: [false; 2], link: Some(link) })
    }

    /// Sound never moves to the desktop process instead: that would lower its level.
    fn check<T>(&mut self, way: SoundDirection, result: io::Result<T>) -> Result<T, SoundLost> {
        result.map_err(|error| {
            match error.raw_os_error() {
                // The warden tells the user why the session has no card.
                Some(libc::ENODEV) => {}
                Some(libc::EBADFD) if self.is_running[way as usize] => {
                    let _tried_again_next_time = sound::start(self.keys.session(), flow(way));
                }
                _ => self.link.take().into_iter().for_each(|link| {
                    let text = format!("the sound card has failed, so there is no sound: {error}");
                    let _ = link.send(&ProcessEvent::Notice(text));
                }),
            }
            SoundLost
        })
    }
}

impl SoundBackend for SoundCard {
    fn start(&mut self, direction: SoundDirection) {
        self.is_running[direction as usize] = true;
        let _lost = self.check(direction, sound::start(self.keys.session(), flow(direction)));
    }

    fn stop(&mut self, direction: SoundDirection) {
        self.is_running[direction as usize] = false;
        let _lost = self.check(direction, sound::stop(self.keys.session(), flow(direction)));
    }

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        let bytes = self.check(SoundDirection::Playback, sound::backlog(self.keys.session()))?;
        Ok(SoundBacklog { bytes, ran_dry: bytes == 0 })
    }

    fn play(&mut self, samples: &mut [u8]) -> Result<(), SoundLost> {
        let played = self.keys.give(sound::PLAY, samples);
        self.check(SoundDirection::Playback, played)
    }

    fn record(&mut self, samples: &mut [u8]) -> Result<usize, SoundLost> {
        self.check(SoundDirection::Capture, self.keys.take(sound::RECORD, samples))
    }
}
