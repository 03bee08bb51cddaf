//! One folder of the host's, beside the usual places. Its owner fetches the listing of the next.

use std::path::{Path, PathBuf};

use lacuna_base::text::harmless;
use lacuna_files::review::shown_path;
use lacuna_protocol::desktop::Rect;
use lacuna_protocol::folders::{FolderEntry, FolderListing};

use super::Choice;
use super::panel::{GREY, INK, LINE, PALE_BLUE, Panel};
use super::scroll::Scroll;

const PLACES_WIDTH: u32 = 160;
const UP: &str = "..";

pub struct FolderBrowser {
    area: Rect,
    /// Its first entry leads up, except in the root folder.
    listing: FolderListing,
    /// No row has it at first.
    cursor: Option<usize>,
    pub scroll: Scroll,
}

/// The path's row lies above the entries.
fn right_part(area: Rect) -> Rect {
    Rect { x: area.x + PLACES_WIDTH + 8, width: area.width - PLACES_WIDTH - 8, ..area }
}

impl FolderBrowser {
    pub fn new(area: Rect, mut listing: FolderListing) -> Self {
        if Path::new(&listing.folder).parent().is_some() {
            listing.entries.insert(0, FolderEntry { name: UP.into(), is_folder: true });
        }
        let rows = Rect { y: area.y + LINE, height: area.height - LINE, ..right_part(area) };
        Self { area, scroll: Scroll::new(rows, listing.entries.len()), listing, cursor: None }
    }

    pub fn folder(&self) -> &Path {
        self.listing.folder.as_ref()
    }

    pub fn problem(&self) -> Option<&str> {
        self.listing.problem.as_deref()
    }

    pub fn cursor(&self) -> Option<usize> {
        self.cursor
    }

    pub fn move_to(&mut self, row: usize) {
        self.cursor = self.listing.entries.len().checked_sub(1).map(|last| row.min(last));
        self.cursor.into_iter().for_each(|row| self.scroll.reveal(row));
    }

    /// An arrow moves the cursor, and a letter takes it to the next name that starts so.
    pub fn key(&mut self, code: u16, text: &str) {
        let (entries, text) = (&self.listing.entries, text.to_lowercase());
        let next = self.cursor.map_or(0, |row| row + 1);
        let starts_so = |row: &usize| {
            !text.is_empty()
                && entries[*row].name.to_string_lossy().to_lowercase().starts_with(&text)
        };
        let row = match self.scroll.step(code) {
            Some(step) => Some(self.cursor.unwrap_or(0).saturating_add_signed(step)),
            None => (next..entries.len()).chain(0..next).find(starts_so),
        };
        row.into_iter().for_each(|row| self.move_to(row));
    }

    /// Where a row or a place leads, and whether that is a folder.
    pub(super) fn target(&self, choice: Choice) -> Option<(PathBuf, bool)> {
        match choice {
            Choice::Place(index) => {
                Some((self.listing.places.get(index)?.path.clone().into(), true))
            }
            Choice::Row(row) => match self.listing.entries.get(row)? {
                entry if entry.name == UP => Some((self.folder().parent()?.into(), true)),
                entry => Some((self.folder().join(&entry.name), entry.is_folder)),
            },
            _ => None,
        }
    }

    pub fn paint(&self, panel: &mut Panel) {
        // Drives come last, and must not be the ones that lack room.
        let places = &self.listing.places;
        let surplus = places.len().saturating_sub((self.area.height / LINE) as usize);
        let shown = places.iter().enumerate().filter(|(index, _)| !(1..=surplus).contains(index));
        for ((index, place), y) in shown.zip((self.area.y..).step_by(LINE as usize)) {
            let area = Rect { y, width: PLACES_WIDTH, height: LINE, ..self.area };
            if self.folder() == place.path {
                panel.fill(area, GREY);
            }
            panel.write_row(&place.label, area, INK);
            panel.offer(area, Choice::Place(index));
        }
        let path_row = Rect { height: LINE, ..right_part(self.area) };
        panel.fill(path_row, GREY);
        panel.write_row(&shown_path(self.folder()), path_row, INK);
        self.scroll.paint(panel, |panel, row, area| {
            let FolderEntry { name, is_folder } = &self.listing.entries[row];
            if self.cursor == Some(row) {
                panel.fill(area, PALE_BLUE);
            }
            let name = harmless(&name.to_string_lossy()) + if *is_folder { "/" } else { "" };
            panel.write_row(&name, area, INK);
            panel.offer(area, Choice::Row(row));
        });
    }
}
