//! Moves samples between the guest's buffers and a back end, at the back end's pace.

mod clock;

use std::time::{Duration, Instant};

use lacuna_protocol::desktop::{MAX_SAMPLES, SOUND_FRAME, SoundDirection};
use zeroize::Zeroize;

use self::clock::{BYTES_PER_MILLISECOND, Clock};
use crate::buffers::{Buffers, DriverFault};

/// How far ahead of the back end samples are taken. It doubles whenever that was too little.
const LEAST_LEAD: usize = 256 * SOUND_FRAME;
const MOST_LEAD: usize = 128 * BYTES_PER_MILLISECOND;
/// Playback goes on for this long after the guest has stopped, so that the lead is heard.
const RING_OUT: Duration = Duration::from_millis(200);

/// The host's device is missing or gone.
pub struct SoundLost;

/// What has been given to the back end and not yet played.
#[derive(Clone, Copy, Default)]
pub struct SoundBacklog {
    pub bytes: usize,
    /// Whether it ran out since the last call.
    pub ran_dry: bool,
}

/// Where sound goes to and comes from. No call waits. Buffers hold whole frames, and at most
/// [`MAX_SAMPLES`] bytes.
pub trait SoundBackend: Send {
    fn start(&mut self, direction: SoundDirection);
    fn stop(&mut self, direction: SoundDirection);
    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost>;
    /// It may overwrite the samples.
    fn play(&mut self, samples: &mut [u8]) -> Result<(), SoundLost>;
    /// Returns how many bytes it had.
    fn record(&mut self, samples: &mut [u8]) -> Result<usize, SoundLost>;
}

pub struct SampleFlow {
    backend: Box<dyn SoundBackend>,
    clocks: [Clock; 2],
    lead: usize,
    /// Whether the guest had more to play at the last turn. If not, a gap is not the lead's fault.
    guest_was_ahead: bool,
    stopped_at: Option<Instant>,
    samples: Box<[u8; MAX_SAMPLES]>,
}

impl SampleFlow {
    pub fn new(backend: Box<dyn SoundBackend>) -> Self {
        let clocks = [0; 2].map(Clock::for_buffer);
        let samples = Box::new([0; MAX_SAMPLES]);
        Self {
            backend,
            clocks,
            lead: LEAST_LEAD,
            guest_was_ahead: false,
            stopped_at: None,
            samples,
        }
    }

    pub fn start(&mut self, direction: SoundDirection, buffer_bytes: usize) {
        if direction == SoundDirection::Playback {
            (self.lead, self.guest_was_ahead) = (LEAST_LEAD.max(self.lead / 2), false);
            self.stopped_at = None;
        }
        self.clocks[direction as usize] = Clock::for_buffer(buffer_bytes);
        self.backend.start(direction);
    }

    pub fn stop(&mut self, direction: SoundDirection) {
        match direction {
            SoundDirection::Playback => self.stopped_at = Some(Instant::now()),
            SoundDirection::Capture => self.backend.stop(direction),
        }
        self.samples.zeroize();
    }

    pub fn is_ringing_out(&mut self) -> bool {
        if self.stopped_at.is_some_and(|at| at.elapsed() > RING_OUT) {
            self.cut_off();
        }
        self.stopped_at.is_some()
    }

    pub fn cut_off(&mut self) {
        if self.stopped_at.take().is_some() {
            self.backend.stop(SoundDirection::Playback);
        }
    }

    /// In bytes.
    pub fn lead(&self) -> usize {
        self.lead
    }

    /// Uses up as much of `data` as is due, and returns how much that was.
    pub fn play(&mut self, data: &mut Buffers) -> Result<usize, DriverFault> {
        let backlog = self.backend.backlog();
        if self.guest_was_ahead && backlog.as_ref().is_ok_and(|backlog| backlog.ran_dry) {
            self.lead = MOST_LEAD.min(2 * self.lead);
        }
        let room = backlog.as_ref().map_or(0, |backlog| self.lead.saturating_sub(backlog.bytes));
        let wanted = data.len();
        let clock = &mut self.clocks[SoundDirection::Playback as usize];
        let mut taken = wanted.min(room - room % SOUND_FRAME);
        if taken == 0 {
            taken = clock.take(wanted, backlog.is_err());
        } else {
            clock.defer();
            let mut part = data.split_front(taken)?;
            while !part.is_empty() {
                let samples = &mut self.samples[..part.len().min(MAX_SAMPLES)];
                part.read(samples)?;
                // The next backlog reports it.
                let _lost = self.backend.play(samples);
            }
        }
        self.guest_was_ahead = taken < wanted;
        Ok(taken)
    }

    /// Fills as much of `data` as there are samples for, and returns how much that was.
    pub fn record(&mut self, data: &mut Buffers) -> usize {
        let wanted = data.len();
        let clock = &mut self.clocks[SoundDirection::Capture as usize];
        while !data.is_empty() {
            let samples = &mut self.samples[..data.len().min(MAX_SAMPLES)];
            let count = match self.backend.record(samples) {
                Ok(count @ 1..) => {
                    clock.defer();
                    count
                }
                nothing => {
                    samples.fill(0);
                    clock.take(samples.len(), nothing.is_err())
                }
            };
            if data.write(&samples[..count]) < samples.len() {
                break;
            }
        }
        wanted - data.len()
    }
}
