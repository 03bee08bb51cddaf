//! The queue of messages for the monitor, and the thread that encrypts and writes them.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use lacuna_channel::Sealer;
use lacuna_protocol::desktop::{PointerEvent, ToMonitor};
use parking_lot::{Condvar, Mutex};

/// With so many waiting, the monitor is not reading. Messages that a later one makes up for are then dropped.
const CROWDED: usize = 1024;
/// With so many waiting, every message is dropped.
const FULL: usize = 64 << 10;

/// Only the thread in [`MonitorOutbox::deliver`] waits for the monitor, so a stalled monitor cannot stop the panic
/// key.
#[derive(Default)]
pub struct MonitorOutbox {
    state: Mutex<State>,
    posted: Condvar,
}

#[derive(Default)]
struct State {
    messages: VecDeque<ToMonitor>,
    sealer: Option<Sealer<ToMonitor>>,
    is_closed: bool,
}

impl MonitorOutbox {
    fn post(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.posted.notify_one();
    }

    pub fn send(&self, message: ToMonitor) {
        use ToMonitor::{Lost, Pointer, Recorded};
        let is_transient =
            matches!(message, Pointer(PointerEvent::Move { .. }) | Recorded(_) | Lost(_));
        self.post(|state| {
            if state.messages.len() < if is_transient { CROWDED } else { FULL } {
                state.messages.push_back(message);
            }
        });
    }

    /// Messages wait until the keys are agreed, and this is called.
    pub fn set_sealer(&self, sealer: Sealer<ToMonitor>) {
        self.post(|state| state.sealer = Some(sealer));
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
