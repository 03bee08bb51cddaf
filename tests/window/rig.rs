//! The monitor's devices and its end of the stream, with no KVM. The benchmarks use it too.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use lacuna_channel::DesktopKeys;
use lacuna_devices::Board;
use lacuna_devices::layout::GPU_SLOT;
use lacuna_monitor::desktop::DesktopConnection;
use lacuna_protocol::desktop::{Patch, Rect, Size, ToDesktop, ToMonitor};
use lacuna_test_driver::{Guest, Virtio};

fn add_stream(desktop: &DesktopConnection, stream: UnixStream) {
    stream.set_nonblocking(true).unwrap();
    desktop.add_stream(File::from(OwnedFd::from(stream)));
}

/// Dropping the [`DesktopConnection`] ends the threads.
pub fn connect(
    stream: UnixStream,
    plug: impl FnOnce(&mut Board, &DesktopConnection) -> anyhow::Result<()>,
) -> (Guest, DesktopConnection) {
    let (desktop, sender, receiver) = DesktopConnection::new().unwrap();
    add_stream(&desktop, stream);
    let guest = Guest::new(|board| plug(board, &desktop));
    let (first, second) = (guest.board.clone(), guest.board.clone());
    std::thread::spawn(move || sender.run(&first));
    std::thread::spawn(move || receiver.run(&second));
    (guest, desktop)
}

/// A guest that shows a picture, and a stand-in for the window.
pub struct Showing {
    pub guest: Guest,
    pub stream: UnixStream,
    gpu: Virtio,
    size: Size,
    pub keys: DesktopKeys<ToMonitor, ToDesktop>,
    desktop: DesktopConnection,
}

impl Showing {
    pub fn start(size: Size) -> Self {
        let (near, mut stream) = UnixStream::pair().unwrap();
        let (guest, desktop) = connect(near, |board, desktop| board.plug_seat(desktop.screen()));
        let keys = DesktopKeys::agree(&mut stream).unwrap();
        let mut gpu = Virtio::start(&guest, GPU_SLOT, 0);
        gpu.show_picture(&guest, size.width, size.height);
        let mut showing = Self { guest, stream, gpu, size, keys, desktop };
        while showing.take_frame(|_, _| {}) != size {}
        showing
    }

    pub fn send(&mut self, message: &ToMonitor) {
        self.stream.write_all(&self.keys.sealer.seal(message).unwrap()).unwrap();
    }

    /// The stand-in dies, and so does the next before it has keys. A third takes their place.
    #[allow(dead_code, reason = "the benchmarks have no use for it")]
    pub fn replace_window(&mut self) {
        add_stream(&self.desktop, UnixStream::pair().unwrap().0);
        let (near, far) = UnixStream::pair().unwrap();
        add_stream(&self.desktop, near);
        self.stream = far;
        self.keys = DesktopKeys::agree(&mut self.stream).unwrap();
    }

    pub fn flush(&mut self, Rect { x, y, width, height }: Rect) {
        let offset = 4 * (y * self.size.width + x);
        for (command, rest) in [(0x105, &[offset, 0, 1, 0][..]), (0x104, &[1, 0])] {
            let body = [&[x, y, width, height], rest].concat();
            assert_eq!(self.gpu.call_gpu(&self.guest, command, &body), 0x1100);
        }
    }

    /// Shows `visit` each patch of the next frame, with its ciphertext.
    pub fn take_frame(&mut self, mut visit: impl FnMut(Patch, &[u8])) -> Size {
        let mut ciphertext = Vec::new();
        loop {
            match self.keys.opener.receive(&mut self.stream).unwrap() {
                ToDesktop::Patch(patch) => {
                    ciphertext.resize(patch.area.bytes(), 0);
                    self.stream.read_exact(&mut ciphertext).unwrap();
                    visit(patch, &ciphertext);
                }
                ToDesktop::Frame { size, .. } => {
                    self.send(&ToMonitor::Shown);
                    return size;
                }
                _ => unreachable!("this guest has no sound"),
            }
        }
    }
}
