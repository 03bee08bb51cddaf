//! The renderer on the processor. It decrypts into private memory, and draws into memory that the display gives it.

mod compositor;
mod picture;
mod pixel;
mod scaling;
mod sprite;

use std::rc::Rc;

use anyhow::{Context, Error, Result};
use lacuna_channel::KeyBytes;
use lacuna_protocol::Renderer;
use lacuna_protocol::desktop::Size;

pub use self::compositor::Compositor;
use crate::canvas::{Canvas, DialogImage, EncryptedFrame};
use crate::display::{DisplayWindow, Framebuffer};

pub(crate) struct CpuCanvas {
    compositor: Compositor,
    framebuffer: Box<dyn Framebuffer>,
    window: Rc<dyn DisplayWindow>,
    size: Size,
}

impl CpuCanvas {
    pub fn new(window: Rc<dyn DisplayWindow>) -> Result<Self> {
        let (framebuffer, size) = (window.create_framebuffer()?, window.size());
        Ok(Self { compositor: Compositor::default(), framebuffer, window, size })
    }
}

impl Canvas for CpuCanvas {
    fn renderer(&self) -> Renderer {
        Renderer::Cpu
    }

    fn set_key(&mut self, key: &KeyBytes) -> Result<()> {
        self.compositor.set_key(key)
    }

    fn update(&mut self, frame: &EncryptedFrame) -> Result<()> {
        self.compositor.update(frame)
    }

    fn picture_size(&self) -> Size {
        self.compositor.picture_size()
    }

    fn has_cursor(&self) -> bool {
        self.compositor.has_cursor()
    }

    fn size(&self) -> Size {
        self.size
    }

    fn resize(&mut self, size: Size) {
        self.size = size;
    }

    fn set_bar(&mut self, bar: &DialogImage) {
        self.compositor.set_bar(bar);
    }

    fn set_overlay(&mut self, overlay: Option<&DialogImage>) {
        self.compositor.set_overlay(overlay);
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "clamped")]
    fn draw(&mut self) -> Result<bool> {
        let scale = self.window.scale().round().clamp(1.0, 4.0) as u32;
        self.compositor.set_pointer(self.window.pointer(), scale);
        self.framebuffer.draw(&mut |pixels| self.compositor.paint(pixels))
    }

    /// Nothing here gets lost as a GPU does, so a failure is the display's.
    fn recover(&mut self, cause: Error) -> Result<()> {
        Err(cause)
    }

    fn scrub(&mut self) -> Result<()> {
        self.compositor = Compositor::default();
        self.framebuffer.wipe().context("the picture may remain in the display's memory")
    }
}

#[cfg(test)]
pub(crate) mod tests;
