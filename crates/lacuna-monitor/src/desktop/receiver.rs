use std::sync::Arc;
use std::time::Instant;

use lacuna_channel::Opener;
use lacuna_devices::Board;
use lacuna_protocol::desktop::ToMonitor;

use super::Shared;

/// Takes keys, motions and sound from the desktop process to the devices.
pub struct Receiver {
    pub(super) shared: Arc<Shared>,
    pub(super) opener: Opener<ToMonitor>,
}

impl Receiver {
    /// Returns when the stream ends. Whether that ends the session is for the warden to say.
    pub fn run(mut self, board: &Board) {
        let (shared, mut stream) = (&self.shared, self.shared.stream());
        while let Ok(message) = self.opener.receive(&mut stream)
            && !shared.mail.lock().is_closed
        {
            match (message, board.seat()) {
                (ToMonitor::Shown, _) => shared.post(|mail| mail.is_frame_out = false),
                (ToMonitor::Key { code, pressed }, Some(seat)) => {
                    seat.key(code, pressed);
                    shared.post(|mail| mail.last_key = Some(Instant::now()));
                }
                (ToMonitor::Pointer(motion), Some(seat)) => seat.point(motion),
                (ToMonitor::Resized(monitor), Some(seat)) => seat.resize(monitor),
                (ToMonitor::Played { bytes, ran_dry }, _) => {
                    shared.mail.lock().sound.note_played(bytes, ran_dry);
                    board.serve_sound();
                }
                (ToMonitor::Recorded(samples), _) => {
                    shared.mail.lock().sound.note_recorded(&samples)
                }
                (ToMonitor::Lost(direction), _) => shared.mail.lock().sound.note_lost(direction),
                (_, None) => {}
            }
        }
        shared.mail.lock().sound.note_gone();
    }
}
