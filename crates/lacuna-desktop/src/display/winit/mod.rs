//! The back end for a window under Wayland or X11.

mod framebuffer;
mod input;
mod wayland;
mod window;
mod x11;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use winit::application::ApplicationHandler;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, ControlFlow, DeviceEvents, EventLoop};
use winit::platform::x11::{EventLoopBuilderExtX11, EventLoopExtX11};
use winit::window::WindowId;

use self::framebuffer::X11Connection;
use self::window::WinitScreen;
use super::{Clipboard, ClipboardListener, DisplayBackend, DisplayHandler, Flow, OnDrop};

/// How long the program that has the clipboard, or that wants it, may take to answer.
const CLIPBOARD_TIMEOUT: Duration = Duration::from_secs(5);

const PNG: &str = "image/png";

pub fn connect<Message: Send + 'static>() -> Result<Box<dyn DisplayBackend<Message>>> {
    // The first thread's stack is not private, so the loop runs on another. This setting serves Wayland too.
    let events = EventLoop::<Message>::with_user_event().with_any_thread(true).build().map_err(|_| {
        anyhow!("cannot reach the display that WAYLAND_DISPLAY or DISPLAY names; correct that, or use --display none")
    })?;
    // Otherwise X11 sends what is typed into other windows too.
    events.listen_device_events(DeviceEvents::Never);
    let x11 = events.is_x11().then(X11Connection::open).flatten();
    Ok(Box::new(WinitBackend { events, x11 }))
}

struct WinitBackend<Message: 'static> {
    events: EventLoop<Message>,
    /// It is made now, because the sandbox will allow no connection to another machine.
    x11: Option<X11Connection>,
}

impl<Message: Send + 'static> DisplayBackend<Message> for WinitBackend<Message> {
    fn sender(&self) -> Arc<dyn Fn(Message) + Send + Sync> {
        let proxy = self.events.create_proxy();
        Arc::new(move |message| drop(proxy.send_event(message)))
    }

    fn clipboard(&self, on_drop: OnDrop) -> (Box<dyn Clipboard>, Option<ClipboardListener>) {
        match wayland::connect(self.events.owned_display_handle(), on_drop) {
            Some((clipboard, listener)) => (Box::new(clipboard), Some(listener)),
            None => (Box::<x11::X11Clipboard>::default(), None),
        }
    }

    fn run(self: Box<Self>, handler: &mut dyn DisplayHandler<Message>) -> Result<()> {
        let mut application = Application { handler, x11: self.x11, outcome: None };
        self.events
            .run_app(&mut application)
            .map_err(|_| anyhow!("the window has lost its display"))?;
        application.outcome.unwrap_or(Ok(()))
    }
}

struct Application<'a, Message> {
    handler: &'a mut dyn DisplayHandler<Message>,
    x11: Option<X11Connection>,
    /// Set once the handler has ended the loop.
    outcome: Option<Result<()>>,
}

impl<Message> Application<'_, Message> {
    fn call(
        &mut self,
        events: &ActiveEventLoop,
        call: impl FnOnce(&mut dyn DisplayHandler<Message>) -> Result<Flow>,
    ) {
        if events.exiting() {
            return;
        }
        let flow = call(self.handler);
        if !matches!(flow, Ok(Flow::Continue)) {
            self.outcome = Some(flow.map(drop));
            events.exit();
        }
    }
}

impl<Message: 'static> ApplicationHandler<Message> for Application<'_, Message> {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let screen = WinitScreen { events, x11: self.x11.clone() };
        self.call(events, |handler| handler.start(&screen));
    }

    fn user_event(&mut self, events: &ActiveEventLoop, message: Message) {
        let screen = WinitScreen { events, x11: self.x11.clone() };
        self.call(events, |handler| handler.message(&screen, message));
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        if let Some(event) = input::translate(&event) {
            self.call(events, |handler| handler.event(event));
        }
    }

    fn about_to_wait(&mut self, events: &ActiveEventLoop) {
        let deadline = if events.exiting() { None } else { self.handler.idle() };
        events.set_control_flow(deadline.map_or(ControlFlow::Wait, ControlFlow::WaitUntil));
    }

    fn exiting(&mut self, _: &ActiveEventLoop) {
        self.handler.stop(self.outcome.as_ref());
    }
}
