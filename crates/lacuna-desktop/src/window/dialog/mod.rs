//! Lacuna's own questions. They are drawn here, over the guest's picture, so the guest can neither draw
//! nor answer them, and no other program hears of them.

mod notes;
mod panel;
mod pause;
mod saving;
mod sheet;
mod using;

use std::path::PathBuf;

use anyhow::Result;
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::guest::Verdict;
use lacuna_protocol::liaison::Consent;

use self::notes::Notes;
use self::panel::{GREY, INK, Panel, RED};
use self::pause::Pause;
pub use self::saving::Saving;
pub use self::sheet::PaintedSheet;
pub use self::using::Using;
use super::keys::{ENTER, ESCAPE};
use crate::gpu::Overlay;

/// What a click or a key chooses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    No,
    Yes,
    NoToAll,
    /// A row of the list of folders.
    Folder(usize),
    /// One of a sheet's.
    Button(usize),
}

/// What the user has decided.
#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    EndSession,
    Refuse(Verdict),
    Save { path: PathBuf, may_replace: bool },
    StopSaving,
    Consent(Consent),
}

#[derive(Default)]
pub struct Dialogs {
    /// While it asks about closing, over any offer: what will be lost.
    pub closing: Option<&'static str>,
    pub saving: Option<Saving>,
    pub using: Option<Using>,
    /// They wait behind a question.
    pub notes: Notes,
    /// As last painted.
    panel: Option<Panel>,
}

impl Dialogs {
    pub fn is_asking(&self) -> bool {
        self.closing.is_some() || self.saving.is_some() || self.using.is_some()
    }

    /// The user may only now be seeing the question.
    pub fn await_pause(&mut self) {
        self.saving.iter_mut().for_each(|it| it.pause = Pause::begin());
        self.using.iter_mut().for_each(|it| it.pause = Pause::begin());
    }

    pub fn overlay(&self) -> Option<&Overlay> {
        self.panel.as_ref().map(|panel| &panel.overlay)
    }

    pub fn paint(&mut self, scale: f64, window: Size) -> Result<()> {
        self.panel = match (self.closing, &self.using, &self.saving) {
            (Some(warning), ..) => {
                const KEEP: Rect = Rect { x: 24, y: 128, width: 208, height: 40 };
                let mut panel = Panel::new(Size { width: 480, height: 190 }, scale, window)?;
                panel.write_centred("End this session?", 28.0, [240, 52], INK);
                panel.write_centred(warning, 20.0, [240, 92], INK);
                panel.button(KEEP, "Keep working (Esc)", GREY, Choice::No);
                panel.button(Rect { x: 248, ..KEEP }, "End session (Enter)", RED, Choice::Yes);
                Some(panel)
            }
            (None, Some(using), _) => Some(using.paint(scale, window)?),
            (None, None, Some(saving)) => Some(saving.paint(scale, window)?),
            (None, None, None) => self.notes.paint(scale, window)?,
        };
        Ok(())
    }

    pub fn key(&mut self, code: u16, text: &str) -> Option<Decision> {
        let choice = [(code == ESCAPE, Choice::No), (ENTER.contains(&code), Choice::Yes)];
        match (
            choice.into_iter().find(|it| it.0),
            self.saving.as_mut().filter(|_| self.closing.is_none()),
        ) {
            (Some((_, choice)), _) => return self.choose(choice),
            (None, Some(saving)) => saving.edit(code, text),
            (None, None) => {}
        }
        None
    }

    /// `point` is in the overlay's pixels.
    pub fn click(&mut self, point: [f64; 2]) -> Option<Decision> {
        if !self.is_asking() {
            self.notes = Notes::default();
        }
        self.choose(self.panel.as_ref()?.choice_at(point)?)
    }

    fn choose(&mut self, choice: Choice) -> Option<Decision> {
        if self.closing.take().is_some() {
            self.await_pause();
            return (choice == Choice::Yes).then_some(Decision::EndSession);
        }
        if let Some(using) = &mut self.using {
            return using.choose(choice).inspect(|_| self.using = None).map(Decision::Consent);
        }
        let decision = self.saving.as_mut()?.choose(choice);
        self.saving.take_if(|_| matches!(decision, Some(Decision::Refuse(_))));
        decision
    }
}
