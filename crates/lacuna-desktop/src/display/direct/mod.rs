//! The back end for `--display direct`. The warden holds the seat, and hands over a buffer that is on the screen and the
//! input devices. Whoever starts this back end supplies the reader of those devices.

mod chords;
mod screen;

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lacuna_base::Notifier;
use lacuna_base::wait::Sources;
use lacuna_protocol::desktop::Rect;
use lacuna_protocol::direct::{SeatClientLink, SeatRequest};

use self::chords::{Chords, KeyMeaning};
use self::screen::{DirectScreen, ScreenEvent};
use super::{
    Clipboard, ClipboardKind, ClipboardListener, DisplayBackend, DisplayEvent, DisplayHandler,
    Flow, OnDrop,
};

/// The warden counts the idle time, and hears of input at most this often.
const ACTIVITY_INTERVAL: Duration = Duration::from_secs(1);

/// Turns evdev files into events. It is readable when `dispatch` has work.
pub trait InputReader: AsFd {
    /// An error is for the user, and concerns only this device.
    fn add(&mut self, device: OwnedFd) -> Result<()>;
    fn clear(&mut self);
    fn set_screen(&mut self, area: Rect);
    fn dispatch(&mut self, emit: &mut dyn FnMut(DisplayEvent)) -> Result<()>;
}

pub struct DirectBackend<Message> {
    screen: Rc<DirectScreen>,
    input: Box<dyn InputReader>,
    chords: Chords,
    last_activity: Option<Instant>,
    messages: (mpsc::Sender<Message>, mpsc::Receiver<Message>),
    has_messages: Arc<Notifier>,
}

#[derive(PartialEq)]
enum Source {
    Seat,
    Input,
    Messages,
}

/// Leaves the enclosing function unless the loop goes on.
macro_rules! go_on {
    ($flow:expr) => {
        if $flow? == Flow::End {
            return Ok(Flow::End);
        }
    };
}

impl<Message> DirectBackend<Message> {
    pub fn new(seat: SeatClientLink, can_lock: bool, input: Box<dyn InputReader>) -> Result<Self> {
        Ok(Self {
            screen: Rc::new(DirectScreen::new(seat)),
            input,
            chords: Chords::new(can_lock),
            last_activity: None,
            messages: mpsc::channel(),
            has_messages: Arc::new(Notifier::new()?),
        })
    }

    /// One round: what is due, and then one wait.
    fn turn(&mut self, handler: &mut dyn DisplayHandler<Message>) -> Result<Flow> {
        while let Some(event) = self.screen.next_event() {
            go_on!(self.follow_screen(event, handler));
        }
        let deadline = handler.idle();
        let ready = Sources::new()
            .readable(Source::Seat, self.screen.seat())
            .readable_fd(Source::Input, self.input.as_fd())
            .readable(Source::Messages, &*self.has_messages)
            .wait(deadline)?;
        if ready.has(Source::Seat) {
            self.screen.receive()?;
        }
        if ready.has(Source::Input) {
            go_on!(self.read_input(handler));
        }
        if ready.has(Source::Messages) {
            self.has_messages.clear();
            for message in Vec::from_iter(self.messages.1.try_iter()) {
                go_on!(handler.message(&self.screen, message));
            }
        }
        Ok(Flow::Continue)
    }

    fn follow_screen(
        &mut self,
        event: ScreenEvent,
        handler: &mut dyn DisplayHandler<Message>,
    ) -> Result<Flow> {
        match event {
            ScreenEvent::Shown(area) => {
                self.input.set_screen(area);
                go_on!(handler.event(DisplayEvent::Resized));
                handler.event(DisplayEvent::Focus(true))
            }
            ScreenEvent::Hidden => {
                self.input.clear();
                self.chords.release_all();
                self.screen.send(&SeatRequest::Hidden)?;
                handler.event(DisplayEvent::Focus(false))
            }
            ScreenEvent::Input(device) => {
                if let Err(error) = self.input.add(device) {
                    self.screen.send(&SeatRequest::Notice(format!("{error:#}")))?;
                }
                Ok(Flow::Continue)
            }
            ScreenEvent::Redraw => handler.event(DisplayEvent::Redraw),
        }
    }

    fn read_input(&mut self, handler: &mut dyn DisplayHandler<Message>) -> Result<Flow> {
        let Self { screen, chords, last_activity, .. } = self;
        let mut pass_on = |event: DisplayEvent| {
            // A key that something rests on must not keep the session from locking.
            let is_repeat = matches!(&event, DisplayEvent::Key(key) if chords.is_repeat(key));
            if !is_repeat && last_activity.is_none_or(|it| it.elapsed() > ACTIVITY_INTERVAL) {
                *last_activity = Some(Instant::now());
                screen.send(&SeatRequest::NotIdle)?;
            }
            match &event {
                DisplayEvent::PointerMoved(position) => screen.move_pointer(*position),
                DisplayEvent::Key(key) => match chords.follow(key) {
                    KeyMeaning::Ordinary => {}
                    KeyMeaning::Nothing => return Ok(Flow::Continue),
                    KeyMeaning::SwitchTo(terminal) => {
                        return screen
                            .send(&SeatRequest::SwitchTo(terminal))
                            .map(|()| Flow::Continue);
                    }
                    KeyMeaning::System(key) => {
                        return screen.send(&SeatRequest::Key(key)).map(|()| Flow::Continue);
                    }
                },
                _ => {}
            }
            handler.event(event)
        };
        let mut flow = Ok(Flow::Continue);
        self.input.dispatch(&mut |event| {
            if matches!(flow, Ok(Flow::Continue)) {
                flow = pass_on(event);
            }
        })?;
        flow
    }
}

impl<Message: Send + 'static> DisplayBackend<Message> for DirectBackend<Message> {
    fn sender(&self) -> Arc<dyn Fn(Message) + Send + Sync> {
        let (sender, has_messages) = (self.messages.0.clone(), self.has_messages.clone());
        Arc::new(move |message| {
            let _ended = sender.send(message);
            has_messages.notify();
        })
    }

    fn clipboard(&self, _: OnDrop) -> (Box<dyn Clipboard>, Option<ClipboardListener>) {
        (Box::new(NoClipboard), None)
    }

    fn run(mut self: Box<Self>, handler: &mut dyn DisplayHandler<Message>) -> Result<()> {
        let mut flow = handler.start(&self.screen);
        while matches!(flow, Ok(Flow::Continue)) {
            flow = self.turn(handler);
        }
        let outcome = flow.map(drop);
        handler.stop(Some(&outcome));
        outcome
    }
}

struct NoClipboard;

const NO_CLIPBOARD: &str = "the direct display has no clipboard";

impl Clipboard for NoClipboard {
    fn read(&mut self, _: ClipboardKind) -> Result<Vec<u8>> {
        bail!(NO_CLIPBOARD)
    }

    fn write(&mut self, _: String) -> Result<()> {
        bail!(NO_CLIPBOARD)
    }
}
