//! The open window: what it shows, and what its events mean.

mod asking;
mod commands;
mod handover;
mod sleep;
mod status;

use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use lacuna_channel::KeyBytes;
use lacuna_protocol::agent_service::ServiceRequest;
use lacuna_protocol::desktop::{
    DisplayMode, PointerButton, PointerEvent, Rect, Size, ToMonitor, TouchFrame,
};
use lacuna_protocol::direct::Terminals;
use lacuna_protocol::hardware::InputHolder;
use lacuna_protocol::{
    Exposure, InputSource, ProcessEvent, SessionLevels, StartNotice, WindowPurpose,
};

use super::agent_client::{AgentServiceClient, TransferRequest};
use super::command::Command;
use super::dialog::{
    CloseDialog, Dialogs, KeyUseDialog, PaintedBar, QuestionDialog, ReviewDialog, StartDialog,
};
use super::event::SessionEvent;
use super::keys::{ESCAPE, KeyAction, KeyState, is_for_typing};
use super::mouse::Mouse;
use super::private_input::PrivateInput;
use super::renderer;
use super::title::{self, title};
use crate::canvas::{BAR_HEIGHT, Canvas, EncryptedFrame, bar_size, below_bar};
use crate::display::{DisplayEvent, DisplayWindow, Flow, HostScreen, KeyInput};
use crate::outbox::MonitorOutbox;
use crate::warden::WardenConnection;

const FIRST_SIZE: Size = Size { width: 1280, height: 800 + BAR_HEIGHT };
const LEAST_SIZE: Size = Size { width: 320, height: 200 };
/// The guest hears of a new size once the window has kept it for this long.
const SETTLING: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct WindowSettings {
    pub typing: InputSource,
    pub purpose: WindowPurpose,
    pub allows_clipboard: bool,
    pub levels: SessionLevels,
    pub network: String,
    pub start: Option<StartNotice>,
    /// Only with `--display direct`.
    pub terminals: Option<Terminals>,
}

/// The window's ways to the monitor, the warden and the agent service.
#[derive(Clone, Copy)]
pub struct Peers<'a> {
    pub outbox: &'a MonitorOutbox,
    pub warden: &'a WardenConnection,
    pub agent_service: &'a AgentServiceClient,
    pub transfers: &'a mpsc::Sender<TransferRequest>,
    pub private_input: Option<&'a PrivateInput>,
}

/// Dropping it scrubs what the renderer holds.
pub struct SessionView<'a> {
    peers: Peers<'a>,
    settings: WindowSettings,
    /// Kept for another GPU, in case this one is lost.
    pixel_key: Option<Box<KeyBytes>>,
    canvas: Box<dyn Canvas>,
    window: Rc<dyn DisplayWindow>,
    /// That of the bar which the canvas has.
    bar_size: Size,
    painted_bar: Option<PaintedBar>,
    /// The command whose button the pointer is on.
    hovered: Option<Command>,
    /// What the bar confirms, and until when.
    confirmation: Option<(String, Instant)>,
    keys: KeyState,
    mouse: Mouse,
    dialogs: Dialogs,
    /// Whether the guest waits to hear that the window is open.
    is_new: bool,
    /// Whether the guest has an agent that can list its changes.
    can_review: bool,
    /// What closing the window asks next.
    closing: CloseDialog,
    has_focus: bool,
    /// The host is suspending, and the renderer gets nothing.
    is_asleep: bool,
    key_uses: u64,
    /// Who has the keyboard, if it is handed over and back.
    holder: Option<InputHolder>,
    /// When the window saw the chord that hands it over, if it has not come since.
    chord_seen: Option<Instant>,
    is_from_touchpad: bool,
    is_pointer_on_bar: bool,
    shows_host_cursor: bool,
    /// Frames that are decrypted and not yet drawn. They are kept so that they still count as in flight.
    undrawn: Vec<EncryptedFrame>,
    size_is_due: Option<Instant>,
}

