//! A window's frame buffers, in memory that the X server or the compositor shares.

mod wayland;
mod x11;

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use lacuna_erase::SharedMemory;
use lacuna_protocol::desktop::Size;
use winit::dpi::PhysicalSize;
use winit::window::Window;

pub use self::wayland::WaylandFramebuffer;
pub use self::x11::{X11Connection, X11Framebuffer};
use crate::display::{PixelFormat, Pixels};

/// Within it, both protocols' sizes and offsets fit their fields.
const LARGEST_SIDE: u32 = 16 << 10;
const LOST: &str = "the window has lost its display";

/// Dropping it zeroes it.
struct SharedImage {
    memory: SharedMemory,
    size: Size,
}

impl SharedImage {
    /// Also returns its file, for the display.
    fn new(size: Size) -> Result<(Self, OwnedFd)> {
        const FAILED: &str = "cannot make the window's buffer";
        let len = size.whole().bytes();
        let file = SharedMemory::create_file("lacuna-window", len).context(FAILED)?;
        Ok((Self { memory: SharedMemory::map(&file, len).context(FAILED)?, size }, file))
    }

    fn pixels(&mut self, format: PixelFormat, age: u8) -> Pixels<'_> {
        let (size, stride) = (self.size, self.size.whole().row_bytes());
        Pixels { bytes: self.memory.bytes_mut(), size, stride, format, age }
    }
}

impl Drop for SharedImage {
    fn drop(&mut self) {
        self.memory.wipe();
    }
}

fn size_of(window: &Window) -> Size {
    let PhysicalSize { width, height } = window.inner_size();
    Size { width: width.clamp(1, LARGEST_SIDE), height: height.clamp(1, LARGEST_SIDE) }
}

/// The display has buffers of its own, which only frames that it shows can replace. One that is gone has none, so
/// a failure only ends the frames.
fn show_blank_frames(mut show: impl FnMut() -> Result<()>) {
    for _ in 0..8 {
        if show().is_err() {
            return;
        }
        std::thread::sleep(Duration::from_millis(17));
    }
}

#[cfg(test)]
mod tests;
