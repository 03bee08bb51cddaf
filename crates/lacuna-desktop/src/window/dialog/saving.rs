//! Asks where a file that the guest offers should go. The desktop's own picker would remember it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lacuna_files::export::{self, Outcome};
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::guest::Verdict;
use lacuna_protocol::liaison::Offer;
use lacuna_protocol::text::{harmless, is_obeyed};

use super::panel::{BLUE, GREY, INK, Panel, RED, TEXT, WHITE};
use super::pause::Pause;
use super::{Choice, Decision};
use crate::window::keys::BACKSPACE;

const LONGEST_TEXT: usize = 4096;

const ROWS: usize = 6;
const ROW: Rect = Rect { x: 24, y: 144, width: 552, height: 26 };
const FIELD: Rect = Rect { x: 92, y: 314, width: 484, height: 32 };
const BUTTON: Rect = Rect { x: 24, y: 392, width: 176, height: 40 };

#[derive(PartialEq, Eq)]
enum Stage {
    Choosing,
    /// The path has a file, which a second yes replaces.
    Replacing,
    Writing,
    Failed(String),
}

pub struct Saving {
    pub offer: Offer,
    pub folder: PathBuf,
    subfolders: Vec<OsString>,
    first_row: usize,
    suggestion: OsString,
    name: String,
    /// Typing replaces it.
    is_selected: bool,
    stage: Stage,
    pub(super) pause: Pause,
}

impl Saving {
    /// It suggests `path`.
    pub fn new(offer: Offer, path: &Path) -> Self {
        let suggestion = path.file_name().unwrap_or_default().to_owned();
        let name = harmless(&suggestion.to_string_lossy());
        let mut saving = Self {
            offer,
            folder: path.parent().unwrap_or(path).into(),
            suggestion,
            subfolders: Vec::new(),
            first_row: 0,
            name,
            is_selected: true,
            stage: Stage::Choosing,
            pause: Pause::begin(),
        };
        saving.list();
        saving
    }

