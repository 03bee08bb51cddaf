//! A window with no session behind it: an error, a build's progress, a question about a profile, or a passphrase.

use std::fs::File;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_protocol::desktop::{PointerButton, Size};
use lacuna_protocol::{DesktopCommand, MessageBox, ProcessEvent};
use lacuna_sandbox::desktop::PendingSandbox;

use super::dialog::PaintedMessageBox;
use super::renderer;
use crate::canvas::Canvas;
use crate::display::{
    self, DisplayEvent, DisplayHandler, DisplayWindow, Flow, HostScreen, KeyInput,
};
use crate::warden::WardenConnection;

/// A click or a key that comes sooner was meant for what was on the screen before, as in a double click.
const INPUT_DELAY: Duration = Duration::from_millis(700);

const LONGEST_PASSPHRASE: usize = 1000;

/// With a pipe, the box has a field for a passphrase, which goes into that pipe.
pub fn show(
    message_box: MessageBox,
    pipe: Option<File>,
    sandbox: PendingSandbox,
    warden: &Arc<WardenConnection>,
) -> Result<()> {
    let display = display::connect()?;
    sandbox.complete()?;
    let send = display.sender();
    let listener = warden.clone();
    std::thread::spawn(move || {
        listener.wait(|command| {
            if let DesktopCommand::Show(message_box) = command {
                send(Some(message_box));
            }
        });
        send(None);
    });
    let form = Form { message_box, typed: pipe.as_ref().map(|_| String::new()) };
    let mut window = MessageWindow { form, view: None, choice: 0 };
    display.run(&mut window)?;
    let MessageWindow { form, choice, .. } = window;
    if let Some((mut pipe, typed)) = pipe.zip(form.typed).filter(|_| choice > 0) {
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
    fn press(&mut self, text: &str) -> Option<usize> {
        match (text, &mut self.typed) {
            ("\x1b", _) | ("\r", None) => return Some(0),
            ("\r", Some(typed)) => return (!typed.is_empty()).then_some(1),
            ("\x08", Some(typed)) => _ = typed.pop(),
            (_, Some(typed)) if typed.len() < LONGEST_PASSPHRASE => {
                typed.extend(text.chars().filter(|it| !it.is_control()))
            }
            _ => {}
        }
        None
    }

    fn window_size(&self) -> Result<Size> {
        let size = PaintedMessageBox::size(&self.message_box, self.typed.is_some())?;
        Ok(Size { height: size.height.min(700), ..size })
    }
}

struct MessageWindow {
    form: Form,
    view: Option<View>,
    /// The index of the button that the user has chosen.
    choice: usize,
}

struct View {
    canvas: Box<dyn Canvas>,
    window: Rc<dyn DisplayWindow>,
    /// With the time at which it was first painted.
    painted: Option<(PaintedMessageBox, Instant)>,
    pointer: [f64; 2],
}

impl View {
    fn open(screen: &dyn HostScreen, form: &Form) -> Result<Self> {
        let window = screen.open(&form.message_box.heading, form.window_size()?, None)?;
        let canvas = renderer::open(window.clone())?;
        Ok(Self { canvas, window, painted: None, pointer: [-1.0; 2] })
    }

    fn draw(&mut self, form: &Form) -> Result<()> {
        self.canvas.resize(self.window.size());
        let scale = self.window.scale();
        let painted =
            PaintedMessageBox::new(&form.message_box, form.letters(), scale, self.canvas.size())?;
        self.canvas.set_overlay(Some(painted.overlay()));
        self.painted = Some((painted, self.painted.as_ref().map_or_else(Instant::now, |it| it.1)));
        self.canvas.draw().map(drop).or_else(|cause| self.canvas.recover(cause))
    }

    /// Returns the button that the user has chosen.
    fn handle(&mut self, event: DisplayEvent, form: &mut Form) -> Result<Option<usize>> {
        let seen = self.painted.as_ref().filter(|(_, since)| since.elapsed() > INPUT_DELAY);
        match (event, seen) {
            (DisplayEvent::Redraw, _) => self.draw(form)?,
            (DisplayEvent::Resized, _) => self.window.request_redraw(),
            (DisplayEvent::CloseRequested | DisplayEvent::Destroyed, _) => return Ok(Some(0)),
            (DisplayEvent::PointerMoved(position), _) => self.pointer = position,
            (DisplayEvent::Key(KeyInput { pressed: true, is_synthetic: false, text, .. }), _) => {
                self.window.request_redraw();
                return Ok(form.press(text).filter(|_| seen.is_some()));
            }
            (
                DisplayEvent::Button { button: PointerButton::Left, pressed: true },
                Some((painted, _)),
            ) => {
                let point =
                    painted.overlay().placement(self.canvas.size().whole()).locate(self.pointer);
                return Ok(painted.button_at(point));
            }
            _ => {}
        }
        Ok(None)
    }
}

/// A message replaces the box's text, and `None` closes it.
impl DisplayHandler<Option<MessageBox>> for MessageWindow {
    fn start(&mut self, screen: &dyn HostScreen) -> Result<Flow> {
        self.view = Some(View::open(screen, &self.form)?);
        Ok(Flow::Continue)
    }

    fn message(&mut self, _: &dyn HostScreen, message_box: Option<MessageBox>) -> Result<Flow> {
        let (Some(message_box), Some(view)) = (message_box, &self.view) else {
            return Ok(Flow::End);
        };
        let old_size = self.form.window_size()?;
        self.form.message_box = message_box;
        let size = self.form.window_size()?;
        if size != old_size {
            view.window.request_size(size);
        }
        view.window.request_redraw();
        Ok(Flow::Continue)
    }

    fn event(&mut self, event: DisplayEvent) -> Result<Flow> {
        let choice =
            self.view.as_mut().map_or(Ok(None), |view| view.handle(event, &mut self.form))?;
        self.choice = choice.unwrap_or(0);
        Ok(if choice.is_some() { Flow::End } else { Flow::Continue })
    }

    fn stop(&mut self, _: Option<&Result<()>>) {
        self.view = None;
    }
}
