use std::sync::Arc;
use std::time::Duration;

use lacuna_devices::layout::SOUND_SLOT;
use lacuna_devices::virtio::VirtioSound;
use lacuna_devices::{SoundBackend, SoundBacklog, SoundLost};
use lacuna_protocol::SoundStreams;
use lacuna_protocol::desktop::SoundDirection;
use lacuna_test_driver::{FREE, Guest, Virtio};
use parking_lot::Mutex;

const OK: Option<[u32; 1]> = Some([0x8000]);
const PREPARE: u32 = 0x102;
const RELEASE: u32 = 0x103;
const START: u32 = 0x104;
const STOP: u32 = 0x105;
const SAMPLES: u64 = 2 * FREE;
const LEAD: usize = 1024;

#[derive(Clone, Default)]
pub struct Host(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    played: Vec<u8>,
    backlog: SoundBacklog,
    microphone: Vec<u8>,
    is_listening: bool,
    is_lost: bool,
}

impl Host {
    pub fn played(&self) -> Vec<u8> {
        self.0.lock().played.clone()
    }
}

impl SoundBackend for Host {
    fn start(&mut self, direction: SoundDirection) {
        self.0.lock().is_listening |= direction == SoundDirection::Capture;
    }

    fn stop(&mut self, direction: SoundDirection) {
        self.0.lock().is_listening &= direction != SoundDirection::Capture;
    }

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        let mut state = self.0.lock();
        let ran_dry = std::mem::take(&mut state.backlog.ran_dry);
        if state.is_lost { Err(SoundLost) } else { Ok(SoundBacklog { ran_dry, ..state.backlog }) }
    }

    fn play(&mut self, samples: &mut [u8]) -> Result<(), SoundLost> {
        let mut state = self.0.lock();
        state.backlog.bytes += samples.len();
        state.played.extend(&*samples);
        Ok(())
    }

    fn record(&mut self, samples: &mut [u8]) -> Result<usize, SoundLost> {
        let mut state = self.0.lock();
        let count = samples.len().min(state.microphone.len());
        samples[..count].copy_from_slice(state.microphone.drain(..count).as_slice());
        if state.is_lost { Err(SoundLost) } else { Ok(count) }
    }
}

/// The drivers are those of the control, playback and capture queues.
fn running(streams: SoundStreams, id: u32) -> (Guest, Host, [Virtio; 3]) {
    running_with_buffer(streams, id, 1 << 20)
}

fn running_with_buffer(streams: SoundStreams, id: u32, bytes: u32) -> (Guest, Host, [Virtio; 3]) {
    let host = Host::default();
    let guest = Guest::with_virtio(SOUND_SLOT, VirtioSound::new(Box::new(host.clone()), streams));
    let mut drivers = Virtio::start_all(&guest, SOUND_SLOT, [0, 2, 3]);
    for command in [&[0x101, id, bytes, 4096, 0, 0x07_05_02][..], &[PREPARE, id], &[START, id]] {
        assert_eq!(drivers[0].command(&guest, command), OK);
    }
    guest.put(FREE, &id.to_le_bytes());
    (guest, host, drivers)
}

fn offer(driver: &mut Virtio, guest: &Guest, len: u32, to_fill: bool) -> Option<u32> {
    driver.call(guest, &[(FREE, 4, false), (SAMPLES, len, to_fill), (FREE + 8, 8, true)])
}

#[test]
fn playback_stays_a_lead_ahead_of_the_back_end_and_doubles_it_after_a_gap() {
    let (guest, host, [_, mut playback, _]) = running(SoundStreams::Out, 0);
    let samples: Vec<u8> = (0..=250).cycle().take(5000).collect();
    guest.put(SAMPLES, &samples);
    assert_eq!(offer(&mut playback, &guest, 5000, false), None);
    let played_after = |bytes, ran_dry| {
        host.0.lock().backlog = SoundBacklog { bytes, ran_dry };
        guest.run_devices();
        host.0.lock().played.len()
    };
    assert_eq!(played_after(1000, false), 2 * LEAD - 1000);
    assert_eq!(played_after(0, true), 4 * LEAD - 1000);
    assert_eq!(playback.used(&guest), None);
    played_after(0, false);
    assert_eq!((playback.used(&guest), guest.get(FREE + 8)), (Some(8), [0, 0x80]));
    assert_eq!(host.0.lock().played, samples);
}

