//! The review of changes in the window. Esc goes back a page, and never drops a change.

mod copy;
mod diff;
mod list;

use anyhow::Result;
use lacuna_base::text::harmless;
use lacuna_files::review::broker::BrokeredReview;
use lacuna_files::review::{Copied, SaveReport, UnsavedChanges};
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::guest::{ReviewReason, counted};

use self::copy::CopyPage;
use self::diff::DiffPage;
use self::list::ListPage;
use super::delay::InputDelay;
use super::panel::{BLUE, GREY, INK, LINE, Panel, RED};
use super::{Choice, Decision};
use crate::core::review_transfer::{ReviewTransfer, TransferOutcome};

const SIZE: Size = Size { width: 800, height: 540 };
const BODY: Rect = Rect { x: 24, y: 84, width: 752, height: 12 * LINE };
/// The first of the four buttons in the last row.
const BUTTON: Rect = Rect { x: 24, y: 484, width: 179, height: 40 };

fn button(column: u32) -> Rect {
    Rect { x: BUTTON.x + column * (BUTTON.width + 12), ..BUTTON }
}

enum Page {
    List,
    Diff(DiffPage),
    Copy(CopyPage),
    /// Asks before the last review ends with nothing more saved.
    Discarding,
}

pub struct ReviewDialog {
    /// `None` while another thread is saving from it.
    review: Option<Box<BrokeredReview>>,
    /// How many changes that thread has saved, and of how many.
    pub progress: (usize, usize),
    list: ListPage,
    page: Page,
    /// What went wrong with the last try.
    failure: String,
    pub(super) delay: InputDelay,
}

impl ReviewDialog {
    pub fn new(review: Box<BrokeredReview>) -> Self {
        let list = ListPage::new(&review);
        let (progress, failure) = Default::default();
        let delay = InputDelay::begin();
        Self { review: Some(review), progress, list, page: Page::List, failure, delay }
    }

    fn turn_to(&mut self, page: Page) {
        (self.page, self.failure) = (page, String::new());
    }

    /// For a window that is closed during the last review. Returns whether this is that review.
    pub fn ask_to_discard(&mut self) -> bool {
        let is_last = self.review.as_ref().is_some_and(|it| it.reason == ReviewReason::End);
        if is_last {
            self.turn_to(Page::Discarding);
            self.delay = InputDelay::begin();
        }
        is_last
    }

    pub fn scroll(&mut self, up: i16) {
        let scroll = match &mut self.page {
            Page::List | Page::Discarding => &mut self.list.scroll,
            Page::Diff(text) => &mut text.scroll,
            Page::Copy(place) => &mut place.browser.scroll,
        };
        scroll.by(-isize::from(up));
    }

    /// For any key but Enter and Esc.
    pub(super) fn key(&mut self, code: u16, text: &str) -> Option<Decision> {
        self.review.as_ref().filter(|_| self.delay.is_over())?;
        match &mut self.page {
            Page::List => return self.list.key(code, text).and_then(|choice| self.choose(choice)),
            Page::Diff(text) => text.scroll.by(text.scroll.step(code)?),
            Page::Copy(place) => place.key(code, text),
            Page::Discarding if text.eq_ignore_ascii_case("n") => {
                return self.choose(Choice::DontSave);
            }
            Page::Discarding => {}
        }
        None
    }

