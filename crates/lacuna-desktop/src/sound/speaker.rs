//! The samples between the stream from the monitor and the sound device's callback.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lacuna_protocol::desktop::{SAMPLE_RATE, SOUND_FRAME, SoundDirection, ToMonitor};
use parking_lot::{Condvar, Mutex};

use crate::outbox::MonitorOutbox;

/// Several times the monitor's longest lead.
const MAX_QUEUED: usize = 256 << 10;
/// The device stays open this long after the last sample, which also lets it play that.
const LINGER: Duration = Duration::from_secs(1);

pub struct Speaker {
    outbox: Arc<MonitorOutbox>,
    state: Mutex<State>,
    queued: Condvar,
}

#[derive(Default)]
struct State {
    samples: VecDeque<u8>,
    /// `None` while the device is not wanted.
    last_came: Option<Instant>,
    /// Whether more is expected, so that running out is a gap and not an end.
    is_flowing: bool,
}

impl Speaker {
    pub fn new(outbox: Arc<MonitorOutbox>) -> Self {
        Self { outbox, state: Mutex::default(), queued: Condvar::new() }
    }

    /// Returns whether the device has to be opened for them.
    pub fn queue(&self, samples: &[u8]) -> Result<bool> {
        let mut state = self.state.lock();
        let fits = state.samples.len() < MAX_QUEUED && samples.len().is_multiple_of(SOUND_FRAME);
        ensure!(fits, "sound came too fast, or in broken frames");
        state.samples.extend(samples);
        state.is_flowing = true;
        self.queued.notify_one();
        Ok(state.last_came.replace(Instant::now()).is_none())
    }

    /// Whether the device should stay open. One that takes no samples for [`LINGER`] counts as lost, and is opened
    /// anew for the next ones.
    pub fn is_in_use(&self) -> bool {
        let mut state = self.state.lock();
        if state.last_came.is_some_and(|came| came.elapsed() > LINGER) {
            if !state.samples.is_empty() {
                self.outbox.send(ToMonitor::Lost(SoundDirection::Playback));
            }
            self.empty(&mut state);
        }
        state.last_came.is_some()
    }

    pub fn discard(&self) {
        self.empty(&mut self.state.lock());
    }

    fn empty(&self, state: &mut State) {
        self.report(std::mem::take(state).samples.len(), false);
    }

    fn report(&self, bytes: usize, ran_dry: bool) {
        if bytes > 0 || ran_dry {
            self.outbox
                .send(ToMonitor::Played { bytes: bytes.try_into().unwrap_or(u32::MAX), ran_dry });
        }
    }

    /// The device has another period in hand, so this may wait half of one for the monitor.
    pub fn fill(&self, mut period: &mut [u8]) {
        let frames = u32::try_from(period.len() / SOUND_FRAME).unwrap_or(0);
        let deadline = Instant::now() + Duration::from_secs(frames.into()) / SAMPLE_RATE / 2;
        let mut state = self.state.lock();
        loop {
            let count = period.len().min(state.samples.len());
            let _ = state.samples.read_exact(&mut period[..count]);
            period = &mut period[count..];
            self.report(count, false);
            if period.is_empty() || !state.is_flowing {
                break;
            }
            if self.queued.wait_until(&mut state, deadline).timed_out() && state.samples.is_empty()
            {
                state.is_flowing = false;
                self.report(0, true);
            }
        }
        period.fill(0);
    }
}