#[test]
fn the_last_buffer_is_done_at_once_and_comes_back_with_the_next_or_at_a_stop() {
    for (id, queue) in [(0, 1), (1, 2)] {
        let (guest, host, mut drivers) = running(SoundStreams::Duplex, id);
        host.0.lock().microphone = vec![1; 32];
        let used = drivers[queue].rings + 0x2002;
        let done_and_returned = || {
            guest.run_devices();
            let host = host.0.lock();
            ((host.played.len() + 32 - host.microphone.len()) / 8, guest.get::<1>(used)[0])
        };
        let buffer = [(FREE, 4, false), (SAMPLES, 8, id == 1), (FREE + 8, 8, true)];
        (0..3).for_each(|_| drivers[queue].submit(&guest, &buffer));
        assert_eq!([(); 2].map(|()| done_and_returned()), [(3, 2); 2]);
        drivers[queue].submit(&guest, &buffer);
        assert_eq!(done_and_returned(), (4, 3));
        assert_eq!(drivers[0].command(&guest, &[STOP, id]), OK);
        assert_eq!(done_and_returned(), (4, 4));
    }
}

#[test]
fn a_release_is_answered_after_the_streams_buffers() {
    let (guest, _, [mut control, mut playback, _]) = running(SoundStreams::Out, 0);
    offer(&mut playback, &guest, 8000, false);
    assert_eq!(control.command(&guest, &[STOP, 0]), OK);
    assert_eq!(playback.used(&guest), None);
    assert_eq!(control.command::<1>(&guest, &[RELEASE, 0]), None);
    assert_eq!(playback.used(&guest), Some(8));
    guest.run_devices();
    assert_eq!(control.used(&guest), Some(4));
}

#[test]
fn the_microphone_exists_only_with_duplex_and_is_on_only_while_the_guest_records() {
    let (guest, _, [mut control, ..]) = running(SoundStreams::Out, 0);
    assert_eq!(guest.load(control.config + 4), [1]);
    assert_eq!(control.command(&guest, &[PREPARE, 1]), Some([0x8001]));

    let (guest, host, [_, _, mut capture]) = running(SoundStreams::Duplex, 1);
    host.0.lock().microphone = vec![1; 8];
    assert_eq!(offer(&mut capture, &guest, 12, true), None);
    host.0.lock().microphone = vec![2; 8];
    guest.run_devices();
    assert_eq!((capture.used(&guest), guest.get(SAMPLES + 6)), (Some(20), [1, 1, 2, 2, 2, 2, 0]));
    assert!(host.0.lock().is_listening);
    guest.board.reset();
    assert!(!host.0.lock().is_listening);
}

#[test]
fn without_a_host_device_buffers_still_come_back_and_capture_is_silence() {
    for id in [0, 1] {
        let (guest, host, mut drivers) = running(SoundStreams::Duplex, id);
        host.0.lock().is_lost = true;
        guest.put(SAMPLES, &[9; 3840]);
        let driver = &mut drivers[1 + id as usize];
        offer(driver, &guest, 3840, id == 1);
        std::thread::sleep(Duration::from_millis(25));
        guest.run_devices();
        assert_eq!(driver.used(&guest), Some(8 + 3840 * id));
        assert!(host.0.lock().played.is_empty());
        assert_eq!(guest.get(SAMPLES), [if id == 1 { 0 } else { 9 }; 3840]);
    }
}

#[test]
fn a_back_end_that_stalls_does_not_hold_up_a_short_buffer() {
    let (guest, host, [_, mut playback, _]) = running_with_buffer(SoundStreams::Out, 0, 8192);
    host.0.lock().backlog.bytes = LEAD;
    offer(&mut playback, &guest, 4096, false);
    std::thread::sleep(Duration::from_millis(100));
    guest.run_devices();
    assert_eq!((playback.used(&guest), host.0.lock().played.len()), (Some(8), 0));
}

#[test]
fn another_format_is_refused() {
    let (guest, _, [mut control, ..]) = running(SoundStreams::Duplex, 0);
    assert_eq!(control.command(&guest, &[0x101, 1, 16384, 4096, 0, 0x06_05_02]), Some([0x8002]));
    let information = control.command(&guest, &[0x100, 1, 1, 32]);
    assert_eq!(information, Some([0x8000, 0, 0, 1 << 5, 0, 1 << 7, 0, 0x02_02_01, 0]));
}
