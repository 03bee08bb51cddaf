//! The monitor's end of the stream to the desktop process. Only ciphertext is written to it.

mod receiver;
mod sender;
mod sound;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use lacuna_channel::MonitorKeys;
use lacuna_devices::OnChange;
use lacuna_devices::virtio::SoundBackend;
use lacuna_protocol::Bell;
use parking_lot::{Condvar, Mutex};

pub use self::receiver::Receiver;
pub use self::sender::Sender;
use crate::stream::Stream;

/// Dropping it lets its [`Sender`] and its [`Receiver`] return.
pub struct Desktop(Arc<Shared>);

struct Shared {
    file: File,
    closed: Bell,
    mail: Mutex<Mail>,
    posted: Condvar,
}

/// What the devices, the sender and the receiver tell each other.
#[derive(Default)]
struct Mail {
    is_closed: bool,
    screen_has_changed: bool,
    /// Whether the window has yet to show the last frame.
    is_frame_out: bool,
    last_key: Option<Instant>,
    sound: sound::Exchange,
}

impl Shared {
    fn post<T>(&self, change: impl FnOnce(&mut Mail) -> T) -> T {
        let result = change(&mut self.mail.lock());
        self.posted.notify_one();
        result
    }

    fn stream(&self) -> Stream<'_> {
        Stream { file: &self.file, cancel: self.closed.as_fd() }
    }
}

impl Desktop {
    /// Agrees the keys, or gives up when `cancel` is readable. `file` does not block.
    pub fn connect(file: File, cancel: BorrowedFd) -> io::Result<(Self, Sender, Receiver)> {
        let MonitorKeys { pixels, sealer, opener } =
            MonitorKeys::agree(&mut Stream { file: &file, cancel })?;
        let closed = Bell::new()?;
        let shared =
            Arc::new(Shared { file, closed, mail: Mutex::default(), posted: Condvar::new() });
        let sender = Sender::new(shared.clone(), sealer, pixels);
        Ok((Self(shared.clone()), sender, Receiver { shared, opener }))
    }

    pub fn screen(&self) -> OnChange {
        let shared = self.0.clone();
        Box::new(move || shared.post(|mail| mail.screen_has_changed = true))
    }

    pub fn sound(&self) -> Box<dyn SoundBackend> {
        Box::new(sound::Backend(self.0.clone()))
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        self.0.post(|mail| mail.is_closed = true);
        self.0.closed.ring();
    }
}
