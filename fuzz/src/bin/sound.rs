//! virtio-snd, with a back end that keeps up, lags or is lost.
#![no_main]

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use arbitrary::Arbitrary;
use lacuna_devices::layout::SOUND_SLOT;
use lacuna_devices::virtio::VirtioSound;
use lacuna_devices::{SoundBackend, SoundBacklog, SoundLost};
use lacuna_fuzz::virtio::{Step, Word, abuse_with};
use lacuna_protocol::SoundStreams;
use lacuna_protocol::desktop::SoundDirection;
use lacuna_test_driver::{FREE, Guest, Virtio};

/// How many frames it holds. The highest number stands for its loss.
struct Card(Arc<AtomicU16>);

impl Card {
    fn bytes(&self) -> Result<usize, SoundLost> {
        let frames = self.0.load(Ordering::Relaxed);
        (frames != u16::MAX).then_some(4 * usize::from(frames)).ok_or(SoundLost)
    }
}

impl SoundBackend for Card {
    fn start(&mut self, _: SoundDirection) {}

    fn stop(&mut self, _: SoundDirection) {}

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        self.bytes().map(|bytes| SoundBacklog { bytes, ran_dry: bytes == 4 })
    }

    fn play(&mut self, samples: &mut [u8]) -> Result<(), SoundLost> {
        assert!(samples.len().is_multiple_of(4));
        self.bytes().map(drop)
    }

    fn record(&mut self, samples: &mut [u8]) -> Result<usize, SoundLost> {
        Ok(self.bytes()?.min(samples.len()))
    }
}

fn start_streams(guest: &Guest, control: &mut Virtio) {
    const STEREO_16_BITS_48_KHZ: u32 = 0x07_05_02;
    for id in [0, 1] {
        let parameters = [0x101, id, 1 << 16, 4096, 0, STEREO_16_BITS_48_KHZ];
        for command in [&parameters[..], &[0x102, id], &[0x104, id]] {
            assert_eq!(control.command(guest, command), Some([0x8000]));
        }
    }
}

#[derive(Arbitrary, Debug)]
enum Own {
    Command(u8, [Word; 5]),
    Samples { is_capture: bool, len: u16 },
    Card(u16),
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<Own>>| {
    let frames = Arc::new(AtomicU16::new(0));
    let sound = VirtioSound::new(Box::new(Card(frames.clone())), SoundStreams::Duplex);
    let guest = Guest::new(|board| board.plug_virtio("sound", SOUND_SLOT, sound));
    let take = |guest: &Guest, drivers: &mut [Virtio], step| match step {
        Some(Own::Command(code, body)) => {
            let words = [&[0x100 + u32::from(code % 8)][..], &body.map(Word::value)].concat();
            drivers[0].command::<40>(guest, &words);
        }
        Some(Own::Samples { is_capture, len }) => {
            guest.put(FREE, &u32::from(is_capture).to_le_bytes());
            let chain = [(FREE, 4, false), (2 * FREE, len.into(), is_capture), (FREE + 8, 8, true)];
            drivers[2 + usize::from(is_capture)].call(guest, &chain);
        }
        Some(Own::Card(count)) => frames.store(count, Ordering::Relaxed),
        None => guest.board.serve_sound(),
    };
    abuse_with(guest, SOUND_SLOT, steps, start_streams, take);
});
