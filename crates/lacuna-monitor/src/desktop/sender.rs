//! The thread that encrypts frames and sound for the desktop process.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use lacuna_channel::{FRAMES_IN_FLIGHT, FrameRing, PixelContext, RingPosition, Sealer};
use lacuna_devices::{Board, Screen, ScreenFrame};
use lacuna_protocol::desktop::{MAX_PATCH, Patch, PixelOrder, Plane, Rect, Size, ToDesktop};

use super::{Shared, SharedState};

const FRAME_INTERVAL: Duration = Duration::from_millis(16);
/// How often the firmware's frame buffer is compared: soon after a change or a key, and otherwise.
const BUSY_POLL: Duration = Duration::from_millis(33);
const IDLE_POLL: Duration = Duration::from_millis(250);
const BUSY_FOR: Duration = Duration::from_secs(1);

/// Sends sound as it comes, and frames as fast as the window shows them. It sleeps while nothing changes.
pub struct DesktopSender(pub(super) mpsc::Receiver<Connection>);

impl DesktopSender {
    /// Returns after the [`Receiver`](super::DesktopReceiver).
    pub fn run(self, board: &Board) {
        let screen = board.seat().map(|seat| &*seat.screen);
        for mut connection in self.0 {
            while connection.wait_and_send(screen).is_ok() {}
        }
    }
}

/// The way to one desktop process.
pub(super) struct Connection {
    shared: Arc<Shared>,
    file: Arc<File>,
    /// Without one, a patch's ciphertext follows its message on the stream.
    ring: Option<FrameRing>,
    position: RingPosition,
    sealer: Sealer<ToDesktop>,
    /// Sealed messages that wait for the frame's end, so that the desktop process wakes only once.
    unsent: Vec<u8>,
    pixels: PixelContext,
    /// A patch is encrypted here, in private memory, and only then copied out.
    patch: Vec<u8>,
    last_look: Instant,
    last_frame: Instant,
    is_polling: bool,
    /// It is the last field, so that the receiving thread hears of the drop only after the keys are gone.
    _in_use: mpsc::Sender<Infallible>,
}

impl Connection {
    pub(super) fn new(
        shared: Arc<Shared>,
        file: Arc<File>,
        ring: Option<FrameRing>,
        sealer: Sealer<ToDesktop>,
        pixels: PixelContext,
        _in_use: mpsc::Sender<Infallible>,
    ) -> Self {
        Self {
            shared,
            file,
            ring,
            position: RingPosition::default(),
            sealer,
            unsent: Vec::new(),
            pixels,
            patch: vec![0; MAX_PATCH],
            last_look: Instant::now(),
            last_frame: Instant::now(),
            is_polling: false,
            _in_use,
        }
    }

    fn wait_and_send(&mut self, screen: Option<&Screen>) -> io::Result<()> {
        let is_time_to_look = self.wait();
        self.send_sound()?;
        let Some(screen) = screen.filter(|_| is_time_to_look) else { return Ok(()) };
        (self.last_look, self.is_polling) = (Instant::now(), screen.needs_polling());
        screen.take_frame().map_or(Ok(()), |frame| self.send_frame(screen, frame))
    }

    /// Sleeps until there is something to send. Returns whether it is time to look at the screen.
    fn wait(&self) -> bool {
        lacuna_base::registers::overwrite();
        let mut state = self.shared.state.lock();
        loop {
            match self.next_look(&state) {
                Some(time) if time <= Instant::now() => {
                    state.screen_has_changed = false;
                    return true;
                }
                _ if state.is_hung_up || state.sound.has_message() => return false,
                Some(time) => drop(self.shared.posted.wait_until(&mut state, time)),
                None => self.shared.posted.wait(&mut state),
            }
        }
    }

    fn next_look(&self, state: &SharedState) -> Option<Instant> {
        let last_activity = state.last_key.map_or(self.last_frame, |key| key.max(self.last_frame));
        let interval = match (state.screen_has_changed, self.is_polling) {
            _ if state.frames_in_flight == FRAMES_IN_FLIGHT => return None,
            (true, _) => FRAME_INTERVAL,
            (_, true) if last_activity.elapsed() < BUSY_FOR => BUSY_POLL,
            (_, true) => IDLE_POLL,
            _ => return None,
        };
        Some(self.last_look + interval)
    }

    fn send(&mut self, message: &ToDesktop) -> io::Result<()> {
        self.unsent.extend(self.sealer.seal(message)?);
        self.flush(0)
    }

    /// Writes the unsent messages, and then so many bytes of the patch.
    fn flush(&mut self, ciphertext: usize) -> io::Result<()> {
        self.shared.stream(&self.file).write_together([&self.unsent, &self.patch[..ciphertext]])?;
        self.unsent.clear();
        Ok(())
    }

    fn send_sound(&mut self) -> io::Result<()> {
        loop {
            let mut state = self.shared.state.lock();
            if state.is_hung_up {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            let Some(message) = state.sound.take_message() else { return Ok(()) };
            drop(state);
            self.send(&message)?;
        }
    }

    fn send_frame(&mut self, screen: &Screen, frame: ScreenFrame) -> io::Result<()> {
        let ScreenFrame { size, areas, new_cursor, cursor } = frame;
        for area in areas.into_iter().flat_map(Rect::bands) {
            let order = screen.read(area, &mut self.patch[..area.bytes()]);
            self.send_patch(Plane::Screen, area, order)?;
            self.send_sound()?;
        }
        if let Some(image) = new_cursor {
            self.patch[..image.pixels.len()].copy_from_slice(&image.pixels);
            self.send_patch(Plane::Cursor, Size::CURSOR.whole(), image.order)?;
        }
        self.last_frame = self.last_look;
        self.position.end_frame();
        self.shared.state.lock().frames_in_flight += 1;
        self.send(&ToDesktop::Frame { size, cursor })
    }

    fn send_patch(&mut self, plane: Plane, area: Rect, order: PixelOrder) -> io::Result<()> {
        let bytes = &mut self.patch[..area.bytes()];
        let counter = self.pixels.encrypt(bytes)?;
        self.unsent.extend(self.sealer.seal(&ToDesktop::Patch(Patch {
            plane,
            area,
            order,
            counter,
        }))?);
        let position = self.position.take(bytes.len()).ok_or(io::ErrorKind::InvalidInput)?;
        match &self.ring {
            Some(ring) => ring.write(position, bytes),
            None => self.flush(area.bytes()),
        }
    }
}
