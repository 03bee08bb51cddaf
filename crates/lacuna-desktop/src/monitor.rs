//! The desktop's end of the stream to the monitor. A guest may have taken the monitor over, so all
//! that it sends is checked.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lacuna_channel::{DesktopKeys, Sealer};
use lacuna_protocol::desktop::{PointerEvent, ToDesktop, ToMonitor};
use parking_lot::{Condvar, Mutex};

use crate::gpu::EncryptedFrame;
use crate::sound::Sound;
use crate::window::Event;

/// Past this the monitor is not reading, and what the next message replaces is dropped.
const CROWDED: usize = 1024;
/// Past this, everything is.
const FULL: usize = 64 << 10;

/// Nobody but its own thread waits for the monitor, so the panic key works whatever that does.
#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    posted: Condvar,
}

#[derive(Default)]
struct State {
    messages: VecDeque<ToMonitor>,
    sealer: Option<Sealer<ToMonitor>>,
    is_closed: bool,
}

impl Outbox {
    fn post(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.posted.notify_one();
    }

    pub fn send(&self, message: ToMonitor) {
        let is_passing = matches!(
            message,
            ToMonitor::Pointer(PointerEvent::Move { .. })
                | ToMonitor::Recorded(_)
                | ToMonitor::Lost(_)
        );
        self.post(|state| {
            if state.messages.len() < if is_passing { CROWDED } else { FULL } {
                state.messages.push_back(message);
            }
        });
    }

    pub fn close(&self) {
        self.post(|state| state.is_closed = true);
    }

    pub fn deliver(&self, mut stream: &UnixStream) {
        while let Some(Ok(record)) = self.next_record()
            && stream.write_all(&record).is_ok()
        {}
    }

    fn next_record(&self) -> Option<io::Result<Vec<u8>>> {
        let mut guard = self.state.lock();
        while !guard.is_closed {
            let state = &mut *guard;
            if let Some(sealer) = &mut state.sealer
                && let Some(message) = state.messages.pop_front()
            {
                return Some(sealer.seal(&message));
            }
            self.posted.wait(&mut guard);
        }
        None
    }
}

/// Returns when the stream ends, which is no error: the warden knows why it did.
pub fn receive(
    stream: &UnixStream,
    outbox: &Outbox,
    sound: &Sound,
    post: &impl Fn(Event),
) -> Result<()> {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let Err(error) = receive_for_ever(stream, outbox, sound, post);
    match error.downcast_ref().map(io::Error::kind) {
        Some(BrokenPipe | ConnectionReset | UnexpectedEof) => Ok(()),
        _ => Err(error.context("the monitor sent what the desktop process cannot use")),
    }
}

fn receive_for_ever(
    mut stream: &UnixStream,
    outbox: &Outbox,
    sound: &Sound,
    post: &impl Fn(Event),
) -> Result<Infallible> {
    let DesktopKeys { pixels, sealer, mut opener } = DesktopKeys::agree(&mut stream)?;
    outbox.post(|state| state.sealer = Some(sealer));
    post(Event::Key(pixels));
    let (mut stream, mut frame) = (BufReader::new(stream), EncryptedFrame::default());
    // The window has one frame at a time, which bounds the memory that frames take.
    let turn = Arc::new(());
    loop {
        match opener.receive(&mut stream)? {
            ToDesktop::Patch(patch) => {
                stream.read_exact(frame.add(patch).context("a patch is too large")?)?;
            }
            ToDesktop::Frame { size, cursor } => {
                ensure!(Arc::strong_count(&turn) == 1, "a frame came out of turn");
                frame.finish(size, cursor).context("a patch lies outside the picture")?;
                post(Event::Frame(std::mem::take(&mut frame), turn.clone()));
            }
            ToDesktop::Play(samples) => sound.play(&samples)?,
            ToDesktop::Listen(is_wanted) => sound.listen(is_wanted)?,
        }
    }
}
