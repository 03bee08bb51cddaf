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
/// It gets this long after the first sample, since a Bluetooth or HDMI speaker must wake before it takes any.
const WAKE_UP: Duration = Duration::from_secs(4);

pub struct Speaker {
    outbox: Arc<MonitorOutbox>,
    state: Mutex<State>,
    queued: Condvar,
}

#[derive(Default)]
struct State {
    samples: VecDeque<u8>,
    /// `None` while the device is not wanted.
    open_until: Option<Instant>,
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
        let was_closed = state.open_until.is_none();
        let wanted = Instant::now() + if was_closed { WAKE_UP } else { LINGER };
        state.open_until = state.open_until.max(Some(wanted));
        Ok(was_closed)
    }

    /// Whether the device should stay open. One that has samples left when its time is up counts as lost, and is
    /// opened anew for the next ones.
    pub fn is_in_use(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        if state.open_until.is_some_and(|it| now > it) {
            if !state.samples.is_empty() {
                self.outbox.send(ToMonitor::Lost(SoundDirection::Playback));
            }
            self.empty(&mut state);
        }
        state.open_until.is_some()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_wakes_slowly_gets_the_first_samples_and_one_that_never_does_is_closed() {
        let (speaker, mut period) = (Speaker::new(Arc::default()), [0; SOUND_FRAME]);
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        assert!(speaker.queue(&[1; SOUND_FRAME]).unwrap());
        assert!(!speaker.queue(&[2; SOUND_FRAME]).unwrap());
        assert!(speaker.is_in_use(after(2)));
        speaker.fill(&mut period);
        assert_eq!(period, [1; SOUND_FRAME]);
        assert!(!speaker.is_in_use(after(5)));
        speaker.fill(&mut period);
        assert_eq!(period, [0; SOUND_FRAME]);
    }
}
