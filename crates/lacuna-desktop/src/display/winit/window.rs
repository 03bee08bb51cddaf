//! winit's screen and window.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use lacuna_protocol::desktop::Size;
use winit::dpi::{LogicalSize, PhysicalSize};
use winit::event_loop::ActiveEventLoop;
use winit::platform::x11::WindowAttributesExtX11;
use winit::raw_window_handle::{HasWindowHandle, RawWindowHandle};
use winit::window::{Fullscreen, UserAttentionType, Window};

use super::framebuffer::{WaylandFramebuffer, X11Connection, X11Framebuffer};
use crate::display::{DisplayWindow, Framebuffer, HostScreen};

pub struct WinitScreen<'a> {
    pub events: &'a ActiveEventLoop,
    pub x11: Option<X11Connection>,
}

struct WinitWindow {
    /// Each surface and frame buffer keeps a reference to it.
    window: Arc<Window>,
    x11: Option<X11Connection>,
}

fn logical(size: Size) -> LogicalSize<u32> {
    LogicalSize::new(size.width, size.height)
}

impl HostScreen for WinitScreen<'_> {
    fn size(&self) -> Option<Size> {
        let screen =
            self.events.primary_monitor().or_else(|| self.events.available_monitors().next())?;
        let LogicalSize { width, height } = screen.size().to_logical(screen.scale_factor());
        Some(Size { width, height })
    }

    fn open(&self, title: &str, size: Size, least: Option<Size>) -> Result<Rc<dyn DisplayWindow>> {
        // The name is the application's ID on Wayland too.
        let named = Window::default_attributes().with_name("lacuna", "lacuna");
        let mut attributes = named.with_title(title).with_inner_size(logical(size));
        attributes.min_inner_size = least.map(|least| logical(least).into());
        let window = self.events.create_window(attributes).context("cannot open a window")?;
        Ok(Rc::new(WinitWindow { window: Arc::new(window), x11: self.x11.clone() }))
    }
}

impl DisplayWindow for WinitWindow {
    fn allows_gpu(&self) -> bool {
        true
    }

    fn create_framebuffer(&self) -> Result<Box<dyn Framebuffer>> {
        let window = self.window.clone();
        let RawWindowHandle::Xlib(handle) = window.window_handle()?.as_raw() else {
            return Ok(Box::new(WaylandFramebuffer::new(window)?));
        };
        let connection = self.x11.clone().context("cannot reach the X server")?;
        Ok(Box::new(X11Framebuffer::new(connection, window, handle.window.try_into()?)?))
    }

    fn create_surface(&self, instance: &wgpu::Instance) -> Option<wgpu::Surface<'static>> {
        instance.create_surface(self.window.clone()).ok()
    }

    fn size(&self) -> Size {
        let PhysicalSize { width, height } = self.window.inner_size();
        Size { width, height }
    }

    fn scale(&self) -> f64 {
        self.window.scale_factor()
    }

    fn request_redraw(&self) {
        self.window.request_redraw();
    }

    fn before_present(&self) {
        self.window.pre_present_notify();
    }

    fn request_size(&self, size: Size) {
        _ = self.window.request_inner_size(logical(size));
    }

    fn request_attention(&self, is_urgent: bool) {
        use UserAttentionType::{Critical, Informational};
        self.window.request_user_attention(Some(if is_urgent { Critical } else { Informational }));
    }

    fn set_title(&self, title: &str) {
        self.window.set_title(title);
    }

    fn set_cursor_visible(&self, is_visible: bool) {
        self.window.set_cursor_visible(is_visible);
    }

    fn toggle_full_screen(&self) {
        let is_full = self.window.fullscreen().is_some();
        self.window.set_fullscreen((!is_full).then_some(Fullscreen::Borderless(None)));
    }
}
