//! Lacuna's own questions. They are drawn here, over the guest's picture, so the guest can neither draw
//! nor answer them, and no other program hears of them.

mod bar;
mod browser;
mod chooser;
mod closing;
mod delay;
mod field;
pub mod fonts;
mod help;
mod key_use;
mod message_box;
mod notes;
mod panel;
mod question;
mod review;
mod scroll;
mod shaping;
mod starting;

use anyhow::Result;
use lacuna_files::review::UnsavedChanges;
use lacuna_files::review::broker::BrokeredReview;
use lacuna_protocol::agent_service::Consent;
use lacuna_protocol::desktop::Size;

pub use self::bar::{Bar, PaintedBar};
pub use self::chooser::{ChooserDialog, ChooserStep};
pub use self::closing::CloseDialog;
use self::delay::InputDelay;
pub use self::help::HelpDialog;
pub use self::key_use::KeyUseDialog;
pub use self::message_box::PaintedMessageBox;
use self::notes::Notes;
use self::panel::Panel;
pub use self::question::QuestionDialog;
pub use self::review::ReviewDialog;
pub use self::starting::StartDialog;
use super::command::Command;
use super::keys::{ENTER, ESCAPE, TAB};
use crate::canvas::DialogImage;
use crate::core::review_transfer::ReviewTransfer;

/// What a click or a key chooses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    No,
    Yes,
    NoToAll,
    Force,
    DontSave,
    Diff,
    Copy,
    Replace,
    NextWarning,
    TickAll,
    /// The box in a row of a list.
    Tick(usize),
    Row(usize),
    /// One of the usual folders.
    Place(usize),
    NewFolder,
    WholeFolder,
    Run(Command),
    /// A message box's button, by its index.
    Button(usize),
}

/// What the user has decided.
pub enum Decision {
    Run(Command),
    EndSession,
    /// The guest's programs are to close, and then comes the last review.
    Close {
        by_force: bool,
    },
    Transfer(Box<BrokeredReview>, ReviewTransfer),
    StopTransfer,
    Conclude(Box<BrokeredReview>, UnsavedChanges),
    Consent(Consent),
    /// A button of the warden's question.
    Chosen(usize),
}

#[derive(Default)]
pub struct Dialogs {
    /// This question lies over any other.
    pub closing: Option<CloseDialog>,
    pub reviewing: Option<ReviewDialog>,
    pub using: Option<KeyUseDialog>,
    /// It lies under the other questions.
    pub question: Option<QuestionDialog>,
    /// A question takes its place.
    pub help: Option<HelpDialog>,
    /// It is no question, and any question hides it.
    pub starting: Option<StartDialog>,
    /// Notes are hidden while a question is open.
    pub notes: Notes,
    /// The dialog as it was last painted.
    panel: Option<Panel>,
}

impl Dialogs {
    /// Whether a dialog has the keys and the pointer.
    pub fn is_asking(&self) -> bool {
        self.has_question() || self.help.is_some()
    }

    pub fn has_question(&self) -> bool {
        self.closing.is_some()
            || self.reviewing.is_some()
            || self.using.is_some()
            || self.question.is_some()
    }

    pub fn shows_start(&self) -> bool {
        self.starting.is_some() && !self.is_asking()
    }

    /// Ignores input for a moment, since the user may only now be seeing the question.
    pub fn restart_delay(&mut self) {
        self.reviewing.iter_mut().for_each(|it| it.delay = InputDelay::begin());
        self.using.iter_mut().for_each(|it| it.delay = InputDelay::begin());
        self.question.iter_mut().for_each(|it| it.delay = InputDelay::begin());
    }

    pub fn overlay(&self) -> Option<&DialogImage> {
        self.panel.as_ref().map(|panel| &panel.overlay)
    }

    pub fn paint(&mut self, scale: f64, window: Size) -> Result<()> {
        self.panel = match (self.closing, &self.using, &self.reviewing) {
            (Some(closing), ..) => Some(closing.paint(scale, window)?),
            (None, Some(using), _) => Some(using.paint(scale, window)?),
            (None, None, Some(reviewing)) => Some(reviewing.paint(scale, window)?),
            (None, None, None) => match (&self.question, &self.help, &self.starting) {
                (Some(question), ..) => Some(question.paint(scale, window)?),
                (None, Some(help), _) => Some(help.paint(scale, window)?),
                (None, None, Some(starting)) => {
                    Some(starting.paint(&self.notes.lines, scale, window)?)
                }
                (None, None, None) => self.notes.paint(scale, window)?,
            },
        };
        Ok(())
    }

    pub fn key(&mut self, code: u16, text: &str) -> Option<Decision> {
        match code {
            ESCAPE => self.choose(Choice::No),
            _ if ENTER.contains(&code) => self.choose(Choice::Yes),
            _ if self.closing == Some(CloseDialog::Again) && text.eq_ignore_ascii_case("f") => {
                self.choose(Choice::Force)
            }
            _ if self.closing.is_some() || self.using.is_some() => None,
            TAB if self.reviewing.is_none() && self.question.is_some() => {
                self.choose(Choice::Button(1))
            }
            _ => self.reviewing.as_mut()?.key(code, text),
        }
    }

    /// `point` is in the overlay's pixels.
    pub fn click(&mut self, point: [f64; 2]) -> Option<Decision> {
        if !self.is_asking() {
            (self.notes, self.starting) = Default::default();
        }
        self.choose(self.panel.as_ref()?.choice_at(point)?)
    }

    fn choose(&mut self, choice: Choice) -> Option<Decision> {
        if self.help.take().is_some() {
            return if let Choice::Run(command) = choice {
                Some(Decision::Run(command))
            } else {
                None
            };
        }
        if let Some(closing) = self.closing.take() {
            self.restart_delay();
            return closing.choose(choice);
        }
        if let Some(using) = &mut self.using {
            return using.choose(choice).inspect(|_| self.using = None).map(Decision::Consent);
        }
        let (None, Some(question)) = (&self.reviewing, &mut self.question) else {
            return self.reviewing.as_mut()?.choose(choice);
        };
        question.choose(choice).inspect(|_| self.question = None).map(Decision::Chosen)
    }
}