impl<'a> SessionView<'a> {
    pub fn open(
        screen: &dyn HostScreen,
        settings: WindowSettings,
        peers: Peers<'a>,
    ) -> Result<Self> {
        let holder = (settings.typing == InputSource::HandedOver).then_some(InputHolder::Host);
        let size = screen.size().map_or(FIRST_SIZE, |screen| Size {
            width: (screen.width / 10 * 9).clamp(640, FIRST_SIZE.width),
            height: (screen.height / 10 * 9).clamp(400, FIRST_SIZE.height),
        });
        let window = screen.open(
            &title::text(
                None,
                title(settings.purpose, holder, peers.private_input.is_some(), false),
            ),
            size,
            Some(LEAST_SIZE),
        )?;
        let mut canvas = renderer::open(window.clone())?;
        canvas.resize(window.size());
        // A display that allows no GPU has its own way to erase the picture after a kill.
        if window.allows_gpu() {
            peers.warden.link.send(&ProcessEvent::Renderer(canvas.renderer()))?;
        }
        let mut view = Self {
            peers,
            is_new: settings.purpose == WindowPurpose::Program,
            can_review: false,
            closing: CloseDialog::First,
            settings,
            pixel_key: None,
            canvas,
            window,
            bar_size: Size::default(),
            painted_bar: None,
            hovered: None,
            confirmation: None,
            keys: KeyState::default(),
            mouse: Mouse::default(),
            dialogs: Dialogs::default(),
            has_focus: false,
            is_asleep: false,
            key_uses: 0,
            holder,
            chord_seen: None,
            is_from_touchpad: false,
            is_pointer_on_bar: false,
            shows_host_cursor: true,
            undrawn: Vec::new(),
            size_is_due: Some(Instant::now()),
        };
        view.dialogs.starting = view.settings.start.take().map(StartDialog::new);
        view.show_dialogs()?;
        view.explain_handover().map(|()| view)
    }

    /// The part of the window that has the picture and the dialogs.
    fn guest_area(&self) -> Rect {
        below_bar(self.canvas.size(), self.bar_size)
    }

    pub fn receive(&mut self, event: SessionEvent) -> Result<Flow> {
        match event {
            SessionEvent::PixelKey(key) => {
                let outcome = self.canvas.set_key(self.pixel_key.insert(key));
                outcome.or_else(|cause| self.rebuild(cause))?;
            }
            SessionEvent::Frame(frame) => {
                self.canvas.update(&frame)?;
                self.undrawn.push(frame);
                let (picture, has_cursor) = (self.canvas.picture_size(), self.canvas.has_cursor());
                self.end_start_if(|it| it.gives_way_to(picture, has_cursor))?;
                self.window.request_redraw();
            }
            SessionEvent::InputMoved(holder) => self.follow_holder(holder)?,
            SessionEvent::PrivateInput => return self.read_private_input(),
            SessionEvent::Note(text) => {
                self.dialogs.notes.add(text);
                self.show_dialogs()?;
            }
            SessionEvent::Confirm(words) => self.confirm(words)?,
            SessionEvent::Ask(question) => {
                self.dialogs.question = Some(QuestionDialog::new(question));
                self.begin_asking()?;
            }
            SessionEvent::Levels(levels) => {
                self.settings.levels = levels;
                self.show_dialogs()?;
            }
            SessionEvent::Open => {}
            SessionEvent::UsedBefore(count) => {
                self.key_uses = self.key_uses.max(count);
                self.show_status()?;
            }
            SessionEvent::Used => self.show_uses()?,
            SessionEvent::MayUse(usage) => {
                self.dialogs.using = Some(KeyUseDialog::new(usage));
                self.begin_asking()?;
            }
            SessionEvent::CanReview(can_review) => {
                self.can_review = can_review;
                if let Some(starting) = self.dialogs.starting.as_mut().filter(|_| can_review) {
                    starting.note_agent(Instant::now());
                    self.show_dialogs()?;
                }
            }
            SessionEvent::Review(review) => {
                self.dialogs.reviewing = Some(ReviewDialog::new(review));
                self.begin_asking()?;
            }
            SessionEvent::Progress(progress) => {
                self.dialogs.reviewing.iter_mut().for_each(|it| it.progress = progress);
                self.show_dialogs()?;
            }
            SessionEvent::Transferred(review, outcome) => {
                let decision =
                    self.dialogs.reviewing.as_mut().and_then(|it| it.follow(review, outcome));
                return self.apply(decision);
            }
            SessionEvent::Sleep(_until_wiped) => self.sleep(),
            SessionEvent::Wake => self.wake()?,
            SessionEvent::End => return Ok(Flow::End),
        }
        Ok(Flow::Continue)
    }

    pub fn handle(&mut self, event: DisplayEvent) -> Result<Flow> {
        if self.screen_host_event(&event)? { Ok(Flow::Continue) } else { self.follow(event) }
    }

