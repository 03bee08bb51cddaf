//! The life of a session's window: it opens at once or when the guest wants it, and ends with the session.

use std::time::Instant;

use anyhow::Result;
use lacuna_protocol::{ProcessEvent, WindowPurpose};

use super::event::SessionEvent;
use super::view::{Peers, SessionView, WindowSettings};
use crate::display::{DisplayEvent, DisplayHandler, Flow, HostScreen};

pub struct SessionWindow<'a> {
    settings: WindowSettings,
    peers: Peers<'a>,
    /// What came before the window opened.
    early: Vec<SessionEvent>,
    /// While the host sleeps: the events that would give the renderer a picture or a key.
    held: Option<Vec<SessionEvent>>,
    view: Option<SessionView<'a>>,
}

impl<'a> SessionWindow<'a> {
    pub fn new(settings: WindowSettings, peers: Peers<'a>) -> Self {
        Self { settings, peers, early: Vec::new(), held: None, view: None }
    }

    fn open(&mut self, screen: &dyn HostScreen) -> Result<()> {
        let view = self.view.insert(SessionView::open(screen, self.settings.clone(), self.peers)?);
        self.early.drain(..).try_for_each(|event| view.receive(event).map(drop))
    }
}

impl DisplayHandler<SessionEvent> for SessionWindow<'_> {
    fn start(&mut self, screen: &dyn HostScreen) -> Result<Flow> {
        if self.settings.purpose != WindowPurpose::Program {
            self.open(screen)?;
        }
        self.peers.warden.link.send(&ProcessEvent::Ready)?;
        Ok(Flow::Continue)
    }

    fn message(&mut self, screen: &dyn HostScreen, event: SessionEvent) -> Result<Flow> {
        use SessionEvent::{Frame, Open, PixelKey, Sleep, Wake};
        match (&mut self.held, &event) {
            (Some(held), Frame { .. } | Open | PixelKey(_)) => {
                held.push(event);
                return Ok(Flow::Continue);
            }
            (held @ None, Sleep(_)) => *held = Some(Vec::new()),
            (held @ Some(_), Wake) => {
                let mut events = [event].into_iter().chain(held.take().into_iter().flatten());
                events.try_for_each(|event| self.message(screen, event).map(drop))?;
                return Ok(Flow::Continue);
            }
            _ => {}
        }
        match (&mut self.view, event) {
            (Some(view), event) => return view.receive(event),
            (None, SessionEvent::End) => return Ok(Flow::End),
            (None, Sleep(_) | Wake) => {}
            (None, Open) => self.open(screen)?,
            (None, event) => self.early.push(event),
        }
        Ok(Flow::Continue)
    }

    fn event(&mut self, event: DisplayEvent) -> Result<Flow> {
        self.view.as_mut().map_or(Ok(Flow::Continue), |view| view.handle(event))
    }

    fn idle(&mut self) -> Option<Instant> {
        self.view.as_mut()?.do_what_is_due()
    }

    fn stop(&mut self, outcome: Option<&Result<()>>) {
        // The warden hears first, so that the monitor's wipe need not wait for the scrubbing of the window.
        if let Some(outcome) = outcome {
            self.peers.warden.end(outcome.as_ref().err());
        }
        self.view = None;
    }
}
