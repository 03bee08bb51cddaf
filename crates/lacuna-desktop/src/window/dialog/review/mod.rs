//! The review of changes in the window. Esc goes back a page, and never drops a change.

mod list;
mod place;
mod text;

use anyhow::Result;
use lacuna_base::text::harmless;
use lacuna_files::review::{Copied, Review, SaveReport, UnsavedChanges};
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::guest::{ReviewReason, counted};

use self::list::List;
use self::place::Place;
use self::text::Text;
use super::panel::{BLUE, GREY, INK, LINE, Panel, RED, TEXT};
use super::pause::Pause;
use super::{Choice, Decision};
use crate::saving::{Outcome, Transfer};

const SIZE: Size = Size { width: 800, height: 540 };
const BODY: Rect = Rect { x: 24, y: 84, width: 752, height: 12 * LINE };
/// The first of the four in the last row.
const BUTTON: Rect = Rect { x: 24, y: 484, width: 179, height: 40 };

fn button(column: u32) -> Rect {
    Rect { x: BUTTON.x + column * (BUTTON.width + 12), ..BUTTON }
}

enum Page {
    List,
    Diff(Text),
    Place(Place),
    /// Asks before the last review ends with nothing more saved.
    Forgetting,
}

pub struct Reviewing {
    /// `None` while another thread is saving from it.
    review: Option<Box<Review>>,
    progress: (usize, usize),
    list: List,
    page: Page,
    /// What went wrong with the last try.
    trouble: String,
    pub(super) pause: Pause,
}

impl Reviewing {
    pub fn new(review: Box<Review>) -> Self {
        let (list, trouble) = (List::new(&review), String::new());
        Self {
            review: Some(review),
            progress: (0, 0),
            list,
            page: Page::List,
            trouble,
            pause: Pause::begin(),
        }
    }

    fn turn_to(&mut self, page: Page) {
        (self.page, self.trouble) = (page, String::new());
    }

    /// For a window that is closed during the last review. Returns whether this is that review.
    pub fn ask_to_forget(&mut self) -> bool {
        let is_last = self.review.as_ref().is_some_and(|it| it.occasion == ReviewReason::End);
        if is_last {
            self.turn_to(Page::Forgetting);
            self.pause = Pause::begin();
        }
        is_last
    }

    pub fn scroll(&mut self, up: i16) {
        let scroll = match &mut self.page {
            Page::List | Page::Forgetting => &mut self.list.scroll,
            Page::Diff(text) => &mut text.scroll,
            Page::Place(place) => &mut place.scroll,
        };
        scroll.by(-isize::from(up));
    }

    /// For any key but Enter and Esc.
    pub(super) fn key(&mut self, code: u16, text: &str) -> Option<Decision> {
        self.review.as_ref().filter(|_| self.pause.is_over())?;
        match &mut self.page {
            Page::List => return self.list.key(code, text).and_then(|choice| self.choose(choice)),
            Page::Diff(text) => text.scroll.by(text.scroll.step(code)?),
            Page::Place(place) => place.key(code, text),
            Page::Forgetting if text.eq_ignore_ascii_case("n") => {
                return self.choose(Choice::DontSave);
            }
            Page::Forgetting => {}
        }
        None
    }

    fn transfer(&mut self, transfer: Transfer) -> Option<Decision> {
        self.progress = (0, 0);
        Some(Decision::Transfer(self.review.take()?, transfer))
    }

    fn conclude(&mut self, rest: UnsavedChanges) -> Option<Decision> {
        Some(Decision::Conclude(self.review.take()?, rest))
    }

