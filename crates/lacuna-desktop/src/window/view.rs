//! The open window: what it shows, and what its events mean.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lacuna_protocol::desktop::{Monitor, Size, ToMonitor};
use lacuna_protocol::hardware::Holder;
use lacuna_protocol::{Report, Typing};
use winit::dpi::{LogicalSize, PhysicalSize};
use winit::event::{KeyEvent, MouseButton, WindowEvent};
use winit::event_loop::ActiveEventLoop;
use winit::platform::scancode::PhysicalKeyExtScancode;
use winit::platform::x11::WindowAttributesExtX11;
use winit::window::{Fullscreen, Window};

use super::Event;
use super::dialog::{Answer, Dialog};
use super::keys::{Action, ENTER, ESCAPE, Keys};
use super::mouse::Mouse;
use super::title::title;
use crate::gpu::{Canvas, Picture, Placement};
use crate::monitor::Outbox;
use crate::warden::Warden;

const FIRST_SIZE: LogicalSize<u32> = LogicalSize::new(1280, 800);
/// The guest hears of a new size once the window has kept it for this long.
const SETTLING: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub enum Course {
    Continue,
    End,
}

/// Dropping it scrubs what the GPU holds.
pub struct View<'a> {
    outbox: &'a Outbox,
    warden: &'a Warden,
    picture: Picture,
    canvas: Canvas,
    window: Arc<Window>,
    keys: Keys,
    mouse: Mouse,
    dialog: Option<Dialog>,
    has_focus: bool,
    /// Who has the USB keyboard, if keys come that way.
    usb: Option<Holder>,
    shows_host_cursor: bool,
    /// The token of a frame that is decrypted, and not yet drawn.
    undrawn: Option<Arc<()>>,
    size_is_due: Option<Instant>,
}

fn size_of(PhysicalSize { width, height }: PhysicalSize<u32>) -> Size {
    Size { width, height }
}

impl<'a> View<'a> {
    pub fn open(
        events: &ActiveEventLoop,
        typing: Typing,
        outbox: &'a Outbox,
        warden: &'a Warden,
    ) -> Result<Self> {
        let usb = (typing == Typing::OverUsb).then_some(Holder::Host);
        let screen = events.primary_monitor().or_else(|| events.available_monitors().next());
        let room = screen.map_or(FIRST_SIZE, |screen| {
            let LogicalSize::<u32> { width, height } =
                screen.size().to_logical(screen.scale_factor());
            LogicalSize::new(width / 10 * 9, height / 10 * 9)
        });
        let attributes = Window::default_attributes()
            .with_title(title(usb, false))
            // It is the application's ID on Wayland too.
            .with_name("lacuna", "lacuna")
            .with_min_inner_size(LogicalSize::new(320, 200))
            .with_inner_size(LogicalSize::new(
                room.width.clamp(640, FIRST_SIZE.width),
                room.height.clamp(400, FIRST_SIZE.height),
            ));
        let window = Arc::new(events.create_window(attributes).context("cannot open a window")?);
        let mut canvas = Canvas::new(window.clone())?;
        canvas.resize(size_of(window.inner_size()));
        Ok(Self {
            outbox,
            warden,
            picture: Picture::new(&canvas.gpu),
            canvas,
            window,
            keys: Keys::default(),
            mouse: Mouse::default(),
            dialog: None,
            has_focus: false,
            usb,
            shows_host_cursor: true,
            undrawn: None,
            size_is_due: Some(Instant::now()),
        })
    }

    pub fn receive(&mut self, event: Event) -> Result<Course> {
        match event {
            Event::Key(key) => self.picture.set_key(&key)?,
            Event::Frame(frame, token) => {
                self.picture.update(&frame);
                self.undrawn = Some(token);
                self.window.request_redraw();
            }
            Event::InputMoved(holder) => {
                self.usb = Some(holder);
                self.window.set_title(title(self.usb, self.has_focus));
                self.window.request_redraw();
            }
            Event::End => return Ok(Course::End),
        }
        Ok(Course::Continue)
    }

    pub fn handle(&mut self, event: WindowEvent) -> Result<Course> {
        match event {
            WindowEvent::RedrawRequested => self.draw()?,
            WindowEvent::Resized(_) | WindowEvent::ScaleFactorChanged { .. } => {
                self.size_is_due = Some(Instant::now() + SETTLING);
                self.window.request_redraw();
            }
            WindowEvent::CloseRequested => self.set_asking(true)?,
            WindowEvent::Destroyed => return Ok(Course::End),
            WindowEvent::Focused(has_focus) => {
                self.has_focus = has_focus;
                self.window.set_title(title(self.usb, has_focus));
                if !has_focus {
                    self.release_all();
                    self.keys = Keys::default();
                }
            }
            WindowEvent::KeyboardInput { event, is_synthetic, .. } => {
                return self.key(&event, is_synthetic);
            }
            WindowEvent::CursorMoved { position, .. } => {
                self.mouse.position = position.into();
                if self.dialog.is_none() {
                    let motion = self.mouse.motion(self.picture.size(), self.canvas.size());
                    self.forward(ToMonitor::Pointer(motion));
                }
            }
            WindowEvent::MouseInput { button, state, .. } => {
                return self.click(button, state.is_pressed());
            }
            WindowEvent::MouseWheel { delta, .. } if self.dialog.is_none() => {
                if let Some(scroll) = self.mouse.scroll(delta) {
                    self.forward(ToMonitor::Pointer(scroll));
                }
            }
            _ => {}
        }
        Ok(Course::Continue)
    }

