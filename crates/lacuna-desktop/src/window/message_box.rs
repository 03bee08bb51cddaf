//! A window with no session behind it: an error, a build's progress, a question about a profile, or a passphrase.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use lacuna_protocol::desktop::Size;
use lacuna_protocol::{DesktopCommand, MessageBox, ProcessEvent};
use winit::application::ApplicationHandler;
use winit::dpi::{LogicalSize, PhysicalSize};
use winit::event::{ElementState, KeyEvent, MouseButton, WindowEvent};
use winit::event_loop::ActiveEventLoop;
use winit::keyboard::{Key, NamedKey};
use winit::platform::x11::WindowAttributesExtX11;
use winit::window::{Window, WindowId};

use super::dialog::PaintedMessageBox;
use crate::gpu::{Canvas, Picture};
use crate::warden::Warden;

/// What comes sooner was meant for whatever was there before, such as the second half of a double click.
const PAUSE: Duration = Duration::from_millis(700);

const LONGEST_PASSPHRASE: usize = 1000;

/// With a pipe, it has a field for a passphrase.
pub fn show_message_box(
    message_box: MessageBox,
    pipe: Option<File>,
    warden: &Arc<Warden>,
) -> Result<()> {
    let events = super::connect()?;
    let (proxy, listener) = (events.create_proxy(), warden.clone());
    std::thread::spawn(move || {
        listener.wait(|order| {
            if let DesktopCommand::Show(message_box) = order {
                _ = proxy.send_event(Some(message_box));
            }
        });
        _ = proxy.send_event(None);
    });
    let form = Form { message_box, typed: pipe.as_ref().map(|_| String::new()) };
    let mut application = Application { form, view: None, choice: Ok(0) };
    events.run_app(&mut application).map_err(|_| anyhow!("the window has lost its display"))?;
    let choice = application.choice?;
    if let Some((mut pipe, typed)) = pipe.zip(application.form.typed).filter(|_| choice > 0) {
        pipe.write_all((typed + "\n").as_bytes())?;
    }
    let _gone = warden.link.send(&ProcessEvent::Chosen(choice));
    Ok(())
}

struct Form {
    message_box: MessageBox,
    typed: Option<String>,
}

impl Form {
    fn letters(&self) -> Option<usize> {
        self.typed.as_ref().map(|typed| typed.chars().count())
    }

    /// Returns the button that the key stands for.
    fn press(&mut self, event: &KeyEvent) -> Option<usize> {
        match (&event.logical_key, &mut self.typed) {
            (Key::Named(NamedKey::Escape), _) | (Key::Named(NamedKey::Enter), None) => {
                return Some(0);
            }
            (Key::Named(NamedKey::Enter), Some(typed)) => return (!typed.is_empty()).then_some(1),
            (Key::Named(NamedKey::Backspace), Some(typed)) => _ = typed.pop(),
            (_, Some(typed)) if typed.len() < LONGEST_PASSPHRASE => typed
                .extend(event.text.iter().flat_map(|it| it.chars()).filter(|it| !it.is_control())),
            _ => {}
        }
        None
    }
}

struct Application {
    form: Form,
    view: Option<View>,
    choice: Result<usize>,
}

struct View {
    nothing: Picture,
    canvas: Canvas,
    window: Arc<Window>,
    painted: Option<(PaintedMessageBox, Instant)>,
    pointer: [f64; 2],
}

fn fitting(form: &Form) -> Result<LogicalSize<u32>> {
    PaintedMessageBox::size(&form.message_box, form.typed.is_some())
        .map(|Size { width, height }| LogicalSize::new(width, height.min(700)))
}

impl View {
    fn open(events: &ActiveEventLoop, form: &Form) -> Result<Self> {
        let attributes = Window::default_attributes()
            .with_title(&form.message_box.heading)
            .with_name("lacuna", "lacuna")
            .with_inner_size(fitting(form)?);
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

    fn draw(&mut self, form: &Form) -> Result<()> {
        let PhysicalSize { width, height } = self.window.inner_size();
        self.canvas.resize(Size { width, height });
        let painted = PaintedMessageBox::new(
            &form.message_box,
            form.letters(),
            self.window.scale_factor(),
            self.canvas.size(),
        )?;
        self.canvas.set_overlay(Some(painted.overlay()));
        self.painted = Some((painted, self.painted.as_ref().map_or_else(Instant::now, |it| it.1)));
        let drawn = self.canvas.draw(&self.nothing, || self.window.pre_present_notify());
        if !drawn.or_else(|cause| self.canvas.rebuild(&mut self.nothing, cause).map(|()| false))? {
            self.window.request_redraw();
        }
        Ok(())
    }

    /// Returns the button that the user has chosen.
    fn handle(&mut self, event: WindowEvent, form: &mut Form) -> Result<Option<usize>> {
        let seen = self.painted.as_ref().filter(|(_, since)| since.elapsed() > PAUSE);
        match (event, seen) {
            (WindowEvent::RedrawRequested, _) => self.draw(form)?,
            (WindowEvent::Resized(_), _) => self.window.request_redraw(),
            (WindowEvent::CloseRequested | WindowEvent::Destroyed, _) => return Ok(Some(0)),
            (WindowEvent::CursorMoved { position, .. }, _) => self.pointer = position.into(),
            (WindowEvent::KeyboardInput { event, is_synthetic: false, .. }, _)
                if event.state.is_pressed() =>
            {
                self.window.request_redraw();
                return Ok(form.press(&event).filter(|_| seen.is_some()));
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

impl ApplicationHandler<Option<MessageBox>> for Application {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let opened = View::open(events, &self.form).map(|view| self.view = Some(view));
        self.follow(events, opened.map(|()| None));
    }

    fn user_event(&mut self, events: &ActiveEventLoop, message_box: Option<MessageBox>) {
        let Some(message_box) = message_box else { return events.exit() };
        let old_size = fitting(&self.form);
        self.form.message_box = message_box;
        if let (Some(View { window, .. }), Ok(size)) = (&self.view, fitting(&self.form)) {
            if old_size.is_ok_and(|old| old != size) {
                _ = window.request_inner_size(size);
            }
            window.request_redraw();
        }
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        let step = self.view.as_mut().map_or(Ok(None), |view| view.handle(event, &mut self.form));
        self.follow(events, step);
    }

    fn exiting(&mut self, _: &ActiveEventLoop) {
        self.view = None;
    }
}
