//! Plays and records through cpal. A device is open only while the guest uses it.

mod chime;
mod device;
mod speaker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lacuna_protocol::SoundStreams;
use lacuna_protocol::desktop::{MAX_SAMPLES, SoundDirection, ToMonitor};
use parking_lot::{Condvar, Mutex};

use self::chime::Chime;
use self::device::SoundDevice;
use self::speaker::Speaker;
use crate::outbox::MonitorOutbox;
use crate::warden::WardenConnection;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
const NO_SPEAKER: &str = "the host has no working speaker, so the session is silent until it has";
const NO_MICROPHONE: &str =
    "the host has no working microphone, so the session hears silence until it has";

pub struct HostSound {
    outbox: Arc<MonitorOutbox>,
    allowed: Option<SoundStreams>,
    speaker: Arc<Speaker>,
    chime: Arc<Chime>,
    wanted: Mutex<Wanted>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default)]
struct Wanted {
    is_new: bool,
    is_listening: bool,
    is_closed: bool,
}

impl HostSound {
    pub fn new(outbox: Arc<MonitorOutbox>, allowed: Option<SoundStreams>) -> Self {
        let speaker = Arc::new(Speaker::new(outbox.clone()));
        let (chime, wanted, changed) = Default::default();
        Self { outbox, allowed, speaker, chime, wanted, changed }
    }

    fn update(&self, change: impl FnOnce(&mut Wanted)) {
        let mut wanted = self.wanted.lock();
        change(&mut wanted);
        wanted.is_new = true;
        self.changed.notify_one();
    }

    pub fn play(&self, samples: &[u8]) -> Result<()> {
        ensure!(self.allowed.is_some(), "sound came, and this session has none");
        let was_silent = self.speaker.queue(samples)?;
        if was_silent {
            self.update(|_| {});
        }
        Ok(())
    }

    pub fn chime(&self) {
        let was_silent = !self.chime.is_in_use();
        self.chime.ring();
        if was_silent {
            self.update(|_| {});
        }
    }

    /// Opens or closes the microphone. `--audio` is checked here too, in case a guest has taken the monitor over.
    pub fn listen(&self, is_wanted: bool) -> Result<()> {
        let is_allowed = self.allowed == Some(SoundStreams::Duplex);
        ensure!(is_allowed, "the microphone was asked for without --audio duplex");
        self.update(|wanted| wanted.is_listening = is_wanted);
        Ok(())
    }

    pub fn close(&self) {
        self.update(|wanted| wanted.is_closed = true);
    }

    fn next_wanted(&self, is_busy: bool) -> Wanted {
        let mut wanted = self.wanted.lock();
        if is_busy {
            self.changed.wait_while_for(&mut wanted, |wanted| !wanted.is_new, CHECK_INTERVAL);
        } else {
            self.changed.wait_while(&mut wanted, |wanted| !wanted.is_new);
        }
        wanted.is_new = false;
        *wanted
    }

    /// Opens and closes the devices, until [`HostSound::close`].
    pub fn manage_devices(&self, warden: &WardenConnection) {
        let [mut output, mut input, mut chime_output] =
            [Some(NO_SPEAKER), Some(NO_MICROPHONE), None].map(SoundDevice::new);
        let (mut is_busy, mut next_try) = (false, Instant::now());
        while let Wanted { is_closed: false, is_listening, .. } = self.next_wanted(is_busy) {
            let (speaker, outbox) = (self.speaker.clone(), self.outbox.clone());
            let is_playing = speaker.is_in_use(Instant::now());
            if !output.keep(is_playing, warden, |config, on_error| {
                let speaker = speaker.clone();
                device::output(config, move |period| speaker.fill(period), on_error)
            }) {
                // The loss is reported first, so that the monitor does not fill the room that the discarding makes.
                outbox.send(ToMonitor::Lost(SoundDirection::Playback));
                speaker.discard();
            }
            let send = move |samples: &[u8]| {
                samples
                    .chunks(MAX_SAMPLES)
                    .for_each(|part| outbox.send(ToMonitor::Recorded(part.into())));
            };
            if (!is_listening || next_try <= Instant::now())
                && !input.keep(is_listening, warden, |config, on_error| {
                    device::input(config, send.clone(), on_error)
                })
            {
                self.outbox.send(ToMonitor::Lost(SoundDirection::Capture));
                next_try = Instant::now() + RETRY;
            }
            let is_chiming = self.chime.is_in_use();
            chime_output.keep(is_chiming, warden, |config, on_error| {
                let chime = self.chime.clone();
                device::output(config, move |period| chime.fill(period), on_error)
            });
            is_busy = is_playing || is_listening || is_chiming;
        }
    }
}
