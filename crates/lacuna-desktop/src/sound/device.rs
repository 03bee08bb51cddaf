//! One direction of the host's default sound device.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use cpal::traits::{DeviceTrait, HostTrait, StreamTrait};
use cpal::{BufferSize, Error, ErrorKind, SampleFormat, Stream, StreamConfig};
use lacuna_protocol::desktop::SAMPLE_RATE;

use crate::warden::WardenConnection;

/// In frames. The period doubles on a host that cannot keep up with it.
const SHORTEST_PERIOD: u32 = 256;
const LONGEST_PERIOD: u32 = 2048;
const TOLERATED_DROPOUTS: u32 = 2;

pub type OnError = Box<dyn FnMut(Error) + Send>;

#[derive(Default)]
struct Health {
    has_failed: AtomicBool,
    dropouts: AtomicU32,
}

pub struct SoundDevice {
    /// What the user is told if the device cannot be opened.
    complaint: Option<&'static str>,
    stream: Option<(Stream, Arc<Health>)>,
    period: u32,
    was_reported: bool,
}

impl SoundDevice {
    pub fn new(complaint: Option<&'static str>) -> Self {
        Self { complaint, stream: None, period: SHORTEST_PERIOD, was_reported: false }
    }

    /// Opens, reopens or closes it. Returns `false` if it is wanted and cannot be had.
    pub fn keep(
        &mut self,
        is_wanted: bool,
        warden: &WardenConnection,
        build: impl Fn(StreamConfig, OnError) -> Result<Stream, Error>,
    ) -> bool {
        if let Some((_, health)) = &self.stream {
            let stutters = self.period < LONGEST_PERIOD
                && health.dropouts.load(Ordering::Relaxed) > TOLERATED_DROPOUTS;
            if stutters {
                self.period *= 2;
            }
            if !is_wanted || stutters || health.has_failed.load(Ordering::Relaxed) {
                self.stream = None;
            }
        }
        if !is_wanted || self.stream.is_some() {
            return true;
        }
        // Not every device takes a period of our choice.
        let sizes = [BufferSize::Fixed(self.period), BufferSize::Default];
        self.stream = sizes.into_iter().find_map(|size| open(size, &build));
        let was_reported = std::mem::replace(&mut self.was_reported, self.stream.is_none());
        if self.stream.is_none() && !was_reported {
            self.complaint.into_iter().for_each(|it| warden.notice(it.into()));
        }
        self.stream.is_some()
    }
}

fn open(
    buffer_size: BufferSize,
    build: impl Fn(StreamConfig, OnError) -> Result<Stream, Error>,
) -> Option<(Stream, Arc<Health>)> {
    let health = Arc::new(Health::default());
    let seen = health.clone();
    let on_error = move |error: Error| match error.kind() {
        ErrorKind::Xrun => drop(seen.dropouts.fetch_add(1, Ordering::Relaxed)),
        _ => seen.has_failed.store(true, Ordering::Relaxed),
    };
    let config = StreamConfig { channels: 2, sample_rate: SAMPLE_RATE, buffer_size };
    let stream = build(config, Box::new(on_error)).ok()?;
    stream.play().ok().map(|()| (stream, health))
}

pub fn output(
    config: StreamConfig,
    fill: impl Fn(&mut [u8]) + Send + 'static,
    on_error: OnError,
) -> Result<Stream, Error> {
    let device =
        cpal::default_host().default_output_device().ok_or(ErrorKind::DeviceNotAvailable)?;
    let callback = move |data: &mut cpal::Data, _: &_| fill(data.bytes_mut());
    device.build_output_stream_raw(config, SampleFormat::I16, callback, on_error, None)
}

pub fn input(
    config: StreamConfig,
    send: impl Fn(&[u8]) + Send + 'static,
    on_error: OnError,
) -> Result<Stream, Error> {
    let device =
        cpal::default_host().default_input_device().ok_or(ErrorKind::DeviceNotAvailable)?;
    let callback = move |data: &cpal::Data, _: &_| send(data.bytes());
    device.build_input_stream_raw(config, SampleFormat::I16, callback, on_error, None)
}
