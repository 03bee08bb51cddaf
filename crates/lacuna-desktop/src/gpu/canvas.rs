//! Draws the picture into the window.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use lacuna_protocol::desktop::Size;
use wgpu::{
    Buffer, BufferUsages, FragmentState, LoadOp, Operations, RenderPassColorAttachment,
    RenderPassDescriptor, RenderPipeline, RenderPipelineDescriptor, StoreOp, SurfaceTexture,
    VertexState,
};

use super::swap_chain::{Acquired, SwapChain};
use super::{Gpu, Picture, bytes_of};
use crate::display::DisplayWindow;

const IMAGE_USAGE: BufferUsages = BufferUsages::STORAGE.union(BufferUsages::COPY_DST);

/// Lacuna's own drawing, in RGBA.
#[derive(Default)]
pub struct DialogImage {
    pub size: Size,
    pub pixels: Vec<u8>,
    /// A modal image lies in the middle and dims the picture. Any other lies along the lower edge.
    pub is_modal: bool,
}

impl DialogImage {
    pub fn placement(&self, window: Size) -> Placement {
        let Placement { origin: [x, y], scale } = Placement::centred(self.size, window, 1.0);
        let lowest = f64::from(window.height) - f64::from(self.size.height);
        Placement { origin: [x, if self.is_modal { y } else { lowest }], scale }
    }
}

/// Where something lies in the window, in the window's pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub origin: [f64; 2],
    pub scale: f64,
}

impl Placement {
    pub fn centred(size: Size, window: Size, scale: f64) -> Self {
        let margin = |outer, inner| ((f64::from(outer) - f64::from(inner) * scale) / 2.0).floor();
        let origin = [margin(window.width, size.width), margin(window.height, size.height)];
        Self { origin, scale }
    }

    /// As large as fits. A guest that has rounded its size a little stays sharp, with a thin border.
    pub fn fitted(size: Size, window: Size) -> Self {
        let ratio = |outer: u32, inner: u32| f64::from(outer.max(1)) / f64::from(inner.max(1));
        let scale = ratio(window.width, size.width).min(ratio(window.height, size.height));
        let is_nearly_whole = scale / scale.floor() < 1.03;
        Self::centred(size, window, if is_nearly_whole { scale.floor() } else { scale })
    }

    /// From the window's pixels to those of what is placed.
    pub fn locate(self, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| (point[axis] - self.origin[axis]) / self.scale)
    }
}

pub struct Canvas {
    /// It is empty until it gets a key and a frame.
    pub picture: Picture,
    pub gpu: Gpu,
    chain: SwapChain,
    size: Size,
    pipeline: RenderPipeline,
    view: Buffer,
    /// The dialog's size and kind. Its pixels are only in the buffer.
    overlay: (DialogImage, Buffer),
    window: Rc<dyn DisplayWindow>,
    recent_rebuilds: Vec<Instant>,
}

