//! The review's page that asks where a copy should go. The desktop's own picker would remember it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use lacuna_base::text::harmless;
use lacuna_files::review::broker::BrokeredReview;
use lacuna_files::review::{shown_path, typed_path};
use lacuna_protocol::desktop::Rect;

use super::{BODY, BUTTON, button};
use crate::core::dialog::Choice;
use crate::core::dialog::field::Field;
use crate::core::dialog::panel::{BLUE, GREY, INK, LINE, Panel, RED};
use crate::core::dialog::scroll::Scroll;

const FOLDERS: Rect = Rect { y: BODY.y + LINE, height: BODY.height - LINE, ..BODY };
const FIELD: Rect = Rect { x: 140, y: BODY.y + BODY.height + 12, width: 636, height: 32 };

pub struct CopyPage {
    folder: PathBuf,
    subfolders: Vec<OsString>,
    pub scroll: Scroll,
    name: Field,
    is_for_file: bool,
    /// The path has a file, which a second yes replaces.
    pub is_replacing: bool,
}

impl CopyPage {
    /// It suggests `path`.
    pub fn new(path: &Path, is_for_file: bool, review: &BrokeredReview) -> Self {
        let name = Field::new(harmless(&path.file_name().unwrap_or_default().to_string_lossy()));
        let (folder, scroll) = (path.parent().unwrap_or(path).into(), Scroll::new(FOLDERS, 0));
        let mut place =
            Self { folder, subfolders: Vec::new(), scroll, name, is_for_file, is_replacing: false };
        place.list(review);
        place
    }

    fn list(&mut self, review: &BrokeredReview) {
        let names = review.subfolders(&self.folder);
        self.subfolders =
            self.folder.parent().map(|_| "..".into()).into_iter().chain(names).collect();
        self.scroll = Scroll::new(FOLDERS, self.subfolders.len());
    }

    pub fn path(&self) -> PathBuf {
        typed_path(&self.name.text, &self.folder)
    }

    pub fn key(&mut self, code: u16, text: &str) {
        self.name.key(code, text);
        self.is_replacing = false;
    }

    pub fn enter(&mut self, row: usize, review: &BrokeredReview) {
        match self.subfolders.get(row) {
            Some(name) if name == ".." => _ = self.folder.pop(),
            name => self.folder.extend(name),
        }
        self.is_replacing = false;
        self.list(review);
    }

    /// Returns the heading.
    pub fn paint(&self, panel: &mut Panel) -> String {
        let line = |panel: &mut Panel, text: &str, area: Rect| {
            let start = [area.x + 4, area.y + area.height / 2 + 6];
            panel.write(&panel.fitted(text, area.width - 8), start, INK);
        };
        panel.fill(Rect { height: LINE, ..BODY }, GREY);
        line(panel, &shown_path(&self.folder), Rect { height: LINE, ..BODY });
        self.scroll.paint(panel, |panel, row, area| {
            line(panel, &format!("{}/", harmless(&self.subfolders[row].to_string_lossy())), area);
            panel.offer(area, Choice::Row(row));
        });
        let label = if self.is_for_file { "Name" } else { "New folder" };
        line(panel, label, Rect { x: BODY.x, ..FIELD });
        self.name.paint(panel, FIELD);
        panel.button(button(2), "Go back (Esc)", GREY, Choice::No);
        if self.is_replacing {
            panel.write("A file of that name exists.", [BODY.x, BUTTON.y - 14], RED);
            panel.button(button(3), "Replace it (Enter)", RED, Choice::Yes);
        } else {
            panel.button(button(3), "Save (Enter)", BLUE, Choice::Yes);
        }
        "Save a copy elsewhere".into()
    }
}
