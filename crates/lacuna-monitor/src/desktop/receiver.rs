//! The thread that decrypts what the desktop process sends.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use lacuna_channel::{FrameRing, MonitorKeys, Opener};
use lacuna_devices::Board;
use lacuna_protocol::desktop::{PointerEvent, ToMonitor, TouchFrame};

use super::Shared;
use super::sender::Connection;

/// Agrees keys with each desktop process in turn, and takes its keys, motions and sound to the devices.
pub struct DesktopReceiver {
    pub(super) shared: Arc<Shared>,
    pub(super) streams: mpsc::Receiver<(File, Option<FrameRing>)>,
    pub(super) connections: mpsc::Sender<Connection>,
}

impl DesktopReceiver {
    /// Returns once the [`Desktop`](super::DesktopConnection) is dropped.
    pub fn run(self, board: &Board) {
        for (file, ring) in &self.streams {
            // It is cleared before the check below, so that a close that comes after the check is still heard.
            self.shared.hung_up.clear();
            let mut state = self.shared.state.lock();
            if state.is_closed {
                return;
            }
            (state.is_hung_up, state.frames_in_flight) = (false, 0);
            drop(state);
            self.serve(&Arc::new(file), ring, board);
            self.shared.state.lock().sound.note_gone();
        }
    }

    /// Returns when the stream has ended, and its keys are dropped.
    fn serve(&self, file: &Arc<File>, ring: Option<FrameRing>, board: &Board) {
        let Ok(MonitorKeys { pixels, sealer, opener }) =
            MonitorKeys::agree(&mut self.shared.stream(file))
        else {
            return;
        };
        self.shared.state.lock().sound.note_connected();
        board.seat().inspect(|seat| seat.screen.resend());
        let (in_use, dropped) = mpsc::channel();
        let connection =
            Connection::new(self.shared.clone(), file.clone(), ring, sealer, pixels, in_use);
        drop(self.connections.send(connection));
        self.receive(file, opener, board);
        self.shared.hang_up();
        let Err(_) = dropped.recv();
    }

    /// At the stream's end, it releases what the user was holding down.
    fn receive(&self, file: &File, mut opener: Opener<ToMonitor>, board: &Board) {
        let shared = &self.shared;
        let mut stream = shared.stream(file);
        let mut held = BTreeSet::new();
        while let Ok(message) = opener.receive(&mut stream)
            && !shared.state.lock().is_closed
        {
            if let ToMonitor::Pointer(PointerEvent::Button { button, pressed }) = message {
                _ = if pressed { held.insert(button) } else { held.remove(&button) };
            }
            match (message, board.seat()) {
                (ToMonitor::Shown, _) => shared.post(|state| {
                    state.frames_in_flight = state.frames_in_flight.saturating_sub(1);
                }),
                (ToMonitor::Key { code, pressed }, Some(seat)) => {
                    seat.key(code, pressed);
                    shared.post(|state| state.last_key = Some(Instant::now()));
                }
                (ToMonitor::Pointer(motion), Some(seat)) => seat.point(motion),
                (ToMonitor::Touchpad(frame), Some(seat)) => seat.touch(frame),
                (ToMonitor::TouchpadPointer(_), Some(seat)) if seat.reads_touchpad() => {}
                (ToMonitor::TouchpadPointer(motion), Some(seat)) => seat.point(motion),
                (ToMonitor::Resized(monitor), Some(seat)) => seat.resize(monitor),
                (ToMonitor::Resend, Some(seat)) => seat.screen.resend(),
                (ToMonitor::Played { bytes, ran_dry }, _) => {
                    shared.state.lock().sound.note_played(bytes, ran_dry);
                    board.serve_sound();
                }
                (ToMonitor::Recorded(samples), _) => {
                    shared.state.lock().sound.note_recorded(&samples)
                }
                (ToMonitor::Lost(direction), _) => shared.state.lock().sound.note_lost(direction),
                (_, None) => {}
            }
        }
        if let Some(seat) = board.seat().filter(|_| !shared.state.lock().is_closed) {
            seat.release_keys();
            seat.touch(TouchFrame::default());
            held.into_iter()
                .for_each(|button| seat.point(PointerEvent::Button { button, pressed: false }));
        }
    }
}
