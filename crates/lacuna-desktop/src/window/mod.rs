//! The window's life, from the connection to the display until it is scrubbed.

mod dialog;
mod keys;
mod message_box;
mod mouse;
mod title;
mod view;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use lacuna_channel::KeyBytes;
use lacuna_files::review::Review;
use lacuna_protocol::hardware::Holder;
use lacuna_protocol::token::KeyUsage;
use lacuna_protocol::{ProcessEvent, Purpose, Typing};
use winit::application::ApplicationHandler;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, ControlFlow, DeviceEvents, EventLoop};
use winit::platform::x11::EventLoopBuilderExtX11;
use winit::window::WindowId;

pub use self::message_box::show_message_box;
use self::view::{Course, View};
use crate::gpu::EncryptedFrame;
use crate::monitor::Outbox;
use crate::saving::Outcome;
use crate::transfers::Transfers;
use crate::warden::Warden;

/// What other threads tell the window's.
pub enum Event {
    Key(Box<KeyBytes>),
    /// The sender can tell from its copy of the token whether the window still has the frame.
    Frame(EncryptedFrame, Arc<()>),
    InputMoved(Holder),
    Note(String),
    /// The program of `lacuna exec` wants the window.
    Open,
    CanReview(bool),
    Review(Box<Review>),
    MayUse(KeyUsage),
    /// The agent service has new uses of keys.
    Used,
    /// So many uses came before this process.
    UsedBefore(u64),
    /// So many changes are saved, of so many.
    Progress((usize, usize)),
    Transferred(Box<Review>, Outcome),
    End,
}

#[derive(Clone)]
pub struct Habits {
    pub typing: Typing,
    pub purpose: Purpose,
    pub allows_clipboard: bool,
}

/// Whom the window tells things.
#[derive(Clone, Copy)]
pub struct Ties<'a> {
    pub outbox: &'a Outbox,
    pub warden: &'a Warden,
    pub transfers: &'a Transfers,
}

pub fn connect<T>() -> Result<EventLoop<T>> {
    // This also lets Wayland have any thread. The first one's stack is not private.
    let events = EventLoop::with_user_event().with_any_thread(true).build().map_err(|_| {
        anyhow!("cannot reach the display that WAYLAND_DISPLAY or DISPLAY names; correct that, or use --display none")
    })?;
    // Otherwise X11 sends what is typed into other windows too.
    events.listen_device_events(DeviceEvents::Never);
    Ok(events)
}

/// Without a window, events are dropped.
pub fn poster(events: Option<&EventLoop<Event>>) -> impl Fn(Event) + Clone + Send + use<> {
    let proxy = events.map(EventLoop::create_proxy);
    move |event| drop(proxy.as_ref().map(|proxy| proxy.send_event(event)))
}

pub fn run(events: EventLoop<Event>, habits: Habits, ties: Ties) -> Result<()> {
    let mut application =
        Application { habits, ties, early: Vec::new(), view: None, outcome: Ok(()) };
    let ended = events.run_app(&mut application);
    ended.map_err(|_| anyhow!("the window has lost its display")).and(application.outcome)
}

struct Application<'a> {
    habits: Habits,
    ties: Ties<'a>,
    /// What came before the window opened.
    early: Vec<Event>,
    view: Option<View<'a>>,
    outcome: Result<()>,
}

impl<'a> Application<'a> {
    fn step(
        &mut self,
        events: &ActiveEventLoop,
        step: impl FnOnce(&mut View<'a>) -> Result<Course>,
    ) {
        if let Some(view) = self.view.as_mut().filter(|_| !events.exiting()) {
            let course = step(view);
            self.follow(events, course);
        }
    }

    fn open(&mut self, events: &ActiveEventLoop) -> Result<Course> {
        let view = self.view.insert(View::open(events, self.habits.clone(), self.ties)?);
        self.early.drain(..).try_for_each(|event| view.receive(event).map(drop))?;
        Ok(Course::Continue)
    }

    fn follow(&mut self, events: &ActiveEventLoop, course: Result<Course>) {
        if !matches!(course, Ok(Course::Continue)) {
            // The monitor's wipe need not wait for the window's.
            self.ties.warden.end(course.as_ref().err());
            self.outcome = course.map(drop);
            events.exit();
        }
    }
}

impl ApplicationHandler<Event> for Application<'_> {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let opened = if self.habits.purpose == Purpose::Program {
            Ok(Course::Continue)
        } else {
            self.open(events)
        };
        let opened = opened.and_then(|course| {
            Ok(self.ties.warden.link.send(&ProcessEvent::Ready).map(|()| course)?)
        });
        self.follow(events, opened);
    }

    fn user_event(&mut self, events: &ActiveEventLoop, event: Event) {
        match event {
            _ if self.view.is_some() => self.step(events, |view| view.receive(event)),
            Event::End => self.follow(events, Ok(Course::End)),
            Event::Open => {
                let opened = self.open(events);
                self.follow(events, opened);
            }
            _ => self.early.push(event),
        }
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        self.step(events, |view| view.handle(event));
    }

    fn about_to_wait(&mut self, events: &ActiveEventLoop) {
        let next = self.view.as_mut().and_then(View::report_size_when_due);
        events.set_control_flow(next.map_or(ControlFlow::Wait, ControlFlow::WaitUntil));
    }

    fn exiting(&mut self, _: &ActiveEventLoop) {
        self.view = None;
    }
}