    fn transfer(&mut self, transfer: ReviewTransfer) -> Option<Decision> {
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
        self.delay.is_over().then_some(())?;
        if let Page::Copy(place) = &mut self.page
            && place.choose(choice, review)
        {
            self.failure.clear();
            return None;
        }
        let chosen = self.list.chosen(review);
        match (&mut self.page, choice) {
            (Page::List, Choice::No | Choice::DontSave) if review.reason == ReviewReason::End => {
                _ = self.ask_to_discard()
            }
            (Page::List, Choice::No) => return self.conclude(UnsavedChanges::PutOff),
            (Page::List | Page::Discarding, Choice::DontSave) => {
                return self.conclude(UnsavedChanges::Declined);
            }
            (Page::List, Choice::NoToAll) => return self.conclude(UnsavedChanges::DeclinedAll),
            (Page::List, Choice::Yes) if !chosen.is_empty() => {
                return self.transfer(ReviewTransfer::Save(chosen));
            }
            (Page::List, Choice::Diff) => {
                return self.transfer(ReviewTransfer::Diff(self.list.current()?));
            }
            (Page::List, Choice::Copy) if !chosen.is_empty() => {
                let (path, is_for_file) = review.suggest_copy(chosen).ok()?;
                let place = CopyPage::new(&path, is_for_file, review);
                self.turn_to(Page::Copy(place));
            }
            (Page::List, Choice::Replace) if review.has_originals() => {
                review.replaces = !review.replaces;
                self.list.renew(review);
            }
            (Page::List, _) => self.list.choose(choice, review),
            (Page::Copy(place), Choice::Yes) => {
                let (path, may_replace) = (place.path(), std::mem::take(&mut place.is_replacing));
                return self.transfer(ReviewTransfer::Copy { chosen, path, may_replace });
            }
            (_, Choice::No | Choice::Yes) => self.turn_to(Page::List),
            _ => {}
        }
        None
    }

    /// Takes the review back from the thread that has worked on it.
    pub fn follow(
        &mut self,
        review: Box<BrokeredReview>,
        outcome: TransferOutcome,
    ) -> Option<Decision> {
        let review = self.review.insert(review);
        (self.failure, self.delay) = (String::new(), InputDelay::begin());
        match (outcome, &mut self.page) {
            // What the user has unticked is declined.
            (TransferOutcome::Saved(SaveReport { failed: 0, .. }), _) => {
                return self.conclude(UnsavedChanges::Declined);
            }
            (
                TransferOutcome::Saved(report) | TransferOutcome::Copied(Copied::Tried(_, report)),
                _,
            ) => {
                if review.unsaved().is_empty() {
                    return self.conclude(UnsavedChanges::Declined);
                }
                self.list.renew(review);
                self.turn_to(Page::List);
                self.failure = report.surprises().into_iter().next().unwrap_or_default();
            }
            (TransferOutcome::Copied(Copied::Exists), Page::Copy(place)) => {
                place.is_replacing = true
            }
            (TransferOutcome::Copied(Copied::Exists), _) => {}
            (TransferOutcome::Diff(index, lines), _) => {
                self.page = Page::Diff(DiffPage::new(review.items()[index].path.clone(), &lines));
                self.delay.end_now();
            }
            (TransferOutcome::Failed(error), _) => {
                self.failure = format!("That has failed: {error}")
            }
        }
        None
    }

    pub(super) fn paint(&self, scale: f64, window: Size) -> Result<Panel> {
        let mut panel = Panel::new(SIZE, scale, window)?;
        let heading = match (&self.review, &self.page) {
            (None, _) => {
                let (done, all) = self.progress;
                panel.write_centred(&format!("{done} of {all} are done."), 240, INK);
                panel.button(button(3), "Stop (Esc)", GREY, Choice::No);
                "Reading from the session…".into()
            }
            (Some(review), Page::List) => self.list.paint(&mut panel, review),
            (_, Page::Diff(text)) => text.paint(&mut panel),
            (_, Page::Copy(place)) => place.paint(&mut panel),
            (Some(review), Page::Discarding) => {
                panel.write_centred("What you do not save now is lost for good.", 240, INK);
                panel.button(button(2), "Go back (Esc)", BLUE, Choice::No);
                panel.button(button(3), "Don't save (N)", RED, Choice::DontSave);
                format!("End without saving {}?", counted(review.unsaved().len(), "change"))
            }
        };
        panel.heading(&heading, 42);
        let failure = match &self.page {
            Page::Copy(place) if self.failure.is_empty() => place.warning().unwrap_or_default(),
            _ => &self.failure,
        };
        let failure = panel.start_of(&harmless(failure), BODY.width);
        panel.write(&failure, [BODY.x, BUTTON.y - 14], RED);
        Ok(panel)
    }
}

#[cfg(test)]
mod tests;
