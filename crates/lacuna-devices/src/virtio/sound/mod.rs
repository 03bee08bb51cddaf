//! virtio-snd, with one stream for each direction and one format.

mod reserve;

use std::sync::Arc;

use anyhow::Result;
use lacuna_protocol::SoundStreams;
use lacuna_protocol::desktop::{SOUND_FRAME, SoundDirection};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::reserve::Reserve;
use super::{
    DriverFault, RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest,
};
use crate::buffers::Buffers;
use crate::sound::{SampleFlow, SoundBackend};
use crate::state::{DeviceModel, EncodedState};

const CONTROL_QUEUE: usize = 0;
const PLAYBACK_QUEUE: usize = 2;
const CAPTURE_QUEUE: usize = 3;
/// The directions, by their streams' numbers.
const DIRECTIONS: [SoundDirection; 2] = [SoundDirection::Playback, SoundDirection::Capture];

const PCM_INFO: u32 = 0x100;
const SET_PARAMETERS: u32 = 0x101;
const PREPARE: u32 = 0x102;
const RELEASE: u32 = 0x103;
const START: u32 = 0x104;
const STOP: u32 = 0x105;

const OK: u32 = 0x8000;
const BAD_MESSAGE: u32 = 0x8001;
const UNSUPPORTED: u32 = 0x8002;

const CHANNELS: u8 = 2;
const FORMAT_S16: u8 = 5;
const RATE_48000: u8 = 7;

/// The rest of `struct virtio_snd_pcm_set_params`, after the command and the stream.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct StreamParameters {
    buffer_bytes: u32,
    period_bytes: u32,
    features: u32,
    channels: u8,
    format: u8,
    rate: u8,
    padding: u8,
}

/// `struct virtio_snd_pcm_info`.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct StreamInfo {
    function_group: u32,
    features: u32,
    formats: u64,
    rates: u64,
    direction: u8,
    channels_min: u8,
    channels_max: u8,
    padding: [u8; 5],
}

/// `struct virtio_snd_pcm_status`, which ends each buffer.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct BufferStatus {
    status: u32,
    latency_bytes: u32,
}

#[derive(Serialize, Deserialize)]
struct SoundState {
    streams: Vec<Stream>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Stream {
    phase: Phase,
    buffer_bytes: u32,
    /// How much of the oldest buffer is done.
    progress: usize,
    #[serde(skip)]
    reserve: Reserve,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Released,
    Prepared,
    Running,
    /// Its buffers go back to the guest before the release is answered.
    Releasing,
}

pub struct VirtioSound {
    flow: SampleFlow,
    streams: Vec<Stream>,
}

impl VirtioSound {
    pub fn new(backend: Box<dyn SoundBackend>, streams: SoundStreams) -> Self {
        let count = if streams == SoundStreams::Duplex { 2 } else { 1 };
        Self { flow: SampleFlow::new(backend), streams: vec![Stream::default(); count] }
    }

    fn enter(&mut self, id: usize, phase: Phase) {
        let old = std::mem::replace(&mut self.streams[id].phase, phase);
        match (old == Phase::Running, phase == Phase::Running) {
            (false, true) => {
                self.flow.start(DIRECTIONS[id], self.streams[id].buffer_bytes as usize)
            }
            (true, false) => {
                self.streams[id].reserve = Reserve::default();
                self.flow.stop(DIRECTIONS[id]);
            }
            _ => {}
        }
    }

    fn set_streams(&mut self, streams: Vec<Stream>) {
        for (id, stream) in (0..self.streams.len()).zip(streams) {
            self.streams[id].buffer_bytes = stream.buffer_bytes;
            self.enter(id, stream.phase);
            self.streams[id] = stream;
        }
    }

    fn control(&mut self, request: VirtioRequest) -> ServeResult {
        let VirtioRequest { mut input, mut output, .. } = request;
        let [command, id]: [u32; 2] = input.read_as()?;
        let phase = self.streams.get(id as usize).map(|stream| stream.phase);
        let next = match (command, phase) {
            (PCM_INFO, Some(_)) => return self.describe_streams(id, input, output),
            (SET_PARAMETERS, Some(phase @ (Phase::Released | Phase::Prepared))) => {
                let StreamParameters { buffer_bytes, features, channels, format, rate, .. } =
                    input.read_as()?;
                self.streams[id as usize].buffer_bytes = buffer_bytes;
                let is_ours = [channels, format, rate] == [CHANNELS, FORMAT_S16, RATE_48000];
                if is_ours && features == 0 { Ok(phase) } else { Err(UNSUPPORTED) }
            }
            (PREPARE, Some(Phase::Released | Phase::Prepared)) | (STOP, Some(Phase::Running)) => {
                Ok(Phase::Prepared)
            }
            // Linux stops a paused stream again.
            (STOP, Some(Phase::Prepared)) => Ok(Phase::Prepared),
            (START, Some(Phase::Prepared)) => Ok(Phase::Running),
            (RELEASE, Some(Phase::Prepared)) => {
                self.enter(id as usize, Phase::Releasing);
                return Ok(RequestOutcome::Later);
            }
            (RELEASE, Some(Phase::Releasing | Phase::Released)) => Ok(Phase::Released),
            (PCM_INFO..=STOP, _) => Err(BAD_MESSAGE),
            _ => Err(UNSUPPORTED),
        };
        let status = next.map(|phase| self.enter(id as usize, phase)).err().unwrap_or(OK);
        Ok(RequestOutcome::Used(output.write(status.as_bytes())))
    }

