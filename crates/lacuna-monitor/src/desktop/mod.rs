//! The monitor's end of the stream to the desktop process. Only ciphertext is written to it, and to the
//! ring of frames. A process that replaces a dead one comes with a new stream and ring, and gets new keys.

mod receiver;
mod sender;
mod sound;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use lacuna_base::Notifier;
use lacuna_channel::FrameRing;
use lacuna_devices::{OnChange, SoundBackend};
use lacuna_protocol::DesktopStream;
use parking_lot::{Condvar, Mutex};

pub use self::receiver::DesktopReceiver;
pub use self::sender::DesktopSender;
use crate::stream::CancellableStream;

/// Dropping it lets its [`DesktopSender`] and its [`DesktopReceiver`] return.
pub struct DesktopConnection {
    shared: Arc<Shared>,
    streams: mpsc::Sender<(File, Option<FrameRing>)>,
}

struct Shared {
    /// It is notified when the present stream is given up.
    hung_up: Notifier,
    state: Mutex<SharedState>,
    posted: Condvar,
}

/// What the devices, the sender and the receiver tell each other.
#[derive(Default)]
struct SharedState {
    is_closed: bool,
    /// Whether the present stream is given up.
    is_hung_up: bool,
    screen_has_changed: bool,
    /// Those that the window has yet to show.
    frames_in_flight: usize,
    last_key: Option<Instant>,
    sound: sound::SoundQueues,
}

impl Shared {
    fn post<T>(&self, change: impl FnOnce(&mut SharedState) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.posted.notify_one();
        result
    }

    fn stream<'a>(&'a self, file: &'a File) -> CancellableStream<'a> {
        CancellableStream { file, cancel: self.hung_up.as_fd() }
    }

    fn hang_up(&self) {
        self.post(|state| state.is_hung_up = true);
        self.hung_up.notify();
    }
}

impl DesktopConnection {
    pub fn new() -> io::Result<(Self, DesktopSender, DesktopReceiver)> {
        let shared = Arc::new(Shared {
            hung_up: Notifier::new()?,
            state: Mutex::default(),
            posted: Condvar::new(),
        });
        let ((streams, waiting), (connections, for_sender)) = (mpsc::channel(), mpsc::channel());
        let receiver = DesktopReceiver { shared: shared.clone(), streams: waiting, connections };
        Ok((Self { shared, streams }, DesktopSender(for_sender), receiver))
    }

    /// The stream must not block. It is used once those before it have ended.
    pub fn add_stream(&self, DesktopStream { socket, ring }: DesktopStream) -> io::Result<()> {
        let ring = ring.map(|file| FrameRing::map(file.into_file()?)).transpose()?;
        let _ending = self.streams.send((socket.into_file()?, ring));
        Ok(())
    }

    pub fn screen(&self) -> OnChange {
        let shared = self.shared.clone();
        Box::new(move || shared.post(|state| state.screen_has_changed = true))
    }

    pub fn sound(&self) -> Box<dyn SoundBackend> {
        Box::new(sound::DesktopSound(self.shared.clone()))
    }
}

impl Drop for DesktopConnection {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.hang_up();
    }
}
