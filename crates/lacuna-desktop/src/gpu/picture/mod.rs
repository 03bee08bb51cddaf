//! The guest's picture, which exists in clear only in a buffer of the GPU's.

use anyhow::{Context, Result};
use lacuna_channel::first_counter_block;
use lacuna_protocol::desktop::{CURSOR_SIDE, PIXEL, Patch, Plane, Size};
use wgpu::{
    BindGroup, BindGroupDescriptor, BindGroupEntry, BindingResource, Buffer, BufferUsages,
    ComputePipeline, ComputePipelineDescriptor, Extent3d, MapMode, TextureDescriptor,
    TextureDimension, TextureFormat, TextureUsages,
};

use super::{Gpu, bytes_of};
use crate::canvas::{Ciphertext, EncryptedFrame};

const BLOCK: usize = 16;
const CURSOR_PIXELS: u32 = CURSOR_SIDE * CURSOR_SIDE;
/// These four must agree with `decrypt.wgsl`.
const SCHEDULE_BYTES: u64 = 15 * 16;
const PATCH_BYTES: usize = 64;
const WORKGROUP: usize = 64;
/// The most patches in one dispatch. A 1920 by 1080 frame has 64.
const BATCH: usize = 64;

pub struct Picture {
    gpu: Gpu,
    expand_key: Pass,
    decrypt: Pass,
    schedule: Buffer,
    patches: Buffer,
    ciphertext: Buffer,
    pixels: Buffer,
    size: Size,
    cursor: Option<[i32; 2]>,
}

/// One of the shader's entry points, with its view of the cipher's table.
struct Pass {
    pipeline: ComputePipeline,
    table: BindGroup,
}

/// A patch as the shader takes it.
struct Job<'a> {
    first_counter: [u8; BLOCK],
    patch: Patch,
    ciphertext: Ciphertext<'a>,
}

fn pixel_buffer(gpu: &Gpu, size: Size) -> Buffer {
    let bytes = Size::CURSOR.whole().bytes() + size.whole().bytes();
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    gpu.buffer(bytes as u64, usage)
}

impl Picture {
    pub fn new(gpu: &Gpu) -> Self {
        let shader = wgpu::include_wgsl!("../../../../../shaders/decrypt.wgsl");
        let module = gpu.device.create_shader_module(shader);
        let table = gpu.device.create_texture(&TextureDescriptor {
            label: None,
            size: Extent3d { width: 256, ..Default::default() },
            mip_level_count: 1,
            sample_count: 1,
            dimension: TextureDimension::D1,
            format: TextureFormat::R32Uint,
            usage: TextureUsages::STORAGE_BINDING | TextureUsages::TEXTURE_BINDING,
            view_formats: &[],
            texture_binding_view_dimension: None,
        });
        let table = &table.create_view(&Default::default());
        let pipeline = |name| {
            let pipeline = gpu.device.create_compute_pipeline(&ComputePipelineDescriptor {
                label: None,
                layout: None,
                module: &module,
                entry_point: Some(name),
                compilation_options: Default::default(),
                cache: None,
            });
            let entries =
                &[BindGroupEntry { binding: 0, resource: BindingResource::TextureView(table) }];
            let layout = &pipeline.get_bind_group_layout(1);
            let table =
                gpu.device.create_bind_group(&BindGroupDescriptor { label: None, layout, entries });
            Pass { pipeline, table }
        };
        let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
        let input = |bytes| gpu.buffer(bytes, usage);
        Self {
            gpu: gpu.clone(),
            expand_key: pipeline("expand_key"),
            decrypt: pipeline("decrypt"),
            schedule: input(SCHEDULE_BYTES),
            patches: input((BATCH * PATCH_BYTES) as u64),
            ciphertext: input((BATCH * lacuna_protocol::desktop::MAX_PATCH) as u64),
            pixels: pixel_buffer(gpu, Size::default()),
            size: Size::default(),
            cursor: None,
        }
    }