    fn describe_streams(&self, first: u32, mut input: Buffers, mut output: Buffers) -> ServeResult {
        let [count, size]: [u32; 2] = input.read_as()?;
        let end = first.saturating_add(count);
        if end as usize > self.streams.len() || size as usize != size_of::<StreamInfo>() {
            return Ok(RequestOutcome::Used(output.write(BAD_MESSAGE.as_bytes())));
        }
        let mut written = output.write(OK.as_bytes());
        for &direction in &DIRECTIONS[first as usize..end as usize] {
            let info = StreamInfo {
                formats: 1 << FORMAT_S16,
                rates: 1 << RATE_48000,
                direction: direction as u8,
                channels_min: CHANNELS,
                channels_max: CHANNELS,
                ..StreamInfo::default()
            };
            written += output.write(info.as_bytes());
        }
        Ok(RequestOutcome::Used(written))
    }

    /// A buffer stays in its ring until all of it is done, so each sample is touched only when due.
    fn transfer(&mut self, direction: SoundDirection, request: VirtioRequest) -> ServeResult {
        let VirtioRequest { mut input, mut output, is_alone, .. } = request;
        let id: u32 = input.read_as()?;
        let room = output.len().checked_sub(size_of::<BufferStatus>());
        let room = output.split_front(room.ok_or(DriverFault::TOO_SHORT)?)?;
        let mut data = if direction == SoundDirection::Playback { input } else { room };
        let len = data.len();
        let is_valid = id == direction as u32 && len.is_multiple_of(SOUND_FRAME);
        let Some(stream) = self.streams.get_mut(id as usize).filter(|_| is_valid) else {
            let status = BufferStatus { status: BAD_MESSAGE, latency_bytes: 0 };
            return Ok(RequestOutcome::Used(output.write(status.as_bytes())));
        };
        if stream.phase == Phase::Running && stream.progress < len {
            data.split_front(stream.progress)?;
            stream.progress += match direction {
                SoundDirection::Playback => self.flow.play(&mut data)?,
                SoundDirection::Capture => self.flow.record(&mut data),
            };
        }
        if matches!(stream.phase, Phase::Prepared | Phase::Running) && stream.progress < len {
            stream.reserve.note(is_alone);
            return Ok(RequestOutcome::Later);
        }
        if stream.phase == Phase::Running && stream.reserve.keeps(is_alone) {
            return Ok(RequestOutcome::Later);
        }
        let done = std::mem::take(&mut stream.progress).min(len);
        let (filled, latency_bytes) = match direction {
            SoundDirection::Playback => (0, u32::try_from(self.flow.lead()).unwrap_or(0)),
            SoundDirection::Capture => (done, 0),
        };
        Ok(RequestOutcome::Used(
            filled + output.write(BufferStatus { status: OK, latency_bytes }.as_bytes()),
        ))
    }
}

impl VirtioDevice for VirtioSound {
    fn describe(&self) -> VirtioDescription {
        // The numbers of jacks, streams and channel maps.
        let config = [0, u32::try_from(self.streams.len()).unwrap_or(0), 0];
        VirtioDescription {
            model: DeviceModel { name: "virtio-snd", version: 1 },
            thread_name: "sound",
            device_id: 25,
            pci_class: 0x04_01_00,
            features: 0,
            queues: 4,
            config: Some(Arc::new(config.as_bytes().to_vec())),
        }
    }

    fn serve(&mut self, queue: usize, request: VirtioRequest) -> ServeResult {
        match queue {
            CONTROL_QUEUE => self.control(request),
            PLAYBACK_QUEUE => self.transfer(SoundDirection::Playback, request),
            CAPTURE_QUEUE => self.transfer(SoundDirection::Capture, request),
            _ => Ok(RequestOutcome::Later),
        }
    }

    fn tick(&mut self) -> bool {
        self.flow.is_ringing_out()
            || self
                .streams
                .iter()
                .any(|stream| matches!(stream.phase, Phase::Running | Phase::Releasing))
    }

    fn reset(&mut self) {
        self.set_streams(vec![Stream::default(); self.streams.len()]);
        self.flow.cut_off();
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&SoundState { streams: self.streams.clone() })
    }

    fn restore(&mut self, state: &EncodedState) -> Result<()> {
        state.decode().map(|SoundState { streams }| self.set_streams(streams))
    }
}
