//! A window with no session behind it: an error, a build's progress, or a question about a profile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use lacuna_protocol::desktop::Size;
use lacuna_protocol::{DesktopOrder, Report, Sheet};
use winit::application::ApplicationHandler;
use winit::dpi::{LogicalSize, PhysicalSize};
use winit::event::{ElementState, MouseButton, WindowEvent};
use winit::event_loop::ActiveEventLoop;
use winit::keyboard::{Key, NamedKey};
use winit::platform::x11::WindowAttributesExtX11;
use winit::window::{Window, WindowId};

use super::dialog::PaintedSheet;
use crate::gpu::{Canvas, Picture};
use crate::warden::Warden;

/// What comes sooner was meant for whatever was there before, such as the second half of a double click.
const PAUSE: Duration = Duration::from_millis(700);

pub fn show_sheet(sheet: Sheet, warden: &Arc<Warden>) -> Result<()> {
    let events = super::connect()?;
    let (proxy, listener) = (events.create_proxy(), warden.clone());
    std::thread::spawn(move || {
        listener.wait(|order| {
            if let DesktopOrder::Show(sheet) = order {
                _ = proxy.send_event(Some(sheet));
            }
        });
        _ = proxy.send_event(None);
    });
    let mut application = Application { sheet, view: None, choice: Ok(0) };
    events.run_app(&mut application).map_err(|_| anyhow!("the window has lost its display"))?;
    let _gone = warden.link.send(&Report::Chosen(application.choice?));
    Ok(())
}

struct Application {
    sheet: Sheet,
    view: Option<View>,
    choice: Result<usize>,
}

struct View {
    nothing: Picture,
    canvas: Canvas,
    window: Arc<Window>,
    painted: Option<(PaintedSheet, Instant)>,
    pointer: [f64; 2],
}

fn fitting(sheet: &Sheet) -> Result<LogicalSize<u32>> {
    PaintedSheet::size(sheet).map(|Size { width, height }| LogicalSize::new(width, height.min(700)))
}

impl View {
    fn open(events: &ActiveEventLoop, sheet: &Sheet) -> Result<Self> {
        let attributes = Window::default_attributes()
            .with_title(&sheet.heading)
            .with_name("lacuna", "lacuna")
            .with_inner_size(fitting(sheet)?);
        let window = Arc::new(events.create_window(attributes).context("cannot open a window")?);
        let canvas = Canvas::new(window.clone())?;
        Ok(Self {
            nothing: Picture::new(&canvas.gpu),
            canvas,
            window,
            painted: None,
            pointer: [-1.0; 2],
        })
    }

    fn draw(&mut self, sheet: &Sheet) -> Result<()> {
        let PhysicalSize { width, height } = self.window.inner_size();
        self.canvas.resize(Size { width, height });
        let painted = PaintedSheet::new(sheet, self.window.scale_factor(), self.canvas.size())?;
        self.canvas.set_overlay(Some(painted.overlay()));
        self.painted = Some((painted, self.painted.as_ref().map_or_else(Instant::now, |it| it.1)));
        if !self.canvas.draw(&self.nothing, || self.window.pre_present_notify())? {
            self.window.request_redraw();
        }
        Ok(())
    }

    /// Returns the button that the user has chosen.
    fn handle(&mut self, event: WindowEvent, sheet: &Sheet) -> Result<Option<usize>> {
        let seen = self.painted.as_ref().filter(|(_, since)| since.elapsed() > PAUSE);
        match (event, seen) {
            (WindowEvent::RedrawRequested, _) => self.draw(sheet)?,
            (WindowEvent::Resized(_), _) => self.window.request_redraw(),
            (WindowEvent::CloseRequested | WindowEvent::Destroyed, _) => return Ok(Some(0)),
            (WindowEvent::CursorMoved { position, .. }, _) => self.pointer = position.into(),
            (WindowEvent::KeyboardInput { event, is_synthetic: false, .. }, Some(_)) => {
                let is_answer =
                    matches!(event.logical_key, Key::Named(NamedKey::Enter | NamedKey::Escape));
                return Ok((is_answer && event.state.is_pressed()).then_some(0));
            }
            (
                WindowEvent::MouseInput {
                    state: ElementState::Pressed,
                    button: MouseButton::Left,
                    ..
                },
                Some((painted, _)),
            ) => {
                let point = painted.overlay().placement(self.canvas.size()).locate(self.pointer);
                return Ok(painted.button_at(point));
            }
            _ => {}
        }
        Ok(None)
    }
}

impl Application {
    fn follow(&mut self, events: &ActiveEventLoop, step: Result<Option<usize>>) {
        if let Some(choice) = step.transpose().filter(|_| !events.exiting()) {
            self.choice = choice;
            events.exit();
        }
    }
}

impl ApplicationHandler<Option<Sheet>> for Application {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let opened = View::open(events, &self.sheet).map(|view| self.view = Some(view));
        self.follow(events, opened.map(|()| None));
    }

    fn user_event(&mut self, events: &ActiveEventLoop, sheet: Option<Sheet>) {
        let Some(sheet) = sheet else { return events.exit() };
        if let (Some(View { window, .. }), Ok(size)) = (&self.view, fitting(&sheet)) {
            if fitting(&self.sheet).is_ok_and(|old| old != size) {
                _ = window.request_inner_size(size);
            }
            window.request_redraw();
        }
        self.sheet = sheet;
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        let step = self.view.as_mut().map_or(Ok(None), |view| view.handle(event, &self.sheet));
        self.follow(events, step);
    }

    fn exiting(&mut self, _: &ActiveEventLoop) {
        self.view = None;
    }
}