    fn follow(&mut self, event: DisplayEvent) -> Result<Flow> {
        match event {
            DisplayEvent::Redraw if self.is_asleep => {}
            DisplayEvent::Redraw => self.draw()?,
            DisplayEvent::Resized => {
                self.size_is_due = Some(Instant::now() + SETTLING);
                self.window.request_redraw();
            }
            DisplayEvent::CloseRequested => self.ask_about_closing()?,
            DisplayEvent::FileDropped(path) => self.peers.warden.pass_dropped(path),
            DisplayEvent::Destroyed => bail!("another program has destroyed the window"),
            DisplayEvent::Focus(has_focus) => {
                self.has_focus = has_focus;
                self.dialogs.restart_delay();
                self.show_status()?;
                if !has_focus {
                    self.release_all();
                    self.keys = KeyState::default();
                }
            }
            DisplayEvent::PointerLeft => self.hover(None)?,
            DisplayEvent::Key(input) => return self.key(input),
            DisplayEvent::PointerMoved(position) => {
                self.mouse.position = position;
                self.is_pointer_on_bar = position[1] < self.bar_size.height.into();
                self.choose_cursor();
                self.hover(Some(position))?;
                if !self.dialogs.is_asking() {
                    let motion = self.mouse.motion(self.canvas.picture_size(), self.guest_area());
                    self.forward(ToMonitor::Pointer(motion));
                }
            }
            DisplayEvent::Button { button, pressed } => return self.click(button, pressed),
            DisplayEvent::Touchpad(_) if self.dialogs.is_asking() => {}
            DisplayEvent::Touchpad(frame) => self.forward(ToMonitor::Touchpad(frame)),
            DisplayEvent::FromTouchpad(is_so) => self.is_from_touchpad = is_so,
            DisplayEvent::InputMoved(holder) => self.follow_holder(holder)?,
            DisplayEvent::InputExposed => self.peers.warden.expose(Exposure::Input),
            DisplayEvent::InputNote(text) => self.note(&text)?,
            DisplayEvent::Scroll(notches) => {
                let is_asking = self.dialogs.is_asking();
                match (self.mouse.scroll(notches), &mut self.dialogs.reviewing) {
                    (Some(PointerEvent::Scroll { up, .. }), Some(reviewing)) => {
                        reviewing.scroll(up);
                        self.show_dialogs()?;
                    }
                    (Some(scroll), None) if !is_asking => self.forward(ToMonitor::Pointer(scroll)),
                    _ => {}
                }
            }
        }
        Ok(Flow::Continue)
    }

    /// The guest's cursor is session data, so the renderer draws it, and the host's hides.
    fn choose_cursor(&mut self) {
        let shows_host_cursor = !self.canvas.has_cursor()
            || self.is_pointer_on_bar
            || self.dialogs.is_asking()
            || self.holder == Some(InputHolder::Host);
        if std::mem::replace(&mut self.shows_host_cursor, shows_host_cursor) != shows_host_cursor {
            self.window.set_cursor_visible(shows_host_cursor);
        }
    }

    fn draw(&mut self) -> Result<()> {
        let old_size = self.canvas.size();
        self.canvas.resize(self.window.size());
        let size = self.canvas.size();
        if size != old_size || bar_size(size, self.window.scale()) != self.bar_size {
            self.show_dialogs()?;
        }
        self.choose_cursor();
        match self.canvas.draw() {
            Ok(true) => {
                while self.undrawn.pop().map(drop).is_some() {
                    self.peers.outbox.send(ToMonitor::Shown);
                }
            }
            Ok(false) => {}
            Err(cause) => self.rebuild(cause)?,
        }
        Ok(())
    }

    /// Goes on after the window has lost its GPU or its surface, as at a suspend or an undocking. The open dialogs stay
    /// as they are. If this fails, the warden starts another process.
    fn rebuild(&mut self, cause: Error) -> Result<()> {
        let text = format!(
            "{cause}, and has started anew; its earlier picture may remain in video memory"
        );
        self.canvas.recover(cause)?;
        self.peers.warden.notice(text);
        self.pixel_key.iter().try_for_each(|key| self.canvas.set_key(key))?;
        self.peers.outbox.send(ToMonitor::Resend);
        self.show_dialogs()
    }

