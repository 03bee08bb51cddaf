//! Draws the picture into the window's swap chain.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use lacuna_channel::KeyBytes;
use lacuna_protocol::desktop::Size;

use super::presenter::Presenter;
use super::swap_chain::{Acquired, SwapChain};
use super::{Gpu, Picture};
use crate::canvas::{Canvas, DialogImage, EncryptedFrame};
use crate::display::DisplayWindow;

pub struct GpuCanvas {
    picture: Picture,
    pub(super) gpu: Gpu,
    chain: SwapChain,
    size: Size,
    presenter: Presenter,
    window: Rc<dyn DisplayWindow>,
    recent_rebuilds: Vec<Instant>,
}

impl GpuCanvas {
    pub fn new(window: Rc<dyn DisplayWindow>) -> Result<Self> {
        let instance = super::instance();
        let surface = window.create_surface(&instance).with_context(super::no_adapter)?;
        let gpu = Gpu::open(&instance, Some(&surface))?;
        let chain = SwapChain::new(surface, &gpu)?;
        let (picture, presenter) = (Picture::new(&gpu), Presenter::new(&gpu, chain.format()));
        let (size, recent_rebuilds) = Default::default();
        Ok(Self { picture, gpu, chain, size, presenter, window, recent_rebuilds })
    }

    fn try_to_draw(&mut self) -> Result<bool> {
        self.gpu.check()?;
        let image = match self.chain.acquire()? {
            Acquired::Image(image) => image,
            Acquired::Busy => return Ok(false),
            Acquired::Outdated => {
                self.chain.configure(&self.gpu, self.size);
                return Ok(false);
            }
        };
        self.chain.note_drawn(&image)?;
        self.presenter.paint(&self.picture, &image.texture);
        self.window.before_present();
        self.gpu.queue.present(image);
        Ok(true)
    }
}

impl Canvas for GpuCanvas {
    fn set_key(&mut self, key: &KeyBytes) -> Result<()> {
        self.picture.set_key(key)
    }

    /// Drawing reports a failure.
    fn update(&mut self, frame: &EncryptedFrame) -> Result<()> {
        self.picture.update(frame);
        Ok(())
    }

    fn picture_size(&self) -> Size {
        self.picture.size()
    }

    fn has_cursor(&self) -> bool {
        self.picture.cursor().is_some()
    }

    fn size(&self) -> Size {
        self.size
    }

    fn resize(&mut self, size: Size) {
        let largest = self.gpu.device.limits().max_texture_dimension_2d;
        let [width, height] = [size.width, size.height].map(|side| side.clamp(1, largest));
        if (Size { width, height }) != self.size() {
            self.size = Size { width, height };
            self.chain.configure(&self.gpu, self.size);
        }
    }

    fn set_overlay(&mut self, overlay: Option<&DialogImage>) {
        self.presenter.set_overlay(overlay);
    }

    fn draw(&mut self) -> Result<bool> {
        let has_drawn = self.try_to_draw()?;
        if !has_drawn {
            self.window.request_redraw();
        }
        Ok(has_drawn)
    }

    /// Takes a new surface and a new device, perhaps on another GPU.
    fn recover(&mut self, cause: Error) -> Result<()> {
        const MOST_IN_A_MINUTE: usize = 3;
        let mut recent_rebuilds = std::mem::take(&mut self.recent_rebuilds);
        recent_rebuilds.retain(|time| time.elapsed() < Duration::from_mins(1));
        if recent_rebuilds.len() == MOST_IN_A_MINUTE {
            return Err(cause);
        }
        recent_rebuilds.push(Instant::now());
        let _as_far_as_it_can = self.scrub();
        let size = self.size;
        // A window has one swap chain at a time, so the old one goes before the resize makes the new one.
        *self = Self { recent_rebuilds, ..Self::new(self.window.clone()).context(cause)? };
        self.resize(size);
        self.window.request_redraw();
        self.gpu.scrub_free_memory()
    }

    fn scrub(&mut self) -> Result<()> {
        // The display has buffers of its own, which only frames that it shows can replace.
        const SHOWN: usize = 8;
        const REFRESH: Duration = Duration::from_millis(17);
        self.picture.erase()?;
        self.set_overlay(None);
        let (deadline, mut shown) = (Instant::now() + Duration::from_secs(5), 0);
        while shown < SHOWN || !self.chain.is_wiped() {
            ensure!(Instant::now() < deadline, "the display does not give its images back");
            let image = match self.chain.acquire()? {
                Acquired::Image(image) => image,
                Acquired::Outdated if self.chain.is_wiped() => break,
                Acquired::Outdated => bail!("the display has withdrawn the window's images"),
                Acquired::Busy => {
                    std::thread::sleep(REFRESH);
                    continue;
                }
            };
            self.presenter.wipe(&image.texture);
            self.chain.note_wiped(&image)?;
            // A driver may hand out the same two images for ever. Keeping the later ones makes it go on
            // to the others.
            if shown < SHOWN {
                self.gpu.queue.present(image);
                shown += 1;
                std::thread::sleep(REFRESH);
            }
        }
        self.gpu.wait()
    }
}
