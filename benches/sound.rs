//! How long samples take from the guest's ring to cpal, in the real desktop process. The peer is the time
//! that they then spend in PulseAudio.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use lacuna_devices::layout::SOUND_SLOT;
use lacuna_devices::virtio::VirtioSound;
use lacuna_devices::{SoundBackend, SoundBacklog, SoundLost};
use lacuna_lab::pulse;
use lacuna_protocol::desktop::SoundDirection;
use lacuna_protocol::{Descriptor, DesktopStream, SoundStreams};
use lacuna_test_driver::{FREE, Virtio};

use crate::desktop_process::DesktopProcess;
use crate::measure::Aim::Under;
use crate::measure::{Row, compare, work};
use crate::rig;

/// Reports how long each piece took, until word came back that the last of it had reached cpal.
struct Stopwatch {
    backend: Box<dyn SoundBackend>,
    sent: usize,
    under_way: VecDeque<(usize, Instant)>,
    delays: Sender<Duration>,
}

impl SoundBackend for Stopwatch {
    fn start(&mut self, direction: SoundDirection) {
        self.backend.start(direction);
    }

    fn stop(&mut self, direction: SoundDirection) {
        self.backend.stop(direction);
    }

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        let backlog = self.backend.backlog()?;
        while let Some(&(end, since)) = self.under_way.front()
            && end <= self.sent - backlog.bytes
        {
            let _ = self.delays.send(since.elapsed());
            self.under_way.pop_front();
        }
        Ok(backlog)
    }

    fn play(&mut self, samples: &mut [u8]) -> Result<(), SoundLost> {
        self.sent += samples.len();
        self.under_way.push_back((self.sent, Instant::now()));
        self.backend.play(samples)
    }

    fn record(&mut self, samples: &mut [u8]) -> Result<usize, SoundLost> {
        self.backend.record(samples)
    }
}

/// Each run is the fourth second of a new session's sound.
pub fn run() -> Vec<Row> {
    let folder = tempfile::tempdir().unwrap();
    let _server = pulse::start(folder.path());
    let (server_delay, taken) = channel();
    let ours = || {
        let [ours, servers] = session(folder.path());
        server_delay.send(servers).unwrap();
        [ours]
    };
    let row = work("sound, from the guest's ring to cpal", "ms").aim(Under(10.0)).paper("23.5 ms");
    compare(7, [row], ours, || [taken.recv().unwrap()])
}

fn session(folder: &std::path::Path) -> [f64; 2] {
    const SECOND: u32 = 4 * 48_000;
    let (near, far) = UnixStream::pair().unwrap();
    let stream = DesktopStream::without_ring(Descriptor::new(far));
    let desktop = DesktopProcess::start(folder, &[], stream, None, Some(SoundStreams::Out));

    let (delays, measured) = channel();
    let (guest, _connection) = rig::connect(near, None, |board, desktop| {
        let stopwatch =
            Stopwatch { backend: desktop.sound(), sent: 0, under_way: VecDeque::new(), delays };
        board.plug_virtio(
            "sound",
            SOUND_SLOT,
            VirtioSound::new(Box::new(stopwatch), SoundStreams::Out),
        )
    });
    let [mut control, mut playback] = Virtio::start_all(&guest, SOUND_SLOT, [0, 2]);
    for command in [&[0x101, 0, SECOND, SECOND, 0, 0x07_05_02][..], &[0x102, 0], &[0x104, 0]] {
        assert_eq!(control.command(&guest, command), Some([0x8000]));
    }
    playback.call(&guest, &[(FREE, 4, false), (2 * FREE, 8 * SECOND, false), (FREE + 8, 8, true)]);
    let during = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        measured.try_iter().collect::<Vec<_>>()
    };
    during(3);
    let delays = during(1);
    assert!(!delays.is_empty());
    let mean = delays.iter().sum::<Duration>().as_secs_f64() / delays.len() as f64;
    let in_server = pulse::latency(folder);
    desktop.finish();
    [mean, in_server.as_secs_f64()].map(|seconds| 1e3 * seconds)
}
