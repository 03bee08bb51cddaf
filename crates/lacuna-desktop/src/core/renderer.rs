//! Chooses between the two renderers: the shaders on a real GPU, and otherwise the processor.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::{env, fs};

use anyhow::{Result, bail};
use lacuna_protocol::Renderer;

use crate::canvas::Canvas;
use crate::cpu::CpuCanvas;
use crate::display::DisplayWindow;
use crate::gpu::{Gpu, GpuCanvas, Software};

/// Without a GPU's device file, Vulkan would load LLVM only to offer its software driver.
fn has_gpu_device() -> bool {
    let mut nodes = fs::read_dir("/dev/dri").into_iter().flatten().flatten();
    nodes.any(|it| it.file_name().as_bytes().starts_with(b"renderD"))
        || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|it| Path::new(it).exists())
}

/// Returns `None` if the processor is to draw.
fn try_gpu<T>(open: impl FnOnce(Software) -> Result<T>) -> Result<Option<T>> {
    match env::var_os("LACUNA_RENDERER").unwrap_or_default().as_bytes() {
        b"" => Ok(has_gpu_device().then(|| open(Software::Refused).ok()).flatten()),
        b"cpu" => Ok(None),
        b"gpu" => open(Software::Allowed).map(Some),
        _ => bail!("LACUNA_RENDERER must be gpu or cpu, or not be set"),
    }
}

pub fn open(window: Rc<dyn DisplayWindow>) -> Result<Box<dyn Canvas>> {
    if window.allows_gpu()
        && let Some(canvas) = try_gpu(|software| GpuCanvas::new(window.clone(), software))?
    {
        return Ok(Box::new(canvas));
    }
    Ok(Box::new(CpuCanvas::new(window)?))
}

/// What would draw a window.
pub fn probe() -> Result<Renderer> {
    Ok(try_gpu(Gpu::without_window)?.map_or(Renderer::Cpu, |gpu| gpu.renderer()))
}
