//! The one buffer that the screens show. The warden makes it and zeroes it, and never reads it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use drm::buffer::{self, Buffer, DrmFourcc};
use drm::control::{ClipRect, Device, framebuffer};
use lacuna_erase::{DmaBuffer, module};
use lacuna_protocol::Descriptor;
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::direct::{ScanoutLayout, SeatCommand};

use super::drivers::Allocation;
use super::{DisplayDriver, DrmFile, Outputs};

const BITS_PER_PIXEL: u32 = 32;
/// Intel's display engine needs 64.
const ROW_ALIGNMENT: u32 = 256;

/// A buffer as the driver knows it.
struct GemBuffer {
    card: Rc<DrmFile>,
    handle: buffer::Handle,
    size: Size,
    stride: u32,
}

impl Buffer for GemBuffer {
    fn size(&self) -> (u32, u32) {
        (self.size.width, self.size.height)
    }

    /// A framebuffer's format follows from its depth, and not from this.
    fn format(&self) -> DrmFourcc {
        DrmFourcc::Xrgb8888
    }

    fn pitch(&self) -> u32 {
        self.stride
    }

    fn handle(&self) -> buffer::Handle {
        self.handle
    }
}

impl Drop for GemBuffer {
    fn drop(&mut self) {
        let _ = self.card.close_buffer(self.handle);
    }
}

/// Dropping it zeroes and frees the buffer, so nothing may be drawing in it then.
pub struct Scanout {
    gem: GemBuffer,
    pixels: OwnedFd,
    framebuffer: Option<framebuffer::Handle>,
    is_deep: bool,
    /// The session of the kernel module that the buffer was given to.
    session: Option<Rc<OwnedFd>>,
}

impl Scanout {
    /// Makes a black buffer, and shows it. `session` is that of the process that will draw, if `lacuna_display` is to
    /// zero after it.
    pub fn create(
        card: &Rc<DrmFile>,
        driver: &DisplayDriver,
        session: Option<&Rc<OwnedFd>>,
        outputs: &Outputs,
    ) -> Result<Self> {
        let mut outcome = Err(anyhow!("it has no kind of buffer"));
        for &allocation in driver.allocations(session.is_some()) {
            outcome = Self::allocate(card, allocation, session, outputs.size).and_then(|mut it| {
                it.is_deep = driver.needs_deep_colour();
                let depth = if it.is_deep { 30 } else { 24 };
                it.framebuffer = Some(card.add_framebuffer(&it.gem, depth, BITS_PER_PIXEL)?);
                it.show_again(outputs).map(|()| it)
            });
            if outcome.is_ok() {
                break;
            }
        }
        outcome.with_context(|| format!("the driver {} cannot show the session", driver.name))
    }

    fn allocate(
        card: &Rc<DrmFile>,
        allocation: Allocation,
        session: Option<&Rc<OwnedFd>>,
        size: Size,
    ) -> Result<Self> {
        let session = session.filter(|_| allocation != Allocation::Plain).cloned();
        let gem = |handle, stride| GemBuffer { card: card.clone(), handle, size, stride };
        let (gem, pixels) = match (allocation, &session) {
            (Allocation::Exported, Some(session)) => {
                let stride = (size.width * BITS_PER_PIXEL / 8).next_multiple_of(ROW_ALIGNMENT);
                let bytes = stride as usize * size.height as usize;
                let pixels = module::display::export(session.as_fd(), bytes)?;
                let handle = card.prime_fd_to_buffer(pixels.as_fd()).inspect_err(|_| {
                    let _ = module::display::release(session.as_fd(), pixels.as_fd());
                })?;
                (gem(handle, stride), pixels)
            }
            _ => {
                let sides = (size.width, size.height);
                let dumb = card.create_dumb_buffer(sides, DrmFourcc::Xrgb8888, BITS_PER_PIXEL)?;
                let gem = gem(dumb.handle(), dumb.pitch());
                let pixels = card.buffer_to_prime_fd(gem.handle, drm::CLOEXEC | drm::RDWR)?;
                (gem, pixels)
            }
        };
        if let (Allocation::Adopted { pins }, Some(session)) = (allocation, &session) {
            module::display::adopt(session.as_fd(), pixels.as_fd(), card.as_fd(), pins)?;
        }
        Ok(Self { gem, pixels, framebuffer: None, is_deep: false, session })
    }

    pub fn size(&self) -> Size {
        self.gem.size
    }

    /// For outputs of the same size. The picture is black afterwards.
    pub fn show_again(&self, outputs: &Outputs) -> Result<()> {
        self.zero()?;
        Ok(self.framebuffer.iter().try_for_each(|&it| outputs.show(&self.gem.card, it))?)
    }

    /// What tells the desktop process to draw here.
    pub fn command(&self, scale: f64) -> io::Result<SeatCommand> {
        let GemBuffer { size, stride, .. } = self.gem;
        let layout = ScanoutLayout { size, stride, is_deep: self.is_deep, scale };
        Ok(SeatCommand::Show(Descriptor::copy_of(&self.pixels)?, layout))
    }

    /// A driver that copies the picture, or a panel that refreshes itself, takes only what is flushed.
    pub fn flush(&self, area: Rect) {
        let area = area.intersection(self.size().whole()).unwrap_or_default();
        let [left, top, right, bottom] = [area.x, area.y, area.right(), area.bottom()]
            .map(|edge| u16::try_from(edge).unwrap_or(u16::MAX));
        if let Some(framebuffer) = self.framebuffer {
            let clips = [ClipRect::new(left, top, right, bottom)];
            // It fails where a driver needs no flush, and once another terminal has the screen.
            let _ = self.gem.card.dirty_framebuffer(framebuffer, &clips);
        }
    }

    pub fn zero(&self) -> io::Result<()> {
        DmaBuffer::map(self.pixels.try_clone()?)?.zero()?;
        self.flush(self.size().whole());
        Ok(())
    }
}

impl Drop for Scanout {
    fn drop(&mut self) {
        let _ = self.zero();
        if let Some(session) = &self.session {
            let _erased_already = module::display::release(session.as_fd(), self.pixels.as_fd());
        }
        if let Some(framebuffer) = self.framebuffer {
            let _ = self.gem.card.destroy_framebuffer(framebuffer);
        }
    }
}
