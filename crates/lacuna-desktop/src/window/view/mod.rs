//! The open window: what it shows, and what its events mean.

mod asking;
mod rebuilding;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use lacuna_channel::KeyBytes;
use lacuna_protocol::agent_service::ServiceRequest;
use lacuna_protocol::desktop::{DisplayMode, PointerEvent, Size, ToMonitor};
use lacuna_protocol::hardware::Holder;
use lacuna_protocol::{ProcessEvent, Purpose, Typing};
use winit::dpi::{LogicalSize, PhysicalSize};
use winit::event::{KeyEvent, MouseButton, WindowEvent};
use winit::event_loop::ActiveEventLoop;
use winit::platform::scancode::PhysicalKeyExtScancode;
use winit::platform::x11::WindowAttributesExtX11;
use winit::window::{Fullscreen, Window};

use super::dialog::{Closing, Dialogs, Reviewing, Using};
use super::keys::{Action, Keys};
use super::mouse::Mouse;
use super::title::title;
use super::{Event, Habits, Ties};
use crate::gpu::{Canvas, Picture};
use crate::transfers::TransferRequest;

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
    ties: Ties<'a>,
    habits: Habits,
    picture: Picture,
    /// Kept for another GPU, in case this one is lost.
    pixel_key: Option<Box<KeyBytes>>,
    canvas: Canvas,
    window: Arc<Window>,
    keys: Keys,
    mouse: Mouse,
    dialogs: Dialogs,
    /// Whether the guest waits to hear that the window is open.
    is_new: bool,
    /// Whether the guest has an agent that can list its changes.
    can_review: bool,
    /// What closing the window asks next.
    closing: Closing,
    has_focus: bool,
    key_uses: u64,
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
    pub fn open(events: &ActiveEventLoop, habits: Habits, ties: Ties<'a>) -> Result<Self> {
        let usb = (habits.typing == Typing::OverUsb).then_some(Holder::Host);
        let screen = events.primary_monitor().or_else(|| events.available_monitors().next());
        let room = screen.map_or(FIRST_SIZE, |screen| {
            let LogicalSize::<u32> { width, height } =
                screen.size().to_logical(screen.scale_factor());
            LogicalSize::new(width / 10 * 9, height / 10 * 9)
        });
        let attributes = Window::default_attributes()
            .with_title(title(habits.purpose, usb, false))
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
            ties,
            is_new: habits.purpose == Purpose::Program,
            can_review: false,
            closing: Closing::First,
            habits,
            picture: Picture::new(&canvas.gpu),
            pixel_key: None,
            canvas,
            window,
            keys: Keys::default(),
            mouse: Mouse::default(),
            dialogs: Dialogs::default(),
            has_focus: false,
            key_uses: 0,
            usb,
            shows_host_cursor: true,
            undrawn: None,
            size_is_due: Some(Instant::now()),
        })
    }

    pub fn receive(&mut self, event: Event) -> Result<Course> {
        match event {
            Event::Key(key) => {
                let outcome = self.picture.set_key(self.pixel_key.insert(key));
                outcome.or_else(|cause| self.rebuild(cause))?;
            }
            Event::Frame(frame, token) => {
                self.picture.update(&frame);
                self.undrawn = Some(token);
                self.window.request_redraw();
            }
            Event::InputMoved(holder) => {
                self.usb = Some(holder);
                self.show_dialogs()?;
            }
            Event::Note(text) => {
                self.dialogs.notes.add(text);
                self.show_dialogs()?;
            }
            Event::Open => {}
            Event::UsedBefore(count) => {
                self.key_uses = self.key_uses.max(count);
                self.show_title();
            }
            Event::Used => self.show_uses()?,
            Event::MayUse(usage) => {
                self.dialogs.using = Some(Using::new(usage));
                self.begin_asking()?;
            }
            Event::CanReview(can_review) => self.can_review = can_review,
            Event::Review(review) => {
                self.dialogs.reviewing = Some(Reviewing::new(review));
                self.begin_asking()?;
            }
            Event::Progress(progress) => {
                self.dialogs.reviewing.iter_mut().for_each(|it| it.show_progress(progress));
                self.show_dialogs()?;
            }
            Event::Transferred(review, outcome) => {
                let decision =
                    self.dialogs.reviewing.as_mut().and_then(|it| it.follow(review, outcome));
                return self.carry_out(decision);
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
            WindowEvent::CloseRequested => self.ask_about_closing()?,
            WindowEvent::DroppedFile(path) => self.ties.warden.pass_dropped(path.into()),
            WindowEvent::Destroyed => bail!("another program has destroyed the window"),
            WindowEvent::Focused(has_focus) => {
                self.has_focus = has_focus;
                self.dialogs.await_pause();
                self.show_title();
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
                if !self.dialogs.is_asking() {
                    let motion = self.mouse.motion(self.picture.size(), self.canvas.size());
                    self.forward(ToMonitor::Pointer(motion));
                }
            }
            WindowEvent::MouseInput { button, state, .. } => {
                return self.click(button, state.is_pressed());
            }
            WindowEvent::MouseWheel { delta, .. } => {
                let is_asking = self.dialogs.is_asking();
                match (self.mouse.scroll(delta), &mut self.dialogs.reviewing) {
                    (Some(PointerEvent::Scroll { up, .. }), Some(reviewing)) => {
                        reviewing.scroll(up);
                        self.show_dialogs()?;
                    }
                    (Some(scroll), None) if !is_asking => self.forward(ToMonitor::Pointer(scroll)),
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(Course::Continue)
    }

    fn draw(&mut self) -> Result<()> {
        let old_size = self.canvas.size();
        self.canvas.resize(size_of(self.window.inner_size()));
        if self.dialogs.overlay().is_some() && self.canvas.size() != old_size {
            self.show_dialogs()?;
        }
        // The guest's cursor is session data, so the shader draws it, and the host's hides.
        let shows_host_cursor = self.picture.cursor().is_none()
            || self.dialogs.is_asking()
            || self.usb == Some(Holder::Host);
        if std::mem::replace(&mut self.shows_host_cursor, shows_host_cursor) != shows_host_cursor {
            self.window.set_cursor_visible(shows_host_cursor);
        }
        match self.canvas.draw(&self.picture, || self.window.pre_present_notify()) {
            Ok(true) if self.undrawn.take().is_some() => self.ties.outbox.send(ToMonitor::Shown),
            Ok(true) => {}
            Ok(false) => self.window.request_redraw(),
            Err(cause) => self.rebuild(cause)?,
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
            self.ties.outbox.send(ToMonitor::Resized(DisplayMode { size, dots_per_inch }));
            if std::mem::take(&mut self.is_new) {
                self.ties.transfers.agent_service.tell(&ServiceRequest::WindowIsOpen);
            }
        }
        self.size_is_due
    }

    /// With a USB keyboard, a key that the host has seen must not seem to have been private.
    fn forward(&self, input: ToMonitor) {
        if self.usb.is_none() {
            self.ties.outbox.send(input);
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

    fn key(&mut self, event: &KeyEvent, is_synthetic: bool) -> Result<Course> {
        let Some(code) = event.physical_key.to_scancode().and_then(|code| code.try_into().ok())
        else {
            return Ok(Course::Continue);
        };
        let pressed = event.state.is_pressed();
        let action = match (pressed, is_synthetic) {
            (true, false) => self.keys.press(code, self.dialogs.is_asking()),
            (true, true) => {
                self.keys.note_held(code);
                Action::Nothing
            }
            (false, _) if self.keys.release(code) => Action::Forward,
            (false, _) => Action::Nothing,
        };
        if self.keys.ends_switch(is_synthetic) && self.usb.is_some() {
            self.ties.warden.link.send(&ProcessEvent::Switch)?;
        }
        match action {
            Action::Panic => return Ok(Course::End),
            Action::ToggleFullScreen => {
                let is_full = self.window.fullscreen().is_some();
                self.window.set_fullscreen((!is_full).then_some(Fullscreen::Borderless(None)));
            }
            Action::Answer => {
                let decision = self.dialogs.key(code, event.text.as_deref().unwrap_or_default());
                return self.carry_out(decision);
            }
            Action::Copy => self.use_clipboard(TransferRequest::Copy(Instant::now())),
            Action::Paste => self.use_clipboard(TransferRequest::Paste(Instant::now())),
            Action::Forward => {
                self.forward(ToMonitor::Key { code, pressed });
                self.drop_read_notes()?;
            }
            Action::Nothing => {}
        }
        Ok(Course::Continue)
    }

    fn click(&mut self, button: MouseButton, pressed: bool) -> Result<Course> {
        if let Some(overlay) = self.dialogs.overlay() {
            let point = overlay.placement(self.canvas.size()).locate(self.mouse.position);
            let is_on_notes = pressed && point[1] >= 0.0;
            if self.dialogs.is_asking() || is_on_notes {
                let decision =
                    (pressed && button == MouseButton::Left).then(|| self.dialogs.click(point));
                return self.carry_out(decision.flatten());
            }
            self.drop_read_notes()?;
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
            self.ties
                .warden
                .notice(format!("the window's picture may remain in video memory: {error}"));
        }
    }
}
