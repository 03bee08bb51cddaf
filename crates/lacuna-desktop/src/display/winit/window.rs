//! winit's screen and window.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use lacuna_protocol::desktop::Size;
use winit::dpi::{LogicalSize, PhysicalSize};
use winit::event_loop::ActiveEventLoop;
use winit::platform::x11::WindowAttributesExtX11;
use winit::window::{Fullscreen, UserAttentionType, Window};

use crate::display::{DisplayWindow, Framebuffer, HostScreen};

/// Each surface keeps a reference to it.
struct WinitWindow(Arc<Window>);

fn logical(size: Size) -> LogicalSize<u32> {
    LogicalSize::new(size.width, size.height)
}

impl HostScreen for ActiveEventLoop {
    fn size(&self) -> Option<Size> {
        let screen = self.primary_monitor().or_else(|| self.available_monitors().next())?;
        let LogicalSize { width, height } = screen.size().to_logical(screen.scale_factor());
        Some(Size { width, height })
    }

    fn open(&self, title: &str, size: Size, least: Option<Size>) -> Result<Rc<dyn DisplayWindow>> {
        // The name is the application's ID on Wayland too.
        let named = Window::default_attributes().with_name("lacuna", "lacuna");
        let mut attributes = named.with_title(title).with_inner_size(logical(size));
        attributes.min_inner_size = least.map(|least| logical(least).into());
        let window = self.create_window(attributes).context("cannot open a window")?;
        Ok(Rc::new(WinitWindow(Arc::new(window))))
    }
}

impl DisplayWindow for WinitWindow {
    fn allows_gpu(&self) -> bool {
        true
    }

    fn create_framebuffer(&self) -> Result<Box<dyn Framebuffer>> {
        anyhow::bail!("the window has no frame buffer")
    }

    fn create_surface(&self, instance: &wgpu::Instance) -> Option<wgpu::Surface<'static>> {
        instance.create_surface(self.0.clone()).ok()
    }

    fn size(&self) -> Size {
        let PhysicalSize { width, height } = self.0.inner_size();
        Size { width, height }
    }

    fn scale(&self) -> f64 {
        self.0.scale_factor()
    }

    fn request_redraw(&self) {
        self.0.request_redraw();
    }

    fn before_present(&self) {
        self.0.pre_present_notify();
    }

    fn request_size(&self, size: Size) {
        _ = self.0.request_inner_size(logical(size));
    }

    fn request_attention(&self, is_urgent: bool) {
        use UserAttentionType::{Critical, Informational};
        self.0.request_user_attention(Some(if is_urgent { Critical } else { Informational }));
    }

    fn set_title(&self, title: &str) {
        self.0.set_title(title);
    }

    fn set_cursor_visible(&self, is_visible: bool) {
        self.0.set_cursor_visible(is_visible);
    }

    fn toggle_full_screen(&self) {
        let is_full = self.0.fullscreen().is_some();
        self.0.set_fullscreen((!is_full).then_some(Fullscreen::Borderless(None)));
    }
}
