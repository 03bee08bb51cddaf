//! The monitor's devices and its end of the stream, with no KVM. The benchmarks use it too.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;

use lacuna_channel::{DesktopKeys, FrameRing};
use lacuna_desktop::canvas::{EncryptedFrame, FrameAssembler};
use lacuna_devices::Board;
use lacuna_devices::layout::GPU_SLOT;
use lacuna_monitor::desktop::DesktopConnection;
use lacuna_protocol::desktop::{Rect, Size, ToDesktop, ToMonitor};
use lacuna_protocol::{Descriptor, DesktopStream};
use lacuna_test_driver::{Guest, Virtio};

fn add_stream(desktop: &DesktopConnection, stream: UnixStream, ring: Option<&File>) {
    stream.set_nonblocking(true).unwrap();
    let ring = ring.map(|file| Descriptor::copy_of(file).unwrap());
    desktop.add_stream(DesktopStream { socket: Descriptor::new(stream), ring }).unwrap();
}

fn assembler(ring: Option<&File>) -> FrameAssembler {
    FrameAssembler::new(ring.map(|file| FrameRing::map(file).unwrap())).unwrap()
}

pub fn new_ring() -> Option<File> {
    Some(FrameRing::create_file().unwrap().into())
}

/// Dropping the [`DesktopConnection`] ends the threads.
pub fn connect(
    stream: UnixStream,
    ring: Option<&File>,
    plug: impl FnOnce(&mut Board, &DesktopConnection) -> anyhow::Result<()>,
) -> (Guest, DesktopConnection) {
    let (desktop, sender, receiver) = DesktopConnection::new().unwrap();
    add_stream(&desktop, stream, ring);
    let guest = Guest::new(|board| plug(board, &desktop));
    let (first, second) = (guest.board.clone(), guest.board.clone());
    std::thread::spawn(move || sender.run(&first));
    std::thread::spawn(move || receiver.run(&second));
    (guest, desktop)
}

/// `size` is that of the whole picture.
pub fn flush(guest: &Guest, gpu: &mut Virtio, size: Size, Rect { x, y, width, height }: Rect) {
    let offset = 4 * (y * size.width + x);
    for (command, rest) in [(0x105, &[offset, 0, 1, 0][..]), (0x104, &[1, 0])] {
        let body = [&[x, y, width, height], rest].concat();
        assert_eq!(gpu.call_gpu(guest, command, &body), 0x1100);
    }
}

/// A guest that shows a picture, and a stand-in for the window.
pub struct Showing {
    pub guest: Guest,
    pub stream: UnixStream,
    frames: FrameAssembler,
    gpu: Virtio,
    size: Size,
    pub keys: DesktopKeys<ToMonitor, ToDesktop>,
    desktop: DesktopConnection,
}

impl Showing {
    /// Without a ring, the stream carries the pixels, as with `--emulate`.
    pub fn start(size: Size, ring: Option<&File>) -> Self {
        let (near, mut stream) = UnixStream::pair().unwrap();
        let (guest, desktop) =
            connect(near, ring, |board, desktop| board.plug_seat(desktop.screen()));
        let keys = DesktopKeys::agree(&mut stream).unwrap();
        let mut gpu = Virtio::start(&guest, GPU_SLOT, 0);
        gpu.show_picture(&guest, size.width, size.height);
        let mut showing = Self { guest, stream, frames: assembler(ring), gpu, size, keys, desktop };
        while showing.take_frame(|frame| frame.size()) != size {}
        showing
    }

    pub fn send(&mut self, message: &ToMonitor) {
        self.stream.write_all(&self.keys.sealer.seal(message).unwrap()).unwrap();
    }

    /// The stand-in dies, and so does the next before it has keys. A third takes their place.
    #[allow(dead_code, reason = "the benchmarks have no use for it")]
    pub fn replace_window(&mut self, ring: Option<&File>) {
        add_stream(&self.desktop, UnixStream::pair().unwrap().0, None);
        let (near, far) = UnixStream::pair().unwrap();
        add_stream(&self.desktop, near, ring);
        (self.stream, self.frames) = (far, assembler(ring));
        self.keys = DesktopKeys::agree(&mut self.stream).unwrap();
    }

    pub fn flush(&mut self, area: Rect) {
        flush(&self.guest, &mut self.gpu, self.size, area);
    }

    /// The monitor does not hear that it was shown.
    pub fn receive_frame(&mut self) -> EncryptedFrame {
        loop {
            match self.keys.opener.receive(&mut self.stream).unwrap() {
                ToDesktop::Patch(patch) => self.frames.add(patch, &mut self.stream).unwrap(),
                ToDesktop::Frame { size, cursor } => {
                    return self.frames.finish(size, cursor).unwrap();
                }
                _ => unreachable!("this guest has no sound"),
            }
        }
    }

    pub fn take_frame<T>(&mut self, show: impl FnOnce(&EncryptedFrame) -> T) -> T {
        let outcome = show(&self.receive_frame());
        self.send(&ToMonitor::Shown);
        outcome
    }
}