    fn draw(&mut self) -> Result<()> {
        let old_size = self.canvas.size();
        self.canvas.resize(size_of(self.window.inner_size()));
        if self.dialog.is_some() && self.canvas.size() != old_size {
            self.set_asking(true)?;
        }
        // The guest's cursor is session data, so the shader draws it, and the host's hides.
        let shows_host_cursor = self.picture.cursor().is_none()
            || self.dialog.is_some()
            || self.usb == Some(Holder::Host);
        if std::mem::replace(&mut self.shows_host_cursor, shows_host_cursor) != shows_host_cursor {
            self.window.set_cursor_visible(shows_host_cursor);
        }
        if !self.canvas.draw(&self.picture, || self.window.pre_present_notify())? {
            self.window.request_redraw();
        } else if self.undrawn.take().is_some() {
            self.outbox.send(ToMonitor::Shown);
        }
        Ok(())
    }

    /// Returns when to call again.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "a small, positive number"
    )]
    pub fn report_size_when_due(&mut self) -> Option<Instant> {
        if self.size_is_due.take_if(|due| *due <= Instant::now()).is_some() {
            let size = size_of(self.window.inner_size());
            let dots_per_inch = (96.0 * self.window.scale_factor()).round() as u16;
            self.outbox.send(ToMonitor::Resized(Monitor { size, dots_per_inch }));
        }
        self.size_is_due
    }

    /// With a USB keyboard, a key that the host has seen must not seem to have been private.
    fn forward(&self, input: ToMonitor) {
        if self.usb.is_none() {
            self.outbox.send(input);
        }
    }

    fn release_all(&mut self) {
        let keys = self
            .keys
            .take_from_guest()
            .into_iter()
            .map(|code| ToMonitor::Key { code, pressed: false });
        let buttons: Vec<_> = self.mouse.release_all().map(ToMonitor::Pointer).collect();
        keys.chain(buttons).for_each(|release| self.forward(release));
    }

    fn set_asking(&mut self, is_asking: bool) -> Result<()> {
        self.release_all();
        let dialog = is_asking.then(|| Dialog::new(self.window.scale_factor(), self.canvas.size()));
        self.dialog = dialog.transpose()?;
        self.canvas.set_overlay(self.dialog.as_ref().map(|dialog| &dialog.overlay));
        if is_asking && !self.has_focus {
            self.window.request_user_attention(Some(winit::window::UserAttentionType::Critical));
        }
        self.window.request_redraw();
        Ok(())
    }

    fn answer(&mut self, answer: Option<Answer>) -> Result<Course> {
        match answer {
            Some(Answer::End) => return Ok(Course::End),
            Some(Answer::Keep) => self.set_asking(false)?,
            None => {}
        }
        Ok(Course::Continue)
    }

    fn key(&mut self, event: &KeyEvent, is_synthetic: bool) -> Result<Course> {
        let Some(code) = event.physical_key.to_scancode().and_then(|code| code.try_into().ok())
        else {
            return Ok(Course::Continue);
        };
        let pressed = event.state.is_pressed();
        let action = match (pressed, is_synthetic) {
            (true, false) => self.keys.press(code, self.dialog.is_some()),
            (true, true) => {
                self.keys.note_held(code);
                Action::Nothing
            }
            (false, _) if self.keys.release(code) => Action::Forward,
            (false, _) => Action::Nothing,
        };
        if self.keys.ends_switch(is_synthetic) && self.usb.is_some() {
            self.warden.link.send(&Report::Switch)?;
        }
        match action {
            Action::Panic => return Ok(Course::End),
            Action::ToggleFullScreen => {
                let is_full = self.window.fullscreen().is_some();
                self.window.set_fullscreen((!is_full).then_some(Fullscreen::Borderless(None)));
            }
            Action::Answer if code == ESCAPE => return self.answer(Some(Answer::Keep)),
            Action::Answer if ENTER.contains(&code) => return self.answer(Some(Answer::End)),
            Action::Forward => self.forward(ToMonitor::Key { code, pressed }),
            Action::Answer | Action::Nothing => {}
        }
        Ok(Course::Continue)
    }

    fn click(&mut self, button: MouseButton, pressed: bool) -> Result<Course> {
        if let Some(dialog) = &self.dialog {
            let point = Placement::centred(dialog.overlay.size, self.canvas.size(), 1.0)
                .locate(self.mouse.position);
            return self.answer(
                dialog.answer_at(point).filter(|_| pressed && button == MouseButton::Left),
            );
        }
        if let Some(click) = self.mouse.button(button, pressed) {
            self.forward(ToMonitor::Pointer(click));
        }
        Ok(Course::Continue)
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.canvas.scrub(&mut self.picture) {
            self.warden.notice(format!("the window's picture may remain in video memory: {error}"));
        }
    }
}
