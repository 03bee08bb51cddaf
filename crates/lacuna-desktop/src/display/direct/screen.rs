//! The screen as a window.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use lacuna_erase::DmaBuffer;
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::direct::{ScanoutLayout, SeatClientLink, SeatCommand, SeatRequest};

use crate::canvas::{bar_size, below_bar};
use crate::display::{DisplayWindow, Framebuffer, HostScreen, PixelFormat, Pixels};

/// Until the screen is first shown.
const ASSUMED: Size = Size { width: 1280, height: 800 };
const LOST: &str = "the session has lost the screen";

pub enum ScreenEvent {
    /// With the area below the bar.
    Shown(Rect),
    /// Nothing draws any more.
    Hidden,
    Input(OwnedFd),
    Redraw,
}

pub struct DirectScreen {
    seat: SeatClientLink,
    events: RefCell<VecDeque<ScreenEvent>>,
    buffer: RefCell<Option<DmaBuffer>>,
    layout: Cell<ScanoutLayout>,
    has_picture: Cell<bool>,
    is_flushing: Cell<bool>,
    wants_redraw: Cell<bool>,
    /// `None` until it has moved.
    pointer: Cell<Option<[i32; 2]>>,
    shows_pointer: Cell<bool>,
}

impl DirectScreen {
    pub fn new(seat: SeatClientLink) -> Self {
        Self {
            seat,
            events: RefCell::default(),
            buffer: RefCell::default(),
            layout: ScanoutLayout { size: ASSUMED, stride: 0, is_deep: false, scale: 1.0 }.into(),
            has_picture: false.into(),
            is_flushing: false.into(),
            wants_redraw: false.into(),
            pointer: None.into(),
            shows_pointer: true.into(),
        }
    }

    pub fn seat(&self) -> &SeatClientLink {
        &self.seat
    }

    pub fn send(&self, request: &SeatRequest) -> Result<()> {
        self.seat.send(request).context(LOST)
    }

    /// Waits for one command of the warden's.
    pub fn receive(&self) -> Result<()> {
        let event = match self.seat.receive()?.context(LOST)? {
            SeatCommand::Show(buffer, layout) => {
                let buffer = DmaBuffer::map(buffer.into_file()?.into());
                self.buffer.replace(Some(buffer.context("cannot map the screen's buffer")?));
                self.layout.set(layout);
                for state in [&self.has_picture, &self.is_flushing] {
                    state.set(false);
                }
                ScreenEvent::Shown(below_bar(layout.size, bar_size(layout.size, layout.scale)))
            }
            SeatCommand::Hide => {
                self.buffer.take();
                ScreenEvent::Hidden
            }
            SeatCommand::Input(device) => ScreenEvent::Input(device.into_file()?.into()),
            SeatCommand::Flushed => {
                self.is_flushing.set(false);
                return Ok(());
            }
            SeatCommand::Failed(cause) => bail!(cause),
        };
        self.events.borrow_mut().push_back(event);
        Ok(())
    }

    pub fn next_event(&self) -> Option<ScreenEvent> {
        let event = self.events.borrow_mut().pop_front();
        event.or_else(|| {
            (self.can_draw() && self.wants_redraw.take()).then_some(ScreenEvent::Redraw)
        })
    }

    #[expect(clippy::cast_possible_truncation, reason = "a place on the screen")]
    pub fn move_pointer(&self, position: [f64; 2]) {
        self.pointer.set(Some(position.map(|place| place as i32)));
        self.wants_redraw.update(|wants| wants || self.shows_pointer.get());
    }

    fn can_draw(&self) -> bool {
        self.buffer.borrow().is_some() && !self.is_flushing.get()
    }

    /// Returns the part of the screen that has changed.
    fn compose(
        &self,
        bytes: &mut [u8],
        paint: &mut dyn FnMut(Pixels) -> Vec<Rect>,
    ) -> Result<Option<Rect>> {
        let ScanoutLayout { size, stride, is_deep, .. } = self.layout.get();
        let stride = stride as usize;
        ensure!(bytes.len() >= stride * size.height as usize, "the screen's buffer is too small");
        let format = if is_deep { PixelFormat::Xrgb2101010 } else { PixelFormat::Xrgb8888 };
        let age = self.has_picture.replace(true).into();
        Ok(paint(Pixels { bytes, size, stride, format, age }).into_iter().reduce(Rect::union))
    }
}

impl HostScreen for Rc<DirectScreen> {
    fn size(&self) -> Option<Size> {
        None
    }

    /// It waits for the warden's answer, so that a screen that cannot be had stops the session before it starts.
    fn open(&self, _: &str, _: Size, _: Option<Size>) -> Result<Rc<dyn DisplayWindow>> {
        // A warden that has given up has left its reason in the link.
        let _given_up = self.send(&SeatRequest::Open);
        self.receive()?;
        Ok(Rc::new(self.clone()))
    }
}

impl DisplayWindow for Rc<DirectScreen> {
    /// No module can erase what a GPU's driver allocates.
    fn allows_gpu(&self) -> bool {
        false
    }

    fn create_surface(&self, _: &wgpu::Instance) -> Option<wgpu::Surface<'static>> {
        None
    }

    fn create_framebuffer(&self) -> Result<Box<dyn Framebuffer>> {
        Ok(Box::new(self.clone()))
    }

    fn pointer(&self) -> Option<[i32; 2]> {
        self.pointer.get().filter(|_| self.shows_pointer.get())
    }

    fn size(&self) -> Size {
        self.layout.get().size
    }

    fn scale(&self) -> f64 {
        self.layout.get().scale
    }

    fn request_redraw(&self) {
        self.wants_redraw.set(true);
    }

    fn set_cursor_visible(&self, is_visible: bool) {
        self.shows_pointer.set(is_visible);
    }

    fn set_title(&self, _: &str) {}
    fn before_present(&self) {}
    fn request_size(&self, _: Size) {}
    fn request_attention(&self, _: bool) {}
    fn toggle_full_screen(&self) {}
}

impl Framebuffer for Rc<DirectScreen> {
    fn draw(&mut self, paint: &mut dyn FnMut(Pixels) -> Vec<Rect>) -> Result<bool> {
        let mut buffer = self.buffer.borrow_mut();
        let Some(buffer) = buffer.as_mut().filter(|_| !self.is_flushing.get()) else {
            self.request_redraw();
            return Ok(false);
        };
        if let Some(area) = buffer.write(|bytes| self.compose(bytes, paint))?? {
            self.is_flushing.set(true);
            self.send(&SeatRequest::Flush(area))?;
        }
        Ok(true)
    }

    fn wipe(&mut self) -> Result<()> {
        self.has_picture.set(false);
        if let Some(buffer) = &mut *self.buffer.borrow_mut() {
            buffer.zero()?;
            let _gone = self.send(&SeatRequest::Flush(self.layout.get().size.whole()));
        }
        Ok(())
    }
}
