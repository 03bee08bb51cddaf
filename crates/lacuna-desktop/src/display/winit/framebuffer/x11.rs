//! One MIT-SHM segment, from which the X server copies what has changed.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use lacuna_protocol::desktop::{PIXEL, Rect, Size};
use winit::window::Window;
use x11rb::connection::Connection;
use x11rb::protocol::Event;
use x11rb::protocol::shm::{ConnectionExt as _, Seg};
use x11rb::protocol::xproto::{
    ChangeWindowAttributesAux, ConnectionExt as _, CreateGCAux, EventMask, Gcontext, ImageFormat,
    ImageOrder,
};
use x11rb::rust_connection::RustConnection;

use super::{LOST, SharedImage, show_blank_frames, size_of};
use crate::display::{Framebuffer, PixelFormat, Pixels};

/// It is not winit's, because winit does not say which areas were exposed.
#[derive(Clone)]
pub struct X11Connection(Rc<RustConnection>);

impl X11Connection {
    pub fn open() -> Option<Self> {
        RustConnection::connect(None).ok().map(|(connection, _)| Self(Rc::new(connection)))
    }
}

pub struct X11Framebuffer {
    connection: Rc<RustConnection>,
    window: Arc<Window>,
    id: u32,
    context: Gcontext,
    depth: u8,
    format: PixelFormat,
    buffer: Option<Buffer>,
}

struct Buffer {
    image: SharedImage,
    /// `None` if the server is on another machine. The pixels then go through the socket.
    segment: Option<Seg>,
    age: u8,
}

fn format_of(connection: &RustConnection, window: u32, depth: u8) -> Result<PixelFormat> {
    let (setup, visual) =
        (connection.setup(), connection.get_window_attributes(window)?.reply()?.visual);
    let depths = setup.roots.iter().flat_map(|screen| &screen.allowed_depths);
    let visual = depths.flat_map(|it| &it.visuals).find(|it| it.visual_id == visual);
    let has_words = setup.image_byte_order == ImageOrder::LSB_FIRST
        && setup.pixmap_formats.iter().any(|it| (it.depth, it.bits_per_pixel) == (depth, 32));
    match visual.filter(|_| has_words).map(|it| it.red_mask) {
        Some(0xff_0000) => Ok(PixelFormat::Xrgb8888),
        Some(0x3ff0_0000) => Ok(PixelFormat::Xrgb2101010),
        _ => bail!("the display offers no 8-bit colour"),
    }
}

impl X11Framebuffer {
    pub fn new(
        X11Connection(connection): X11Connection,
        window: Arc<Window>,
        id: u32,
    ) -> Result<Self> {
        let depth = connection.get_geometry(id)?.reply()?.depth;
        let format = format_of(&connection, id, depth)?;
        let context = connection.generate_id()?;
        connection.create_gc(context, id, &CreateGCAux::new().graphics_exposures(0))?;
        let exposures = ChangeWindowAttributesAux::new().event_mask(EventMask::EXPOSURE);
        connection.change_window_attributes(id, &exposures)?.check()?;
        Ok(Self { connection, window, id, context, depth, format, buffer: None })
    }

    fn replace_buffer(&mut self, size: Size) -> Result<()> {
        if let Some(segment) = self.buffer.take().and_then(|old| old.segment) {
            self.connection.shm_detach(segment).context(LOST)?;
        }
        let (image, file) = SharedImage::new(size)?;
        let segment = self.connection.generate_id().context(LOST)?;
        let attachment = self.connection.shm_attach_fd(segment, file, true);
        let segment = attachment.is_ok_and(|it| it.check().is_ok()).then_some(segment);
        self.buffer = Some(Buffer { image, segment, age: 0 });
        Ok(())
    }

    fn put(&mut self, area: Rect) -> Result<()> {
        let Self { connection, id, context, depth, buffer: Some(buffer), .. } = self else {
            return Ok(());
        };
        let size = buffer.image.size;
        let Some(area) = area.intersection(size.whole()) else { return Ok(()) };
        let (x, width) = (area.x.try_into()?, area.width.try_into()?);
        if let Some(segment) = buffer.segment {
            connection.shm_put_image(
                *id,
                *context,
                size.width.try_into()?,
                size.height.try_into()?,
                area.x.try_into()?,
                area.y.try_into()?,
                width,
                area.height.try_into()?,
                x,
                area.y.try_into()?,
                *depth,
                ImageFormat::Z_PIXMAP.into(),
                false,
                segment,
                0,
            )?;
            return Ok(());
        }
        // A band fits the least request size that a server may have.
        for band in area.bands() {
            let rows = buffer.image.memory.bytes_mut().chunks(size.whole().row_bytes());
            let rows = rows.skip(band.y as usize).take(band.height as usize);
            let runs = rows.map(|row| &row[band.x as usize * PIXEL..][..band.row_bytes()]);
            let bytes = Vec::from_iter(runs).concat();
            let (y, height, format) =
                (band.y.try_into()?, band.height.try_into()?, ImageFormat::Z_PIXMAP);
            connection.put_image(format, *id, *context, width, height, x, y, 0, *depth, &bytes)?;
        }
        Ok(())
    }

    /// Returns once the server has copied these areas and all that were exposed, so the buffer is free again.
    fn show(&mut self, mut areas: Vec<Rect>) -> Result<()> {
        loop {
            areas.drain(..).try_for_each(|area| self.put(area))?;
            self.connection.get_input_focus()?.reply()?;
            while let Some(event) = self.connection.poll_for_event()? {
                if let Event::Expose(it) = event {
                    let [x, y, width, height] = [it.x, it.y, it.width, it.height].map(u32::from);
                    areas.push(Rect { x, y, width, height });
                }
            }
            if areas.is_empty() {
                return Ok(());
            }
        }
    }
}

impl Framebuffer for X11Framebuffer {
    fn draw(&mut self, paint: &mut dyn FnMut(Pixels) -> Vec<Rect>) -> Result<bool> {
        let size = size_of(&self.window);
        if self.buffer.as_ref().is_none_or(|buffer| buffer.image.size != size) {
            self.replace_buffer(size)?;
        }
        let buffer = self.buffer.as_mut().context(LOST)?;
        let areas = paint(buffer.image.pixels(self.format, std::mem::replace(&mut buffer.age, 1)));
        self.show(areas).context(LOST).map(|()| true)
    }

    fn wipe(&mut self) -> Result<()> {
        let Some(buffer) = &mut self.buffer else { return Ok(()) };
        buffer.image.memory.wipe();
        buffer.age = 0;
        let whole = buffer.image.size.whole();
        show_blank_frames(|| self.show(vec![whole]));
        Ok(())
    }
}
