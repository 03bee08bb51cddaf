//! Plays and records through cpal. A device is open only while the guest uses it.

mod chime;
mod device;
mod speaker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lacuna_protocol::Streams;
use lacuna_protocol::desktop::{MAX_SAMPLES, SoundDirection, ToMonitor};
use parking_lot::{Condvar, Mutex};

use self::chime::Chime;
use self::device::Device;
use self::speaker::Speaker;
use crate::monitor::Outbox;
use crate::warden::Warden;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
const NO_SPEAKER: &str = "the host has no working speaker, so the session is silent until it has";
const NO_MICROPHONE: &str =
    "the host has no working microphone, so the session hears silence until it has";

pub struct Sound {
    outbox: Arc<Outbox>,
    allowed: Option<Streams>,
    speaker: Arc<Speaker>,
    chime: Arc<Chime>,
    orders: Mutex<Orders>,
    ordered: Condvar,
}

#[derive(Clone, Copy, Default)]
struct Orders {
    is_new: bool,
    is_listening: bool,
    is_closed: bool,
}

impl Sound {
    pub fn new(outbox: Arc<Outbox>, allowed: Option<Streams>) -> Self {
        let speaker = Arc::new(Speaker::new(outbox.clone()));
        Self {
            outbox,
            allowed,
            speaker,
            chime: Arc::default(),
            orders: Mutex::default(),
            ordered: Condvar::new(),
        }
    }

    fn order(&self, change: impl FnOnce(&mut Orders)) {
        let mut orders = self.orders.lock();
        change(&mut orders);
        orders.is_new = true;
        self.ordered.notify_one();
    }

    pub fn play(&self, samples: &[u8]) -> Result<()> {
        ensure!(self.allowed.is_some(), "sound came, and this session has none");
        let was_silent = self.speaker.queue(samples)?;
        if was_silent {
            self.order(|_| {});
        }
        Ok(())
    }

    pub fn chime(&self) {
        let was_silent = !self.chime.is_in_use();
        self.chime.ring();
        if was_silent {
            self.order(|_| {});
        }
    }

    /// The user's choice holds here too, whatever has become of the monitor.
    pub fn listen(&self, is_wanted: bool) -> Result<()> {
        ensure!(
            self.allowed == Some(Streams::Duplex),
            "the microphone was asked for without --audio duplex"
        );
        self.order(|orders| orders.is_listening = is_wanted);
        Ok(())
    }

    pub fn close(&self) {
        self.order(|orders| orders.is_closed = true);
    }

    fn next_orders(&self, is_busy: bool) -> Orders {
        let mut orders = self.orders.lock();
        if is_busy {
            self.ordered.wait_while_for(&mut orders, |orders| !orders.is_new, CHECK_INTERVAL);
        } else {
            self.ordered.wait_while(&mut orders, |orders| !orders.is_new);
        }
        orders.is_new = false;
        *orders
    }

    /// Opens and closes the devices, until [`Sound::close`].
    pub fn tend(&self, warden: &Warden) {
        let [mut output, mut input, mut bell] =
            [Some(NO_SPEAKER), Some(NO_MICROPHONE), None].map(Device::new);
        let (mut is_busy, mut next_try) = (false, Instant::now());
        while let Orders { is_closed: false, is_listening, .. } = self.next_orders(is_busy) {
            let (speaker, outbox) = (self.speaker.clone(), self.outbox.clone());
            let is_playing = speaker.is_in_use();
            if !output.keep(is_playing, warden, |config, on_error| {
                let speaker = speaker.clone();
                device::output(config, move |period| speaker.fill(period), on_error)
            }) {
                // In this order, so that the monitor does not fill the room that it is given.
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
            let is_ringing = self.chime.is_in_use();
            bell.keep(is_ringing, warden, |config, on_error| {
                let chime = self.chime.clone();
                device::output(config, move |period| chime.fill(period), on_error)
            });
            is_busy = is_playing || is_listening || is_ringing;
        }
    }
}
