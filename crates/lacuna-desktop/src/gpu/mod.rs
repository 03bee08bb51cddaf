//! Everything that runs on the GPU.

mod canvas;
mod picture;
mod presenter;
mod swap_chain;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use lacuna_protocol::{Renderer, packages};
use pollster::FutureExt;
use wgpu::hal::api::Vulkan;
use wgpu::{
    Adapter, BindGroup, BindGroupDescriptor, BindGroupEntry, BindGroupLayout, Buffer,
    BufferDescriptor, BufferUsages, CommandEncoder, Device, DeviceDescriptor, DeviceType,
    ErrorFilter, Instance, InstanceDescriptor, PollType, Queue, RequestAdapterOptions, Surface,
};

pub(crate) use self::canvas::GpuCanvas;
pub use self::picture::Picture;

fn no_adapter() -> String {
    let install = packages::advice(&[packages::VULKAN]);
    format!(
        "LACUNA_RENDERER=gpu needs Vulkan, and no driver offers it; {install}, or unset that variable"
    )
}

/// Whether a Vulkan driver that runs on the processor will do. It is about fifty times slower than the other renderer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Software {
    Allowed,
    Refused,
}

#[derive(Clone)]
pub struct Gpu {
    adapter: Adapter,
    pub device: Device,
    queue: Queue,
    has_failed: Arc<AtomicBool>,
}

fn instance() -> Instance {
    Instance::new(InstanceDescriptor::new_without_display_handle())
}

fn is_software(adapter: &Adapter) -> bool {
    adapter.get_info().device_type == DeviceType::Cpu
}

impl Gpu {
    pub fn without_window(software: Software) -> Result<Self> {
        Self::open(&instance(), None, software)
    }

    fn open(
        instance: &Instance,
        compatible_surface: Option<&Surface>,
        software: Software,
    ) -> Result<Self> {
        let wanted = RequestAdapterOptions { compatible_surface, ..Default::default() };
        let adapter = instance.request_adapter(&wanted).block_on().ok();
        let adapter = match software {
            Software::Allowed => adapter.with_context(no_adapter)?,
            Software::Refused => adapter.filter(|it| !is_software(it)).context("no GPU is left")?,
        };
        let description = DeviceDescriptor {
            required_limits: adapter.limits(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) =
            adapter.request_device(&description).block_on().context("cannot open the GPU")?;
        // wgpu's own handler panics, which would skip the scrubbing.
        let has_failed = Arc::new(AtomicBool::new(false));
        let [on_error, on_loss] = [(); 2].map(|()| has_failed.clone());
        device.on_uncaptured_error(Arc::new(move |_| on_error.store(true, Ordering::Relaxed)));
        device.set_device_lost_callback(move |_, _| on_loss.store(true, Ordering::Relaxed));
        Ok(Self { adapter, device, queue, has_failed })
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.has_failed.load(Ordering::Relaxed), "the window has lost its GPU");
        Ok(())
    }

    pub fn renderer(&self) -> Renderer {
        Renderer::Gpu {
            name: self.adapter.get_info().name,
            is_software: is_software(&self.adapter),
        }
    }

    /// Session data goes only into buffers, never into textures, because a driver may clear a texture by only marking
    /// it so.
    pub fn buffer(&self, size: u64, usage: BufferUsages) -> Buffer {
        let descriptor = BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.device.create_buffer(&descriptor)
    }

    fn bind(&self, layout: &BindGroupLayout, first: u32, buffers: &[&Buffer]) -> BindGroup {
        let resources = (first..).zip(buffers.iter().map(|it| it.as_entire_binding()));
        let entries = resources.map(|(binding, resource)| BindGroupEntry { binding, resource });
        let entries = &Vec::from_iter(entries);
        self.device.create_bind_group(&BindGroupDescriptor { label: None, layout, entries })
    }

    pub fn submit(&self, record: impl FnOnce(&mut CommandEncoder)) {
        let mut commands = self.device.create_command_encoder(&Default::default());
        record(&mut commands);
        self.queue.submit([commands.finish()]);
    }

    #[expect(unsafe_code, reason = "wgpu's own wait panics if it finds the device lost")]
    pub fn wait(&self) -> Result<()> {
        // SAFETY: nothing is destroyed, and only this thread uses the device's queue.
        let is_idle = unsafe {
            self.device
                .as_hal::<Vulkan>()
                .is_some_and(|it| it.raw_device().device_wait_idle().is_ok())
        };
        self.has_failed.fetch_or(!is_idle, Ordering::Relaxed);
        self.check()?;
        self.device.poll(PollType::wait_indefinitely()).context("the GPU does not answer")?;
        self.check()
    }

    /// Takes free video memory and zeroes it. The driver chooses which, so this may miss what a dead
    /// process left.
    pub(crate) fn scrub_free_memory(&self) -> Result<()> {
        const PIECE: u64 = 32 << 20;
        // A software renderer takes the host's own RAM.
        let most = if is_software(&self.adapter) { 4 } else { 32 };
        let mut taken = Vec::new();
        while taken.len() < most {
            let scope = self.device.push_error_scope(ErrorFilter::OutOfMemory);
            let piece = self.buffer(PIECE, BufferUsages::STORAGE | BufferUsages::COPY_DST);
            if scope.pop().block_on().is_some() {
                break;
            }
            self.submit(|commands| commands.clear_buffer(&piece, 0, None));
            taken.push(piece);
        }
        self.wait()
    }
}

fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[cfg(test)]
mod tests;