    pub(super) fn choose(&mut self, choice: Choice) -> Option<Decision> {
        let Some(review) = &mut self.review else {
            return (choice == Choice::No).then_some(Decision::StopTransfer);
        };
        self.pause.is_over().then_some(())?;
        let chosen = self.list.chosen(review);
        match (&mut self.page, choice) {
            (Page::List, Choice::No | Choice::DontSave) if review.occasion == ReviewReason::End => {
                _ = self.ask_to_forget()
            }
            (Page::List, Choice::No) => return self.conclude(UnsavedChanges::PutOff),
            (Page::List | Page::Forgetting, Choice::DontSave) => {
                return self.conclude(UnsavedChanges::Declined);
            }
            (Page::List, Choice::NoToAll) => return self.conclude(UnsavedChanges::DeclinedAll),
            (Page::List, Choice::Yes) if !chosen.is_empty() => {
                return self.transfer(Transfer::Save(chosen));
            }
            (Page::List, Choice::Diff) => {
                return self.transfer(Transfer::Diff(self.list.current()?));
            }
            (Page::List, Choice::Copy) if !chosen.is_empty() => {
                let place =
                    Place::new(&review.suggest_copy(&chosen), review.is_single_file(&chosen));
                self.turn_to(Page::Place(place));
            }
            (Page::List, Choice::Replace) if review.has_originals() => {
                review.replaces = !review.replaces;
                self.list.renew(review);
            }
            (Page::List, _) => self.list.choose(choice, review),
            (Page::Place(place), Choice::No) if place.is_replacing => place.is_replacing = false,
            (Page::Place(place), Choice::Yes) => {
                let (path, may_replace) = (place.path(), std::mem::take(&mut place.is_replacing));
                return self.transfer(Transfer::Copy { chosen, path, may_replace });
            }
            (Page::Place(place), Choice::Row(row)) => place.enter(row),
            (_, Choice::No | Choice::Yes) => self.turn_to(Page::List),
            _ => {}
        }
        None
    }

    pub fn show_progress(&mut self, progress: (usize, usize)) {
        self.progress = progress;
    }

    /// Takes the review back from the thread that has worked on it.
    pub fn follow(&mut self, review: Box<Review>, outcome: Outcome) -> Option<Decision> {
        let review = self.review.insert(review);
        (self.trouble, self.pause) = (String::new(), Pause::begin());
        match (outcome, &mut self.page) {
            // What the user has unticked is declined.
            (Outcome::Saved(SaveReport { failed: 0, .. }), _) => {
                return self.conclude(UnsavedChanges::Declined);
            }
            (Outcome::Saved(report) | Outcome::Copied(Copied::Tried(_, report)), _) => {
                if review.unsaved().is_empty() {
                    return self.conclude(UnsavedChanges::Declined);
                }
                self.list.renew(review);
                self.turn_to(Page::List);
                self.trouble = report.surprises().into_iter().next().unwrap_or_default();
            }
            (Outcome::Copied(Copied::Exists), Page::Place(place)) => place.is_replacing = true,
            (Outcome::Copied(Copied::Exists), _) => {}
            (Outcome::Diff(index, lines), _) => {
                self.page = Page::Diff(Text::new(review.items[index].path(), &lines));
                self.pause.end_now();
            }
            (Outcome::Failed(error), _) => self.trouble = format!("That has failed: {error}"),
        }
        None
    }

    pub(super) fn paint(&self, scale: f64, window: Size) -> Result<Panel> {
        let mut panel = Panel::new(SIZE, scale, window)?;
        let heading = match (&self.review, &self.page) {
            (None, _) => {
                let (done, all) = self.progress;
                panel.write_centred(
                    &format!("{done} of {all} are done."),
                    TEXT,
                    [SIZE.width / 2, 240],
                    INK,
                );
                panel.button(button(3), "Stop (Esc)", GREY, Choice::No);
                "Reading from the session…".into()
            }
            (Some(review), Page::List) => self.list.paint(&mut panel, review),
            (_, Page::Diff(text)) => text.paint(&mut panel),
            (_, Page::Place(place)) => place.paint(&mut panel),
            (Some(review), Page::Forgetting) => {
                panel.write_centred(
                    "What you do not save now is lost for good.",
                    TEXT,
                    [SIZE.width / 2, 240],
                    INK,
                );
                panel.button(button(2), "Go back (Esc)", BLUE, Choice::No);
                panel.button(button(3), "Don't save (N)", RED, Choice::DontSave);
                format!("End without saving {}?", counted(review.unsaved().len(), "change"))
            }
        };
        panel.write_centred(&heading, 28.0, [SIZE.width / 2, 42], INK);
        panel.write(
            &panel.start_of(&harmless(&self.trouble), BODY.width),
            TEXT,
            [BODY.x, BUTTON.y - 14],
            RED,
        );
        Ok(panel)
    }
}

#[cfg(test)]
mod tests;
