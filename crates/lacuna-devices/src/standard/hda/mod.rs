//! An HD Audio controller with Intel's ICH6's IDs, and one codec.

mod codec;
mod registers;
mod stream;

use std::time::{Duration, Instant};

use lacuna_protocol::SoundStreams;
use lacuna_protocol::desktop::{SOUND_FRAME, SoundDirection};

use self::codec::Codec;
use self::registers::HdaRegisters;
use super::{Controller, Shared, add_power_management};
use crate::buffers::{Buffers, Pause};
use crate::doorbell::WakeOn;
use crate::pci::{Bar, ConfigSpace, PciIdentity};
use crate::sound::{SampleFlow, SoundBackend};
use crate::state::DeviceModel;

const TICK: Duration = Duration::from_millis(2);
const DIRECTIONS: [SoundDirection; 2] = [SoundDirection::Playback, SoundDirection::Capture];

pub struct HdAudio {
    flow: SampleFlow,
    has_microphone: bool,
    /// Whether the back end has been started, by direction.
    is_started: [bool; 2],
}

impl HdAudio {
    pub fn new(backend: Box<dyn SoundBackend>, streams: SoundStreams) -> Self {
        let has_microphone = streams == SoundStreams::Duplex;
        Self { flow: SampleFlow::new(backend), has_microphone, is_started: [false; 2] }
    }

    /// `buffer_bytes` is `None` unless the stream runs.
    fn follow(&mut self, direction: SoundDirection, buffer_bytes: Option<u32>) {
        match (
            std::mem::replace(&mut self.is_started[direction as usize], buffer_bytes.is_some()),
            buffer_bytes,
        ) {
            (false, Some(bytes)) => self.flow.start(direction, bytes as usize),
            (true, None) => self.flow.stop(direction),
            _ => {}
        }
    }

    fn transfer(&mut self, direction: SoundDirection, shared: &Shared<HdaRegisters>) -> Option<()> {
        let found = shared.change(|registers| {
            let index = registers.running(direction)?;
            Some((index, registers.streams[index], registers.awaits_guest(index)))
        });
        let found = found.filter(|_| direction == SoundDirection::Playback || self.has_microphone);
        self.follow(direction, found.map(|it| it.1.buffer_bytes));
        // A busy guest would otherwise be overtaken, and its ring played twice.
        let (index, stream, _) = found.filter(|it| !it.2)?;
        let remainder = stream.remainder(&shared.memory)?;
        // Nothing says how far the guest has written, so the position must never jump far.
        let most = (stream.buffer_bytes as usize / 4).next_multiple_of(SOUND_FRAME);
        let len = most.min(remainder.len as usize);
        let pause = Pause::new(&shared.is_paused);
        let mut data = Buffers::new(&pause);
        data.push_range(&shared.memory, remainder.address, len - len % SOUND_FRAME)?;
        let moved = match direction {
            // The back ends take only whole frames.
            _ if data.is_empty() => len,
            SoundDirection::Playback => self.flow.play(&mut data).ok()?,
            SoundDirection::Capture => self.flow.record(&mut data),
        };
        let moved = u32::try_from(moved).ok()?;
        shared.change(|registers| {
            // The driver may have reset it meanwhile.
            if registers.streams[index] == stream {
                registers.streams[index].advance(remainder, moved);
                registers.publish_position(index, &shared.memory);
            }
        });
        Some(())
    }
}

impl Controller for HdAudio {
    type Registers = HdaRegisters;
    const MODEL: DeviceModel = DeviceModel { name: "hd-audio", version: 1 };
    const THREAD_NAME: &'static str = "sound";

    fn config_space() -> ConfigSpace {
        const HDCTL: usize = 0x40;
        const NOT_AC97: u8 = 1;
        let mut config =
            ConfigSpace::new(PciIdentity { vendor: 0x8086, device: 0x2668, class: 0x04_03_00 });
        config.add_bar(0, Bar::memory64(0x4000));
        config.set(HDCTL, &[NOT_AC97]);
        config.start_capabilities_at(0x50);
        add_power_management(&mut config);
        config.add_msi(1);
        config
    }

    fn power_on(&self) -> HdaRegisters {
        HdaRegisters::new(Codec::new(self.has_microphone))
    }

    fn serve(&mut self, shared: &Shared<HdaRegisters>) -> Option<WakeOn> {
        for direction in DIRECTIONS {
            self.transfer(direction, shared);
        }
        let is_busy = self.flow.is_ringing_out() || self.is_started.contains(&true);
        Some(if is_busy { WakeOn::Anything(Some(Instant::now() + TICK)) } else { WakeOn::Driver })
    }

    fn reset(&mut self) {
        DIRECTIONS.into_iter().for_each(|direction| self.follow(direction, None));
        self.flow.cut_off();
    }
}
