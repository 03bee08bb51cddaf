//! Runs `present.wgsl`, which draws the picture, its cursor, the dialog and the bar into an image.

use lacuna_protocol::desktop::Size;
use wgpu::{
    Buffer, BufferUsages, FragmentState, LoadOp, Operations, RenderPassColorAttachment,
    RenderPassDescriptor, RenderPipeline, RenderPipelineDescriptor, StoreOp, Texture,
    TextureFormat, VertexState,
};

use super::{Gpu, Picture, bytes_of};
use crate::canvas::{DialogImage, Placement, below_bar};

const IMAGE_USAGE: BufferUsages = BufferUsages::STORAGE.union(BufferUsages::COPY_DST);

pub struct Presenter {
    gpu: Gpu,
    pipeline: RenderPipeline,
    view: Buffer,
    /// The dialog's size and kind. Its pixels are only in the buffer.
    overlay: (DialogImage, Buffer),
    bar: (Size, Buffer),
}

impl Presenter {
    pub fn new(gpu: &Gpu, format: TextureFormat) -> Self {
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
                targets: &[Some(format.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let view = gpu.buffer(64, BufferUsages::UNIFORM | BufferUsages::COPY_DST);
        let overlay = (DialogImage::default(), gpu.buffer(4, IMAGE_USAGE));
        let bar = (Size::default(), gpu.buffer(4, IMAGE_USAGE));
        Self { gpu: gpu.clone(), pipeline, view, overlay, bar }
    }

    pub fn set_bar(&mut self, DialogImage { size, pixels, .. }: &DialogImage) {
        self.gpu.submit(|commands| commands.clear_buffer(&self.bar.1, 0, None));
        self.bar = (*size, self.gpu.buffer(pixels.len().max(4) as u64, IMAGE_USAGE));
        self.gpu.queue.write_buffer(&self.bar.1, 0, pixels);
    }

    pub fn set_overlay(&mut self, overlay: Option<&DialogImage>) {
        // The old image is cleared, since it can show the name of a session's file.
        self.gpu.submit(|commands| commands.clear_buffer(&self.overlay.1, 0, None));
        self.overlay.0 = overlay.map(DialogImage::without_pixels).unwrap_or_default();
        if let Some(DialogImage { pixels, .. }) = overlay {
            self.overlay.1 = self.gpu.buffer(pixels.len() as u64, IMAGE_USAGE);
            self.gpu.queue.write_buffer(&self.overlay.1, 0, pixels);
        }
    }

    /// Without a picture, it draws only black.
    #[expect(clippy::cast_possible_truncation, reason = "coordinates within a window")]
    fn describe(&self, picture: Option<&Picture>, window: Size) -> Vec<u8> {
        let overlay = if picture.is_some() { &self.overlay.0 } else { &DialogImage::default() };
        let size = picture.map(Picture::size).unwrap_or_default();
        let cursor = picture.and_then(Picture::cursor);
        let bar = picture.map(|_| self.bar.0).unwrap_or_default();
        let area = below_bar(window, bar);
        let Placement { origin, scale } = Placement::fitted(size, area);
        let fields = [
            [size.width, size.height],
            origin.map(|place| (place as f32).to_bits()),
            cursor.unwrap_or_default().map(i32::cast_unsigned),
            overlay.corner(area).map(i32::cast_unsigned),
            [overlay.size.width, overlay.size.height],
            [bar.width, bar.height],
            [(scale as f32).to_bits(), cursor.is_some().into()],
            [overlay.is_modal.into(), 0],
        ];
        bytes_of(fields.as_flattened())
    }

    pub fn paint(&self, picture: &Picture, image: &Texture) {
        self.run(Some(picture), image);
    }

    /// Draws black over each pixel. A mere clear could leave them in memory, and only mark the image as clear.
    pub fn wipe(&self, image: &Texture) {
        self.run(None, image);
    }

    fn run(&self, picture: Option<&Picture>, image: &Texture) {
        let window = Size { width: image.width(), height: image.height() };
        self.gpu.queue.write_buffer(&self.view, 0, &self.describe(picture, window));
        let dialog = &self.overlay.1;
        let buffers = [&self.view, picture.map_or(dialog, Picture::pixels), dialog, &self.bar.1];
        let bound = self.gpu.bind(&self.pipeline.get_bind_group_layout(0), 0, &buffers);
        let target = RenderPassColorAttachment {
            view: &image.create_view(&Default::default()),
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
}
