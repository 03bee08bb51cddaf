//! The desktop process as the sound device's back end.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lacuna_devices::{SoundBackend, SoundBacklog, SoundLost};
use lacuna_protocol::desktop::{MAX_SAMPLES, SOUND_FRAME, SoundDirection, ToDesktop};

use super::Shared;

/// After this, playing is tried again, in case the device is back.
const RETRY: Duration = Duration::from_secs(2);
/// About a sixth of a second. A guest that is further behind loses the oldest.
const MAX_RECORDED: usize = 32 << 10;

#[derive(Default)]
pub struct SoundQueues {
    unsent: VecDeque<u8>,
    backlog: SoundBacklog,
    recorded: VecDeque<u8>,
    /// Whether the guest is recording, and whether the desktop process was told so.
    is_listening: bool,
    was_told: bool,
    lost_at: [Option<Instant>; 2],
    is_gone: bool,
}

impl SoundQueues {
    pub fn has_message(&self) -> bool {
        self.is_listening != self.was_told || !self.unsent.is_empty()
    }

    pub fn take_message(&mut self) -> Option<ToDesktop> {
        if std::mem::replace(&mut self.was_told, self.is_listening) != self.is_listening {
            return Some(ToDesktop::Listen(self.is_listening));
        }
        let count = self.unsent.len().min(MAX_SAMPLES);
        (count > 0).then(|| ToDesktop::Play(self.unsent.drain(..count).collect()))
    }

    pub fn note_played(&mut self, bytes: u32, ran_dry: bool) {
        self.backlog.bytes = self.backlog.bytes.saturating_sub(bytes as usize);
        self.backlog.ran_dry |= ran_dry;
    }

    pub fn note_recorded(&mut self, samples: &[u8]) {
        if self.is_listening && samples.len().is_multiple_of(SOUND_FRAME) {
            self.lost_at[SoundDirection::Capture as usize] = None;
            self.recorded.extend(samples);
            self.recorded.drain(..self.recorded.len().saturating_sub(MAX_RECORDED));
        }
    }

    pub fn note_lost(&mut self, direction: SoundDirection) {
        self.lost_at[direction as usize] = Some(Instant::now());
    }

    pub fn note_gone(&mut self) {
        self.is_gone = true;
    }

    /// A new desktop process has none of the last one's samples, and has yet to open the microphone.
    pub fn note_connected(&mut self) {
        if self.is_gone {
            *self = Self { is_listening: self.is_listening, ..Self::default() };
        }
    }

    fn check(&self, direction: SoundDirection) -> Result<(), SoundLost> {
        let is_lost = self.lost_at[direction as usize].is_some_and(|at| at.elapsed() < RETRY);
        if is_lost || self.is_gone { Err(SoundLost) } else { Ok(()) }
    }

    fn listen(&mut self, direction: SoundDirection, is_listening: bool) {
        if direction == SoundDirection::Capture {
            (self.is_listening, self.recorded) = (is_listening, VecDeque::new());
        }
    }
}

/// Only the microphone is started and stopped. The desktop process opens the speaker when samples come.
pub struct DesktopSound(pub(super) Arc<Shared>);

impl SoundBackend for DesktopSound {
    fn start(&mut self, direction: SoundDirection) {
        self.0.post(|state| state.sound.listen(direction, true));
    }

    fn stop(&mut self, direction: SoundDirection) {
        self.0.post(|state| state.sound.listen(direction, false));
    }

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        let sound = &mut self.0.state.lock().sound;
        sound.check(SoundDirection::Playback)?;
        Ok(SoundBacklog { ran_dry: std::mem::take(&mut sound.backlog.ran_dry), ..sound.backlog })
    }

    fn play(&mut self, samples: &mut [u8]) -> Result<(), SoundLost> {
        self.0.post(|state| {
            state.sound.backlog.bytes += samples.len();
            state.sound.unsent.extend(&*samples);
        });
        Ok(())
    }

    fn record(&mut self, samples: &mut [u8]) -> Result<usize, SoundLost> {
        let sound = &mut self.0.state.lock().sound;
        sound.check(SoundDirection::Capture)?;
        let count = samples.len().min(sound.recorded.len());
        sound.recorded.read_exact(&mut samples[..count]).map_err(|_| SoundLost)?;
        Ok(count)
    }
}
