//! The window's swap chain, and which of its images still hold a picture.
#![expect(unsafe_code, reason = "only wgpu-hal says which image was acquired")]

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use lacuna_protocol::desktop::Size;
use wgpu::hal::api::Vulkan;
use wgpu::{
    CurrentSurfaceTexture, PresentMode, Surface, SurfaceConfiguration, SurfaceTexture,
    TextureFormat,
};

use super::Gpu;

pub struct SwapChain {
    surface: Surface<'static>,
    configuration: SurfaceConfiguration,
    unwiped: HashSet<ImageId>,
    has_freed_unwiped: bool,
}

/// wgpu keeps an image's index to itself. Its Vulkan handle names it just as well, for the chain's life.
type ImageId = ash::vk::Image;

pub enum Acquired {
    Image(SurfaceTexture),
    /// A later try may get one.
    Busy,
    /// The chain no longer fits the window.
    Outdated,
}

fn id_of(image: &SurfaceTexture) -> Result<ImageId> {
    // SAFETY: the handle is only compared with others, and never given to Vulkan.
    let id = unsafe { image.texture.as_hal::<Vulkan>().map(|texture| texture.raw_handle()) };
    id.context("the window's image is not one of Vulkan's")
}

impl SwapChain {
    /// It has no images until [`SwapChain::configure`].
    pub fn new(surface: Surface<'static>, gpu: &Gpu) -> Result<Self> {
        let mut configuration = surface
            .get_default_config(&gpu.adapter, 0, 0)
            .context("the GPU cannot draw in this window")?;
        let offered = surface.get_capabilities(&gpu.adapter);
        // The guest's values pass unchanged.
        configuration.format = [TextureFormat::Bgra8Unorm, TextureFormat::Rgba8Unorm]
            .into_iter()
            .find(|format| offered.formats.contains(format))
            .context("the display offers no 8-bit colour")?;
        // A queue would make this thread wait while the window is hidden.
        let has_mailbox = offered.present_modes.contains(&PresentMode::Mailbox);
        configuration.present_mode =
            if has_mailbox { PresentMode::Mailbox } else { PresentMode::Fifo };
        Ok(Self { surface, configuration, unwiped: HashSet::new(), has_freed_unwiped: false })
    }

    pub fn format(&self) -> TextureFormat {
        self.configuration.format
    }

    /// Makes new images, and frees the old ones as they are.
    pub fn configure(&mut self, gpu: &Gpu, size: Size) {
        (self.configuration.width, self.configuration.height) = (size.width, size.height);
        self.surface.configure(&gpu.device, &self.configuration);
        self.has_freed_unwiped |= !self.is_wiped();
        self.unwiped.clear();
    }

    /// The driver chooses the image. One that is dropped and not presented stays acquired for good.
    pub fn acquire(&self) -> Result<Acquired> {
        Ok(match self.surface.get_current_texture() {
            CurrentSurfaceTexture::Success(image) | CurrentSurfaceTexture::Suboptimal(image) => {
                Acquired::Image(image)
            }
            CurrentSurfaceTexture::Timeout | CurrentSurfaceTexture::Occluded => Acquired::Busy,
            CurrentSurfaceTexture::Outdated => Acquired::Outdated,
            CurrentSurfaceTexture::Lost => bail!("the window has lost its surface"),
            CurrentSurfaceTexture::Validation => bail!("the window has lost its GPU"),
        })
    }

    pub fn note_drawn(&mut self, image: &SurfaceTexture) -> Result<()> {
        id_of(image).map(|id| _ = self.unwiped.insert(id))
    }

    pub fn note_wiped(&mut self, image: &SurfaceTexture) -> Result<()> {
        id_of(image).map(|id| _ = self.unwiped.remove(&id))
    }

    pub fn is_wiped(&self) -> bool {
        self.unwiped.is_empty()
    }

    /// Whether an image was freed with a picture in it, since the last call.
    pub fn take_has_freed_unwiped(&mut self) -> bool {
        std::mem::take(&mut self.has_freed_unwiped)
    }
}

#[cfg(test)]
mod tests;
