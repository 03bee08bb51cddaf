//! The monitor's devices and its end of the stream, with no KVM. The benchmarks use it too.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use lacuna_channel::DesktopKeys;
use lacuna_devices::Parts;
use lacuna_devices::driver::{Guest, Virtio};
use lacuna_devices::layout::GPU_SLOT;
use lacuna_monitor::desktop::Desktop;
use lacuna_protocol::desktop::{Patch, Rect, Size, ToDesktop, ToMonitor};

/// The other end of `stream` has to agree the keys meanwhile. Dropping the [`Desktop`] ends the threads.
pub fn connect(stream: UnixStream, parts: impl FnOnce(&Desktop) -> Parts) -> (Guest, Desktop) {
    stream.set_nonblocking(true).unwrap();
    let (never, _open) = std::io::pipe().unwrap();
    let (desktop, sender, receiver) =
        Desktop::connect(File::from(OwnedFd::from(stream)), never.as_fd()).unwrap();
    let guest = Guest::new(parts(&desktop));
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
    keys: DesktopKeys<ToMonitor, ToDesktop>,
    _desktop: Desktop,
}

impl Showing {
    pub fn start(size: Size) -> Self {
        let (near, mut stream) = UnixStream::pair().unwrap();
        let window = std::thread::spawn(move || (DesktopKeys::agree(&mut stream).unwrap(), stream));
        let (guest, _desktop) =
            connect(near, |desktop| Parts { screen: Some(desktop.screen()), ..Parts::default() });
        let (keys, stream) = window.join().unwrap();
        let mut gpu = Virtio::start(&guest, GPU_SLOT, 0);
        gpu.show_picture(&guest, size.width, size.height);
        let mut showing = Self { guest, stream, gpu, size, keys, _desktop };
        while showing.take_frame(|_, _| {}) != size {}
        showing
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
                    let shown = self.keys.sealer.seal(&ToMonitor::Shown).unwrap();
                    self.stream.write_all(&shown).unwrap();
                    return size;
                }
                _ => unreachable!("this guest has no sound"),
            }
        }
    }
}