    /// Returns when to call again.
    pub fn do_what_is_due(&mut self) -> Option<Instant> {
        let now = Instant::now();
        // Painting fails only for want of a font, and then the window would not have opened.
        let _ = self.end_start_if(|it| it.deadline().is_some_and(|due| due <= now));
        if self.confirmation.take_if(|(_, due)| *due <= now).is_some() {
            let _ = self.show_status();
        }
        self.report_size_when_due();
        let start = self.dialogs.starting.as_ref().and_then(StartDialog::deadline);
        [self.size_is_due, start, self.confirmation.as_ref().map(|(_, due)| *due)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Tells the guest of the window's size, once that has settled.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a density")]
    fn report_size_when_due(&mut self) {
        if self.size_is_due.take_if(|due| *due <= Instant::now()).is_some() {
            let window = self.window.size();
            let size = below_bar(window, bar_size(window, self.window.scale())).size();
            let dots_per_inch = (96.0 * self.window.scale()).round() as u16;
            self.peers.outbox.send(ToMonitor::Resized(DisplayMode { size, dots_per_inch }));
            if std::mem::take(&mut self.is_new) {
                self.peers.agent_service.tell(&ServiceRequest::WindowIsOpen);
            }
        }
    }

    /// Sends a key or a motion to the guest, unless the host has seen it and the user would take it for private.
    fn forward(&self, input: ToMonitor) {
        let is_private =
            self.peers.private_input.is_some() && self.holder == Some(InputHolder::Session);
        if self.holder.is_none() || is_private {
            self.peers.outbox.send(match input {
                ToMonitor::Pointer(event) if self.is_from_touchpad => {
                    ToMonitor::TouchpadPointer(event)
                }
                other => other,
            });
        }
    }

    fn release_all(&mut self) {
        for code in self.keys.take_from_guest() {
            self.forward(ToMonitor::Key { code, pressed: false });
        }
        self.mouse.release_all().for_each(|release| self.forward(ToMonitor::Pointer(release)));
        self.forward(ToMonitor::Touchpad(TouchFrame::default()));
    }

    fn key(&mut self, KeyInput { code, pressed, is_synthetic, text }: KeyInput) -> Result<Flow> {
        let action = match (pressed, is_synthetic) {
            (true, false) if code == ESCAPE && self.dialogs.shows_start() => {
                self.keys.note_held(code);
                self.end_start_if(|_| true)?;
                KeyAction::Nothing
            }
            (true, false) => self.keys.press(code, self.dialogs.is_asking()),
            (true, true) => {
                self.keys.note_held(code);
                KeyAction::Nothing
            }
            (false, _) if self.keys.release(code) => KeyAction::Forward,
            (false, _) => KeyAction::Nothing,
        };
        if self.keys.ends_switch(is_synthetic) && self.holder.is_some() {
            match self.peers.private_input {
                Some(_) => self.chord_seen = Some(Instant::now()),
                None => self.peers.warden.link.send(&ProcessEvent::Switch)?,
            }
        }
        match action {
            KeyAction::Panic => return Ok(Flow::End),
            KeyAction::ToggleFullScreen => self.window.toggle_full_screen(),
            KeyAction::Answer => {
                let decision = self.dialogs.key(code, text);
                return self.apply(decision);
            }
            KeyAction::Run(command) => self.run(command)?,
            KeyAction::Forward => {
                self.forward(ToMonitor::Key { code, pressed });
                self.drop_read_notes()?;
                if pressed && is_for_typing(code) {
                    self.explain_handover()?;
                }
            }
            KeyAction::Nothing => {}
        }
        Ok(Flow::Continue)
    }

    fn click(&mut self, button: PointerButton, pressed: bool) -> Result<Flow> {
        if pressed && self.is_pointer_on_bar {
            // The buttons may have moved under a pointer that has not.
            self.hover(Some(self.mouse.position))?;
            if let Some(command) = self.hovered.filter(|_| button == PointerButton::Left) {
                self.run(command)?;
            }
            return Ok(Flow::Continue);
        }
        if let Some(overlay) = self.dialogs.overlay() {
            let point = overlay.placement(self.guest_area()).locate(self.mouse.position);
            let is_on_notes = pressed && (point[1] >= 0.0 || self.dialogs.shows_start());
            if self.dialogs.is_asking() || is_on_notes {
                let decision =
                    (pressed && button == PointerButton::Left).then(|| self.dialogs.click(point));
                return self.apply(decision.flatten());
            }
            self.drop_read_notes()?;
        }
        if let Some(click) = self.mouse.button(button, pressed) {
            self.forward(ToMonitor::Pointer(click));
            self.explain_handover()?;
        }
        Ok(Flow::Continue)
    }
}

impl Drop for SessionView<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.canvas.scrub() {
            self.peers.warden.notice(format!("{error:#}"));
        }
    }
}