    fn list(&mut self) {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let shown = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
        let folders = shown.filter(|it| {
            it.file_type()
                .is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && it.path().is_dir())
        });
        let mut names: Vec<_> = folders.map(|it| it.file_name()).collect();
        names.sort_by_key(|name| name.to_ascii_lowercase());
        (self.subfolders, self.first_row) =
            (self.folder.parent().map(|_| "..".into()).into_iter().chain(names).collect(), 0);
    }

    fn is_listening(&mut self) -> bool {
        self.pause.is_over() && self.stage != Stage::Writing
    }

    pub fn scroll(&mut self, up: i16) {
        self.first_row = self
            .first_row
            .saturating_add_signed((-up).into())
            .min(self.subfolders.len().saturating_sub(ROWS));
    }

    pub(super) fn edit(&mut self, code: u16, text: &str) {
        let is_text =
            !text.is_empty() && !text.contains(is_obeyed) && self.name.len() < LONGEST_TEXT;
        if self.is_listening() && (is_text || code == BACKSPACE) {
            if std::mem::take(&mut self.is_selected) {
                self.name.clear();
            }
            if is_text {
                self.name += text
            } else {
                _ = self.name.pop()
            }
            self.stage = Stage::Choosing;
        }
    }

    pub(super) fn choose(&mut self, choice: Choice) -> Option<Decision> {
        if self.stage == Stage::Writing && matches!(choice, Choice::No | Choice::NoToAll) {
            return Some(Decision::StopSaving);
        }
        match Some(choice).filter(|_| self.is_listening())? {
            Choice::Button(_) => return None,
            Choice::No => return Some(Decision::Refuse(Verdict::Declined)),
            Choice::NoToAll => return Some(Decision::Refuse(Verdict::DeclinedAll)),
            Choice::Yes => {
                let may_replace =
                    std::mem::replace(&mut self.stage, Stage::Writing) == Stage::Replacing;
                // Only what the user has typed can lead into another folder.
                let path = match self.is_selected {
                    true => self.folder.join(&self.suggestion),
                    false => export::destination(&self.name, &self.folder, &self.offer),
                };
                return Some(Decision::Save { path, may_replace });
            }
            Choice::Folder(index) => match self.subfolders.get(index)? {
                name if name == ".." => _ = self.folder.pop(),
                name => self.folder.push(name),
            },
        }
        self.stage = Stage::Choosing;
        self.list();
        None
    }

    /// Returns whether the dialog is done.
    pub fn follow(&mut self, outcome: Result<Outcome>) -> bool {
        self.stage = match outcome {
            Ok(Outcome::Saved) => return true,
            Ok(Outcome::Exists) => Stage::Replacing,
            Err(error) => Stage::Failed(format!("Not saved: {error:#}")),
        };
        self.pause = Pause::begin();
        false
    }

    pub(super) fn paint(&self, scale: f64, window: Size) -> Result<Panel> {
        let mut panel = Panel::new(Size { width: 600, height: 452 }, scale, window)?;
        let line = |panel: &mut Panel, text: &str, area: Rect, colour| {
            panel.write(
                &panel.fitted(text, area.width - 8),
                TEXT,
                [area.x + 4, area.y + area.height / 2 + 6],
                colour,
            );
        };
        panel.write_centred("Save this file on the host?", 28.0, [300, 42], INK);
        panel.write_centred(
            &panel.fitted(&export::shown_name(&self.offer), ROW.width),
            TEXT,
            [300, 74],
            INK,
        );
        panel.write_centred(&export::shown_size(&self.offer), TEXT, [300, 98], INK);
        let folder = Rect { y: ROW.y - ROW.height - 2, ..ROW };
        panel.fill(folder, GREY);
        line(&mut panel, &harmless(&self.folder.to_string_lossy()), folder, INK);
        for (index, y) in (self.first_row..).zip((ROW.y..).step_by(ROW.height as usize)).take(ROWS)
        {
            panel.fill(Rect { y, ..ROW }, WHITE);
            if let Some(name) = self.subfolders.get(index) {
                line(
                    &mut panel,
                    &format!("{}/", harmless(&name.to_string_lossy())),
                    Rect { y, ..ROW },
                    INK,
                );
                panel.offer(Rect { y, ..ROW }, Choice::Folder(index));
            }
        }
        if self.subfolders.len() > ROWS {
            let place = |row| {
                ROW.y
                    + u32::try_from(row * ROWS * ROW.height as usize / self.subfolders.len())
                        .unwrap_or(0)
            };
            let (top, bottom) = (place(self.first_row), place(self.first_row + ROWS));
            panel.fill(
                Rect { x: ROW.right() - 6, y: top, width: 6, height: (bottom - top).max(4) },
                BLUE,
            );
        }
        line(&mut panel, "Name", Rect { x: ROW.x, ..FIELD }, INK);
        panel.fill(FIELD, WHITE);
        let end = panel.width_of(&panel.fitted(&self.name, FIELD.width - 8), TEXT);
        let (start, width, colour) =
            if self.is_selected { (0, end + 2, GREY) } else { (end, 2, INK) };
        panel.fill(
            Rect { x: FIELD.x + 4 + start, y: FIELD.y + 4, width, height: FIELD.height - 8 },
            colour,
        );
        line(&mut panel, &self.name, FIELD, INK);
        let (note, label, colour) = match &self.stage {
            Stage::Choosing => ("", "Save (Enter)", BLUE),
            Stage::Replacing => ("A file of that name exists.", "Replace it (Enter)", RED),
            Stage::Writing => ("", "Saving…", GREY),
            Stage::Failed(cause) => (&**cause, "Try again (Enter)", BLUE),
        };
        line(&mut panel, &harmless(note), Rect { y: FIELD.bottom() + 10, ..ROW }, RED);
        panel.button(BUTTON, "No to all", GREY, Choice::NoToAll);
        panel.button(Rect { x: 212, ..BUTTON }, "Don't save (Esc)", GREY, Choice::No);
        panel.button(Rect { x: 400, ..BUTTON }, label, colour, Choice::Yes);
        Ok(panel)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    fn asking() -> Saving {
        Saving::new(Offer { name: b"../a\n.pdf".into(), size: 1 }, "/usr/share/a_.pdf".as_ref())
    }

    fn after_a_pause(saving: &mut Saving, choice: Choice) -> Option<Decision> {
        saving.pause.end = Instant::now();
        saving.choose(choice)
    }

    #[test]
    fn keys_that_were_meant_for_the_guest_neither_answer_nor_edit() {
        let mut saving = asking();
        saving.pause.end += Duration::from_hours(1);
        saving.edit(30, "a");
        assert_eq!((saving.name.as_str(), saving.pause.end > Instant::now()), ("a_.pdf", true));
        saving.pause.end += Duration::from_hours(1);
        assert_eq!(saving.choose(Choice::Yes), None);
    }

    #[test]
    fn the_guests_name_enters_no_folder_and_a_no_stops_the_writing() {
        let mut saving = Saving::new(Offer { name: b"bin".into(), size: 1 }, "/usr/bin".as_ref());
        assert_eq!(
            [Choice::Yes, Choice::Yes, Choice::No].map(|it| after_a_pause(&mut saving, it)),
            [
                Some(Decision::Save { path: "/usr/bin".into(), may_replace: false }),
                None,
                Some(Decision::StopSaving)
            ]
        );
    }

    #[test]
    fn only_a_second_yes_to_the_same_path_replaces_a_file() {
        let (mut saving, save) = (asking(), |path: &str, may_replace| {
            Some(Decision::Save { path: path.into(), may_replace })
        });
        assert_eq!(after_a_pause(&mut saving, Choice::Yes), save("/usr/share/a_.pdf", false));
        saving.follow(Ok(Outcome::Exists));
        assert_eq!(after_a_pause(&mut saving, Choice::Yes), save("/usr/share/a_.pdf", true));
        saving.follow(Ok(Outcome::Exists));
        after_a_pause(&mut saving, Choice::Folder(0));
        saving.edit(48, "b");
        assert_eq!(after_a_pause(&mut saving, Choice::Yes), save("/usr/b", false));
    }
}
