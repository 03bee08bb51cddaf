//! Chooses between the two renderers.

use std::rc::Rc;

use anyhow::Result;

use crate::canvas::Canvas;
use crate::cpu::CpuCanvas;
use crate::display::DisplayWindow;
use crate::gpu::GpuCanvas;

pub fn open(window: Rc<dyn DisplayWindow>) -> Result<Box<dyn Canvas>> {
    Ok(match window.allows_gpu() {
        true => Box::new(GpuCanvas::new(window)?),
        false => Box::new(CpuCanvas::new(window)?),
    })
}