    /// The key goes through a buffer of our own, since wgpu does not wipe its staging copies.
    pub fn set_key(&self, key: &[u8; 32]) -> Result<()> {
        let staging =
            self.gpu.buffer(key.len() as u64, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
        let fill = |bytes: &[u8; 32]| -> Result<()> {
            staging.map_async(MapMode::Write, .., drop);
            self.gpu.wait()?;
            let mut mapped =
                staging.get_mapped_range_mut(..).context("cannot reach the GPU's memory")?;
            mapped.copy_from_slice(bytes);
            drop(mapped);
            staging.unmap();
            Ok(())
        };
        fill(key)?;
        self.gpu.submit(|commands| {
            commands.copy_buffer_to_buffer(&staging, 0, &self.schedule, 0, None)
        });
        self.dispatch(&self.expand_key, 0, &[&self.schedule], [1, 1]);
        fill(&[0; 32])
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn cursor(&self) -> Option<[i32; 2]> {
        self.cursor
    }

    /// The cursor's rows and then the screen's, in RGBA. This process never maps it.
    pub fn pixels(&self) -> &Buffer {
        &self.pixels
    }

    /// Has the GPU decrypt the frame into the picture.
    pub fn update(&mut self, frame: &EncryptedFrame) -> Result<()> {
        if frame.size() != self.size {
            let old = std::mem::replace(&mut self.pixels, pixel_buffer(&self.gpu, frame.size()));
            self.gpu.submit(|commands| {
                let cursor = u64::from(CURSOR_PIXELS) * PIXEL as u64;
                commands.copy_buffer_to_buffer(&old, 0, &self.pixels, 0, cursor);
                commands.clear_buffer(&old, 0, None);
            });
            // Otherwise a guest could pile up old buffers. Drawing reports a failure.
            let _ = self.gpu.wait();
        }
        (self.size, self.cursor) = (frame.size(), frame.cursor());
        for batch in Vec::from_iter(frame.patches()).chunks(BATCH) {
            self.run(batch.iter().map(|&(patch, ciphertext)| Job {
                first_counter: first_counter_block(patch.counter),
                patch,
                ciphertext,
            }))?;
        }
        Ok(())
    }

    fn run<'a>(&self, jobs: impl Iterator<Item = Job<'a>>) -> Result<()> {
        let (mut table, mut bytes) = (Vec::new(), Vec::new());
        let mut count = 0;
        let mut blocks = 0_u32;
        let mut longest = 0;
        for Job { first_counter, patch: Patch { plane, area, order, .. }, ciphertext } in jobs {
            let offset = u64::from(blocks) * BLOCK as u64;
            bytes.resize(area.bytes(), 0);
            ciphertext.copy_to(&mut bytes)?;
            self.gpu.queue.write_buffer(&self.ciphertext, offset, &bytes);
            let (start, stride) = match plane {
                Plane::Cursor => (0, CURSOR_SIDE),
                Plane::Screen => (CURSOR_PIXELS, self.size.width),
            };
            let pixels = area.width * area.height;
            let first_target = start + area.y * stride + area.x;
            table.extend(first_counter);
            table.extend(bytes_of(&order.map(|place| 8 * u32::from(place))));
            table.extend(bytes_of(&[blocks, pixels, area.width, first_target, stride, 0, 0, 0]));
            (count, blocks) = (count + 1, blocks + pixels.div_ceil(4));
            longest = bytes.len().div_ceil(BLOCK * WORKGROUP).max(longest);
        }
        self.gpu.queue.write_buffer(&self.patches, 0, &table);
        let buffers = [&self.schedule, &self.patches, &self.ciphertext, &self.pixels];
        self.dispatch(&self.decrypt, 1, &buffers, [longest.try_into().unwrap_or(0), count]);
        Ok(())
    }

    /// `first` is the number of the first buffer's binding.
    fn dispatch(&self, pass: &Pass, first: u32, buffers: &[&Buffer], [x, y]: [u32; 2]) {
        let Pass { pipeline, table } = pass;
        let bound = self.gpu.bind(&pipeline.get_bind_group_layout(0), first, buffers);
        self.gpu.submit(|commands| {
            let mut pass = commands.begin_compute_pass(&Default::default());
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &bound, &[]);
            pass.set_bind_group(1, table, &[]);
            pass.dispatch_workgroups(x, y, 1);
        });
    }

    /// Afterwards the picture is black, and nothing can be decrypted.
    pub fn erase(&mut self) -> Result<()> {
        self.cursor = None;
        self.gpu.submit(|commands| {
            for buffer in [&self.schedule, &self.pixels, &self.patches, &self.ciphertext] {
                commands.clear_buffer(buffer, 0, None);
            }
        });
        self.gpu.wait()
    }
}

#[cfg(test)]
mod tests;