impl Canvas {
    pub fn new(window: Rc<dyn DisplayWindow>) -> Result<Self> {
        let instance = super::instance();
        let surface = window.create_surface(&instance).with_context(super::no_adapter)?;
        let gpu = Gpu::open(&instance, Some(&surface))?;
        let chain = SwapChain::new(surface, &gpu)?;

        let shader = wgpu::include_wgsl!("../../../../shaders/present.wgsl");
        let module = &gpu.device.create_shader_module(shader);
        let pipeline = gpu.device.create_render_pipeline(&RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[],
            },
            fragment: Some(FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(chain.format().into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let view = gpu.buffer(64, BufferUsages::UNIFORM | BufferUsages::COPY_DST);
        let overlay = (DialogImage::default(), gpu.buffer(4, IMAGE_USAGE));
        let (size, recent_rebuilds) = Default::default();
        Ok(Self {
            picture: Picture::new(&gpu),
            gpu,
            chain,
            size,
            pipeline,
            view,
            overlay,
            window,
            recent_rebuilds,
        })
    }

    /// Takes a new surface and a new device, perhaps on another GPU, after `cause` has stopped the drawing.
    /// The picture is then empty and has no key.
    pub fn rebuild(&mut self, cause: Error) -> Result<()> {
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
        Ok(())
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn resize(&mut self, size: Size) {
        let largest = self.gpu.device.limits().max_texture_dimension_2d;
        let [width, height] = [size.width, size.height].map(|side| side.clamp(1, largest));
        if (Size { width, height }) != self.size() {
            self.size = Size { width, height };
            self.chain.configure(&self.gpu, self.size);
        }
    }

    pub fn set_overlay(&mut self, overlay: Option<&DialogImage>) {
        // The old image is cleared, since it can show the name of a session's file.
        self.gpu.submit(|commands| commands.clear_buffer(&self.overlay.1, 0, None));
        self.overlay.0 =
            overlay.map(|it| DialogImage { pixels: Vec::new(), ..*it }).unwrap_or_default();
        if let Some(DialogImage { pixels, .. }) = overlay {
            self.overlay.1 = self.gpu.buffer(pixels.len() as u64, IMAGE_USAGE);
            self.gpu.queue.write_buffer(&self.overlay.1, 0, pixels);
        }
    }

    #[expect(clippy::cast_possible_truncation, reason = "coordinates within a window")]
    fn describe(&self) -> Vec<u8> {
        let Self { picture, overlay: (overlay, _), .. } = self;
        let size = picture.size();
        let Placement { origin, scale } = Placement::fitted(size, self.size());
        let [cursor, corner] = [
            picture.cursor().unwrap_or_default(),
            overlay.placement(self.size()).origin.map(|place| place as i32),
        ]
        .map(|point| point.map(i32::cast_unsigned));
        let fields = [
            [size.width, size.height],
            origin.map(|place| (place as f32).to_bits()),
            cursor,
            corner,
            [overlay.size.width, overlay.size.height],
            [(scale as f32).to_bits(), picture.cursor().is_some().into()],
            [overlay.is_modal.into(), 0],
        ];
        bytes_of(fields.as_flattened())
    }

    /// Returns whether it drew. If not, a later try may.
    pub fn draw(&mut self) -> Result<bool> {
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
        self.paint(&image);
        self.window.before_present();
        self.gpu.queue.present(image);
        Ok(true)
    }

    fn paint(&self, image: &SurfaceTexture) {
        self.gpu.queue.write_buffer(&self.view, 0, &self.describe());
        let buffers = [&self.view, self.picture.pixels(), &self.overlay.1];
        let bound = self.gpu.bind(&self.pipeline.get_bind_group_layout(0), 0, &buffers);
        let target = RenderPassColorAttachment {
            view: &image.texture.create_view(&Default::default()),
            depth_slice: None,
            resolve_target: None,
            ops: Operations { load: LoadOp::Clear(wgpu::Color::BLACK), store: StoreOp::Store },
        };
        self.gpu.submit(|commands| {
            let targets =
                RenderPassDescriptor { color_attachments: &[Some(target)], ..Default::default() };
            let mut pass = commands.begin_render_pass(&targets);
            pass.set_pipeline(&self.pipeline);
            pass.set_bind_group(0, &bound, &[]);
            pass.draw(0..3, 0..1);
        });
    }

    /// Overwrites the picture and its key, and then each of the swap chain's images that has held it.
    pub fn scrub(&mut self) -> Result<()> {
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
            self.paint(&image);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(width: u32, height: u32) -> Placement {
        Placement::fitted(Size { width, height }, Size { width: 1000, height: 600 })
    }

    #[test]
    fn a_picture_is_scaled_to_fit_unless_it_nearly_does() {
        assert_eq!(fitted(1000, 600), Placement { origin: [0.0; 2], scale: 1.0 });
        assert_eq!(fitted(993, 598), Placement { origin: [3.0, 1.0], scale: 1.0 });
        assert_eq!(fitted(400, 400), Placement { origin: [200.0, 0.0], scale: 1.5 });
        assert_eq!(fitted(2000, 600), Placement { origin: [0.0, 150.0], scale: 0.5 });
        assert_eq!(fitted(400, 400).locate([350.0, 300.0]), [100.0, 200.0]);
    }
}
