//! The review's page that asks where a copy should go. The desktop's own picker would remember it.

use std::path::{Path, PathBuf};

use lacuna_base::text::harmless;
use lacuna_files::review::broker::BrokeredReview;
use lacuna_files::review::typed_path;
use lacuna_protocol::desktop::Rect;

use super::{BODY, BUTTON, button};
use crate::core::dialog::Choice;
use crate::core::dialog::browser::FolderBrowser;
use crate::core::dialog::field::Field;
use crate::core::dialog::panel::{BLUE, GREY, INK, Panel, RED};
use crate::core::keys::F7;

const FIELD: Rect = Rect { x: 192, y: BODY.y + BODY.height + 12, width: 584, height: 32 };

pub struct CopyPage {
    pub browser: FolderBrowser,
    name: Field,
    /// The name of a new folder, while the user types it. The folder is made only when a copy goes there.
    new_folder: Option<Field>,
    is_for_file: bool,
    /// The path has a file, which a second yes replaces.
    pub is_replacing: bool,
}

fn is_folder_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains('/')
}

impl CopyPage {
    /// It suggests `path`.
    pub fn new(path: &Path, is_for_file: bool, review: &BrokeredReview) -> Self {
        let name = Field::new(harmless(&path.file_name().unwrap_or_default().to_string_lossy()));
        let browser = FolderBrowser::new(BODY, review.list_folder(path.parent().unwrap_or(path)));
        Self { browser, name, new_folder: None, is_for_file, is_replacing: false }
    }

    pub fn path(&self) -> PathBuf {
        typed_path(&self.name.text, self.browser.folder())
    }

    pub fn key(&mut self, code: u16, text: &str) {
        if code == F7 {
            self.new_folder = Some(Field::new(String::new()));
        }
        self.new_folder.as_mut().unwrap_or(&mut self.name).key(code, text);
        self.is_replacing = false;
    }

    /// Returns false for a yes or a no that is about the whole page.
    pub fn choose(&mut self, choice: Choice, review: &BrokeredReview) -> bool {
        let next = match (choice, &self.new_folder) {
            (Choice::No, None) if self.is_replacing => None,
            (Choice::Yes | Choice::No, None) => return false,
            (Choice::Yes, Some(Field { text, .. })) if !is_folder_name(text.trim()) => return true,
            (Choice::Yes, Some(Field { text, .. })) => {
                Some(self.browser.folder().join(text.trim()))
            }
            _ => self.browser.target(choice).map(|(folder, _)| folder),
        };
        if let Some(folder) = next {
            self.browser = FolderBrowser::new(BODY, review.list_folder(&folder));
        }
        self.new_folder = (choice == Choice::NewFolder).then(|| Field::new(String::new()));
        self.is_replacing = false;
        true
    }

    pub fn warning(&self) -> Option<&str> {
        match self.new_folder.as_ref().map(|it| it.text.trim()) {
            Some(name) if !name.is_empty() && !is_folder_name(name) => {
                Some("The name cannot start with a dot, or have a slash.")
            }
            _ if self.is_replacing => Some("A file of that name exists."),
            _ => self.browser.problem(),
        }
    }

    /// Returns the heading.
    pub fn paint(&self, panel: &mut Panel) -> String {
        self.browser.paint(panel);
        let (label, field) = match &self.new_folder {
            Some(field) => ("New folder", field),
            None if self.is_for_file => ("Name", &self.name),
            None => ("Folder for the files", &self.name),
        };
        panel.write_row(label, Rect { x: BODY.x, ..FIELD }, INK);
        field.paint(panel, FIELD);
        panel.button(BUTTON, "New folder (F7)", GREY, Choice::NewFolder);
        panel.button(button(2), "Go back (Esc)", GREY, Choice::No);
        let (label, colour) = match self.new_folder {
            Some(_) => ("Go there (Enter)", BLUE),
            None if self.is_replacing => ("Replace it (Enter)", RED),
            None => ("Save (Enter)", BLUE),
        };
        panel.button(button(3), label, colour, Choice::Yes);
        "Save a copy elsewhere".into()
    }
}
