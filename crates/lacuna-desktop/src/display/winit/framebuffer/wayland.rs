//! `wl_shm` buffers. The compositor holds each that it is given, until it releases it.
#![expect(unsafe_code, reason = "shares winit's connection and surface")]

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use lacuna_protocol::desktop::{Rect, Size};
use wayland_client::backend::{Backend, ObjectId};
use wayland_client::globals::{GlobalListContents, registry_queue_init};
use wayland_client::protocol::wl_buffer::{self, WlBuffer};
use wayland_client::protocol::wl_registry::{self, WlRegistry};
use wayland_client::protocol::wl_shm::{Format, WlShm};
use wayland_client::protocol::wl_shm_pool::WlShmPool;
use wayland_client::protocol::wl_surface::{REQ_DAMAGE_BUFFER_SINCE, WlSurface};
use wayland_client::{Connection, Dispatch, EventQueue, Proxy, QueueHandle, delegate_noop};
use winit::raw_window_handle::{
    HasDisplayHandle, HasWindowHandle, RawDisplayHandle, RawWindowHandle,
};
use winit::window::Window;

use super::{LOST, SharedImage, show_blank_frames, size_of};
use crate::display::{Framebuffer, PixelFormat, Pixels};

/// Most compositors need one or two.
const MOST_BUFFERS: usize = 4;

pub struct WaylandFramebuffer {
    /// The one that was shown last comes first.
    buffers: Vec<Buffer>,
    shm: WlShm,
    surface: WlSurface,
    events: EventQueue<Listener>,
    connection: Connection,
    /// It is the last field, because it keeps the connection and the surface alive.
    window: Arc<Window>,
}

struct Buffer {
    image: SharedImage,
    object: WlBuffer,
    is_held: Arc<AtomicBool>,
    age: u8,
}

impl Buffer {
    fn is_held(&self) -> bool {
        self.is_held.load(Ordering::Relaxed)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.object.destroy();
    }
}

impl WaylandFramebuffer {
    pub fn new(window: Arc<Window>) -> Result<Self> {
        let (RawDisplayHandle::Wayland(display), RawWindowHandle::Wayland(surface)) =
            (window.display_handle()?.as_raw(), window.window_handle()?.as_raw())
        else {
            bail!("the window is not Wayland's");
        };
        // SAFETY: they are a `wl_display` and a `wl_surface`, and `window` outlives all that uses them.
        let (backend, surface) = unsafe {
            (
                Backend::from_foreign_display(display.display.as_ptr().cast()),
                ObjectId::from_ptr(WlSurface::interface(), surface.surface.as_ptr().cast())?,
            )
        };
        let connection = Connection::from_backend(backend);
        let surface = WlSurface::from_id(&connection, surface)?;
        let (globals, events) = registry_queue_init(&connection).context(LOST)?;
        let shm = globals.bind(&events.handle(), 1..=1, ());
        let shm = shm.context("the compositor takes no shared memory")?;
        Ok(Self { buffers: Vec::new(), shm, surface, events, connection, window })
    }

    fn new_buffer(&self, size: Size) -> Result<Buffer> {
        let ((image, file), queue) = (SharedImage::new(size)?, &self.events.handle());
        let [len, stride] = [size.whole().bytes(), size.whole().row_bytes()].map(i32::try_from);
        let [width, height] = [size.width, size.height].map(u32::cast_signed);
        let (pool, is_held) = (self.shm.create_pool(file.as_fd(), len?, queue, ()), Arc::default());
        let object = pool.create_buffer(
            0,
            width,
            height,
            stride?,
            Format::Xrgb8888,
            queue,
            Arc::clone(&is_held),
        );
        pool.destroy();
        Ok(Buffer { image, object, is_held, age: 0 })
    }

    /// The one that needs the least painting.
    fn take_free_buffer(&mut self) -> Result<Option<Buffer>> {
        let size = size_of(&self.window);
        self.events.dispatch_pending(&mut Listener).context(LOST)?;
        self.buffers.retain(|buffer| buffer.image.size == size || buffer.is_held());
        match self.buffers.iter().position(|buffer| !buffer.is_held()) {
            Some(index) => Ok(Some(self.buffers.remove(index))),
            None if self.buffers.len() < MOST_BUFFERS => self.new_buffer(size).map(Some),
            None => Ok(None),
        }
    }

    fn show(&self, buffer: &Buffer, areas: &[Rect]) -> Result<()> {
        buffer.is_held.store(true, Ordering::Relaxed);
        self.surface.attach(Some(&buffer.object), 0, 0);
        if self.surface.version() < REQ_DAMAGE_BUFFER_SINCE {
            self.surface.damage(0, 0, i32::MAX, i32::MAX);
        } else {
            for area in areas {
                let [x, y, width, height] =
                    [area.x, area.y, area.width, area.height].map(u32::cast_signed);
                self.surface.damage_buffer(x, y, width, height);
            }
        }
        self.commit()
    }

    fn commit(&self) -> Result<()> {
        use wayland_client::backend::WaylandError::Io;
        self.surface.commit();
        match self.connection.flush() {
            // The event loop sends the rest.
            Err(Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock => Ok(()),
            outcome => outcome.context(LOST),
        }
    }
}

impl Framebuffer for WaylandFramebuffer {
    fn draw(&mut self, paint: &mut dyn FnMut(Pixels) -> Vec<Rect>) -> Result<bool> {
        // winit then holds each redraw back until the compositor wants a frame.
        self.window.pre_present_notify();
        let Some(mut buffer) = self.take_free_buffer()? else {
            self.window.request_redraw();
            return self.commit().map(|()| false);
        };
        let areas = paint(buffer.image.pixels(PixelFormat::Xrgb8888, buffer.age));
        self.show(&buffer, &areas)?;
        // One that grows too old counts as unknown.
        for older in self.buffers.iter_mut().filter(|it| it.age > 0) {
            older.age = older.age.wrapping_add(1);
        }
        buffer.age = 1;
        self.buffers.insert(0, buffer);
        Ok(true)
    }

    fn wipe(&mut self) -> Result<()> {
        for buffer in &mut self.buffers {
            buffer.image.memory.wipe();
            buffer.age = 0;
        }
        if let Some(last) = self.buffers.first() {
            show_blank_frames(|| self.show(last, &[last.image.size.whole()]));
        }
        Ok(())
    }
}

struct Listener;

delegate_noop!(Listener: ignore WlShm);
delegate_noop!(Listener: WlShmPool);

impl Dispatch<WlRegistry, GlobalListContents> for Listener {
    fn event(
        _: &mut Self,
        _: &WlRegistry,
        _: wl_registry::Event,
        _: &GlobalListContents,
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
    }
}

/// A buffer's only event is its release.
impl Dispatch<WlBuffer, Arc<AtomicBool>> for Listener {
    fn event(
        _: &mut Self,
        _: &WlBuffer,
        _: wl_buffer::Event,
        is_held: &Arc<AtomicBool>,
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
        is_held.store(false, Ordering::Relaxed);
    }
}
