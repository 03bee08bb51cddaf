//! The window's life, from the connection to the display until it is scrubbed.

mod dialog;
mod keys;
mod mouse;
mod title;
mod view;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use lacuna_channel::KeyBytes;
use lacuna_protocol::hardware::Holder;
use lacuna_protocol::{Report, Typing};
use winit::application::ApplicationHandler;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, ControlFlow, DeviceEvents, EventLoop};
use winit::platform::x11::EventLoopBuilderExtX11;
use winit::window::WindowId;

use self::view::{Course, View};
use crate::gpu::Frame;
use crate::monitor::Outbox;
use crate::warden::Warden;

/// What other threads tell the window's.
pub enum Event {
    Key(Box<KeyBytes>),
    /// The sender can tell from its copy of the token whether the window still has the frame.
    Frame(Frame, Arc<()>),
    InputMoved(Holder),
    End,
}

pub fn connect() -> Result<EventLoop<Event>> {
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

pub fn run(
    events: EventLoop<Event>,
    typing: Typing,
    outbox: &Outbox,
    warden: &Warden,
) -> Result<()> {
    let mut application = Application { typing, outbox, warden, view: None, outcome: Ok(()) };
    let ended = events.run_app(&mut application);
    ended.map_err(|_| anyhow!("the window has lost its display")).and(application.outcome)
}

struct Application<'a> {
    typing: Typing,
    outbox: &'a Outbox,
    warden: &'a Warden,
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

    fn follow(&mut self, events: &ActiveEventLoop, course: Result<Course>) {
        if !matches!(course, Ok(Course::Continue)) {
            // The monitor's wipe need not wait for the window's.
            self.warden.end(course.as_ref().err());
            self.outcome = course.map(drop);
            events.exit();
        }
    }
}

impl ApplicationHandler<Event> for Application<'_> {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let opened = View::open(events, self.typing, self.outbox, self.warden).and_then(|view| {
            self.view = Some(view);
            self.warden.link.send(&Report::Ready)?;
            Ok(Course::Continue)
        });
        self.follow(events, opened);
    }

    fn user_event(&mut self, events: &ActiveEventLoop, event: Event) {
        self.step(events, |view| view.receive(event));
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
