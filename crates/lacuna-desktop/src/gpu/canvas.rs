//! Draws the picture into the window's swap chain.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use lacuna_channel::KeyBytes;
use lacuna_protocol::Renderer;
use lacuna_protocol::desktop::Size;

use super::presenter::Presenter;
use super::swap_chain::{Acquired, SwapChain};
use super::{Gpu, Picture, Software};
use crate::canvas::{Canvas, DialogImage, EncryptedFrame};
use crate::display::DisplayWindow;

const REFRESH: Duration = Duration::from_millis(17);
/// The window stays black for this long after a resize. Each step of a drag would otherwise show the picture and then
/// wipe it, and so flicker.
const SETTLING: Duration = Duration::from_millis(200);

pub struct GpuCanvas {
    picture: Picture,
    pub(super) gpu: Gpu,
    chain: SwapChain,
    size: Size,
    /// The window's scale when the images were made.
    scale: f64,
    blank_until: Instant,
    /// Whether a wipe may have kept some of the images.
    needs_images: bool,
    software: Software,
    presenter: Presenter,
    window: Rc<dyn DisplayWindow>,
    recent_rebuilds: Vec<Instant>,
}

impl GpuCanvas {
    pub fn new(window: Rc<dyn DisplayWindow>, software: Software) -> Result<Self> {
        let instance = super::instance();
        let surface = window.create_surface(&instance).with_context(super::no_adapter)?;
        let gpu = Gpu::open(&instance, Some(&surface), software)?;
        let chain = SwapChain::new(surface, &gpu)?;
        let (picture, presenter) = (Picture::new(&gpu), Presenter::new(&gpu, chain.format()));
        let (size, recent_rebuilds) = Default::default();
        let (scale, blank_until) = (window.scale(), Instant::now());
        Ok(Self {
            picture,
            gpu,
            chain,
            size,
            scale,
            blank_until,
            needs_images: false,
            software,
            presenter,
            window,
            recent_rebuilds,
        })
    }

    fn try_to_draw(&mut self) -> Result<bool> {
        self.gpu.check()?;
        if std::mem::take(&mut self.needs_images) {
            self.chain.configure(&self.gpu, self.size);
        }
        let image = match self.chain.acquire()? {
            Acquired::Image(image) => image,
            Acquired::Busy => return Ok(false),
            Acquired::Outdated => {
                self.chain.configure(&self.gpu, self.size);
                return Ok(false);
            }
        };
        let is_settled = self.blank_until <= Instant::now();
        if is_settled {
            self.chain.note_drawn(&image)?;
            self.presenter.paint(&self.picture, &image.texture);
        } else {
            self.presenter.wipe(&image.texture);
            std::thread::sleep(REFRESH);
        }
        self.window.before_present();
        self.gpu.queue.present(image);
        Ok(is_settled)
    }

    /// Shows that many blank frames, and overwrites each image that has held a picture. The images that it takes
    /// after those frames are never given back, so the chain then needs new ones.
    fn wipe_images(&mut self, mut to_show: usize, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        while to_show > 0 || !self.chain.is_wiped() {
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
            if to_show > 0 {
                self.gpu.queue.present(image);
                to_show -= 1;
                std::thread::sleep(REFRESH);
            }
        }
        self.gpu.wait()
    }

    /// Wayland ends a client that shows an image whose sides are no multiple of a new, whole scale.
    fn can_show_old_images(&self) -> bool {
        let scale = self.window.scale();
        let divides = |side: u32| f64::from(side) % scale == 0.0;
        scale == self.scale
            || scale.fract() != 0.0
            || divides(self.size.width) && divides(self.size.height)
    }

    fn erase(&mut self) -> Result<()> {
        self.picture.erase()?;
        self.set_overlay(None);
        self.set_bar(&DialogImage::default());
        self.needs_images = true;
        // The display has buffers of its own, which only frames that it shows can replace.
        self.wipe_images(8, Duration::from_secs(5))?;
        if self.chain.take_has_freed_unwiped() {
            self.gpu.scrub_free_memory()?;
            bail!(
                "the display withdrew its images at a resize, so free video memory was overwritten"
            );
        }
        Ok(())
    }
}

impl Canvas for GpuCanvas {
    fn renderer(&self) -> Renderer {
        self.gpu.renderer()
    }

    fn set_key(&mut self, key: &KeyBytes) -> Result<()> {
        self.picture.set_key(key)
    }

    fn update(&mut self, frame: &EncryptedFrame) -> Result<()> {
        self.picture.update(frame)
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
        if (Size { width, height }) == self.size {
            return;
        }
        let has_shown_picture = !self.chain.is_wiped();
        if has_shown_picture {
            // The display lets go of the image that it shows only for another. The chain notes a failure.
            let _ = self.wipe_images(self.can_show_old_images().into(), Duration::from_secs(1));
        }
        if has_shown_picture || Instant::now() < self.blank_until {
            self.blank_until = Instant::now() + SETTLING;
        }
        (self.size, self.scale) = (Size { width, height }, self.window.scale());
        self.chain.configure(&self.gpu, self.size);
    }

    fn set_bar(&mut self, bar: &DialogImage) {
        self.presenter.set_bar(bar);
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
        *self = Self {
            recent_rebuilds,
            ..Self::new(self.window.clone(), self.software).context(cause)?
        };
        self.resize(size);
        self.window.request_redraw();
        self.gpu.scrub_free_memory()
    }

    fn scrub(&mut self) -> Result<()> {
        self.erase().context("the window's picture may remain in video memory")
    }
}
