//! The two renderers must draw alike. This runs on whichever Vulkan device the host has.

use lacuna_protocol::desktop::{PIXEL, Size};
use wgpu::{
    BufferUsages, Extent3d, MapMode, TexelCopyBufferInfo, TexelCopyBufferLayout, TextureDescriptor,
    TextureDimension, TextureFormat, TextureUsages,
};

use super::presenter::Presenter;
use super::{Gpu, Picture, Software};
use crate::canvas::{Placement, below_bar};
use crate::cpu::Compositor;
use crate::cpu::tests::{Buffer, RandomFrames};
use crate::display::PixelFormat;

fn painted(gpu: &Gpu, presenter: &Presenter, picture: &Picture, size: Size) -> Vec<[u8; PIXEL]> {
    const STRIDE: u32 = 2048;
    let extent = Extent3d { width: size.width, height: size.height, depth_or_array_layers: 1 };
    let image = gpu.device.create_texture(&TextureDescriptor {
        label: None,
        size: extent,
        mip_level_count: 1,
        sample_count: 1,
        dimension: TextureDimension::D2,
        format: TextureFormat::Bgra8Unorm,
        usage: TextureUsages::RENDER_ATTACHMENT | TextureUsages::COPY_SRC,
        view_formats: &[],
        texture_binding_view_dimension: None,
    });
    presenter.paint(picture, &image);
    let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
    let buffer = &gpu.buffer((STRIDE * size.height).into(), usage);
    let layout = TexelCopyBufferLayout { bytes_per_row: Some(STRIDE), ..Default::default() };
    let target = TexelCopyBufferInfo { buffer, layout };
    gpu.submit(|commands| commands.copy_texture_to_buffer(image.as_image_copy(), target, extent));
    buffer.map_async(MapMode::Read, .., Result::unwrap);
    gpu.wait().unwrap();
    let bytes = buffer.get_mapped_range(..).unwrap();
    let rows = bytes.chunks(STRIDE as usize);
    rows.flat_map(|row| &row.as_chunks().0[..size.width as usize]).copied().collect()
}

#[test]
fn both_renderers_draw_the_same_picture() {
    let (gpu, mut frames) =
        (Gpu::without_window(Software::Allowed).unwrap(), RandomFrames::new(2012));
    let mut presenter = Presenter::new(&gpu, TextureFormat::Bgra8Unorm);
    let (mut picture, mut compositor) = (Picture::new(&gpu), Compositor::default());
    picture.set_key(&frames.key).unwrap();
    compositor.set_key(&frames.key).unwrap();
    let mut exact_rounds = 0;
    for round in 0..200 {
        let (frame, dialog) = (frames.frame(), frames.dialog());
        picture.update(&frame).unwrap();
        compositor.update(&frame).unwrap();
        presenter.set_overlay(dialog.as_ref());
        compositor.set_overlay(dialog.as_ref());
        let bar = frames.bar();
        presenter.set_bar(&bar);
        compositor.set_bar(&bar);

        let (Size { width, height }, factor) = (frame.size(), frames.random.u32(1..=3));
        let window = match frames.random.bool() {
            true => Size {
                width: width * factor + frames.random.u32(..9),
                height: height * factor + bar.size.height,
            },
            false => frames.size(200),
        };
        let mut buffer = Buffer::new(window);
        buffer.paint(&mut compositor, 0, PixelFormat::Xrgb8888);
        // The processor rounds after each step, and the shader only after the last.
        let is_mixed =
            Placement::fitted(frame.size(), below_bar(window, bar.size)).scale.fract() != 0.0;
        let is_dimmed = dialog.is_some_and(|it| it.is_modal);
        let allowed = 2 * u8::from(is_mixed) + u8::from(is_dimmed || frame.cursor().is_some());
        exact_rounds += u32::from(allowed == 0);
        let pairs = buffer.pixels().into_iter().zip(painted(&gpu, &presenter, &picture, window));
        for (index, (ours, theirs)) in pairs.enumerate() {
            let agrees = (0..3).all(|channel| ours[channel].abs_diff(theirs[channel]) <= allowed);
            assert!(agrees, "round {round}, pixel {index} of {window:?}: {ours:?}, {theirs:?}");
        }
    }
    assert!(exact_rounds > 10, "{exact_rounds}");
}
