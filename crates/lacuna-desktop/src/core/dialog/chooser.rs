//! The dialog in which the user chooses a file or a folder to send.

use std::path::PathBuf;

use anyhow::Result;
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::folders::FolderListing;

use super::Choice;
use super::browser::FolderBrowser;
use super::delay::InputDelay;
use super::panel::{BLUE, GREY, INK, LINE, Panel, RED};
use crate::canvas::DialogImage;
use crate::core::keys::{BACKSPACE, ENTER, ESCAPE};

const BODY: Rect = Rect { x: 24, y: 96, width: 752, height: 13 * LINE };
const BUTTON: Rect = Rect { x: 597, y: 484, width: 179, height: 40 };

#[derive(PartialEq, Eq)]
pub enum ChooserStep {
    List(PathBuf),
    Send(PathBuf),
    Cancel,
}

pub struct ChooserDialog {
    browser: FolderBrowser,
    /// The session's window can open this one at a moment of its choice.
    delay: InputDelay,
    panel: Option<Panel>,
}

impl ChooserDialog {
    pub const SIZE: Size = Size { width: 800, height: 540 };
    pub const TITLE: &str = "Send a file to the session";

    pub fn new(listing: FolderListing) -> Self {
        Self { browser: FolderBrowser::new(BODY, listing), delay: InputDelay::begin(), panel: None }
    }

    pub fn show(&mut self, listing: FolderListing) {
        self.browser = FolderBrowser::new(BODY, listing);
    }

    pub fn restart_delay(&mut self) {
        self.delay = InputDelay::begin();
    }

    pub fn scroll(&mut self, up: i16) {
        self.browser.scroll.by(-isize::from(up));
    }

    pub fn key(&mut self, code: u16, text: &str) -> Option<ChooserStep> {
        match code {
            ESCAPE => return Some(ChooserStep::Cancel),
            _ if !self.delay.is_over() => {}
            _ if ENTER.contains(&code) => return self.choose(Choice::Yes),
            BACKSPACE => {
                return self.browser.folder().parent().map(|it| ChooserStep::List(it.into()));
            }
            _ => self.browser.key(code, text),
        }
        None
    }

    /// `position` is in the window's pixels.
    pub fn click(&mut self, position: [f64; 2], window: Size) -> Option<ChooserStep> {
        let panel = self.panel.as_ref().filter(|_| self.delay.is_over())?;
        self.choose(panel.choice_at(panel.overlay.placement(window.whole()).locate(position))?)
    }

    /// It opens in the home folder, and one stray click must not give all of that away.
    fn may_send_folder(&self) -> bool {
        std::env::home_dir().is_some_and(|home| !home.starts_with(self.browser.folder()))
    }

    fn at_cursor(&self) -> Option<(PathBuf, bool)> {
        self.browser.target(Choice::Row(self.browser.cursor()?))
    }

    fn choose(&mut self, choice: Choice) -> Option<ChooserStep> {
        let target =
            if choice == Choice::Yes { self.at_cursor() } else { self.browser.target(choice) };
        match (choice, target) {
            (Choice::No, _) => Some(ChooserStep::Cancel),
            (Choice::WholeFolder, _) if self.may_send_folder() => {
                Some(ChooserStep::Send(self.browser.folder().into()))
            }
            (_, Some((folder, true))) => Some(ChooserStep::List(folder)),
            (Choice::Yes, Some((file, false))) => Some(ChooserStep::Send(file)),
            (Choice::Row(row), _) => {
                self.browser.move_to(row);
                None
            }
            _ => None,
        }
    }

    pub fn paint(&mut self, scale: f64, window: Size) -> Result<&DialogImage> {
        let mut panel = Panel::new(Self::SIZE, scale, window)?;
        panel.heading(Self::TITLE, 42);
        panel.write_centred("The session can read what you send, and offer to change it.", 76, INK);
        self.browser.paint(&mut panel);
        panel.write(self.browser.problem().unwrap_or_default(), [BODY.x, BUTTON.y - 18], RED);
        if self.may_send_folder() {
            let area = Rect { x: BODY.x, width: 220, ..BUTTON };
            panel.button(area, "Send this whole folder", GREY, Choice::WholeFolder);
        }
        panel.button(Rect { x: 406, ..BUTTON }, "Cancel (Esc)", GREY, Choice::No);
        let (label, colour) = match self.at_cursor() {
            Some((_, true)) => ("Open (Enter)", BLUE),
            Some((_, false)) => ("Send (Enter)", BLUE),
            None => ("Send (Enter)", GREY),
        };
        panel.button(BUTTON, label, colour, Choice::Yes);
        Ok(&self.panel.insert(panel).overlay)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use lacuna_protocol::folders::FolderEntry;

    use super::*;
    use crate::core::keys::DOWN;

    fn showing(folder: &Path) -> ChooserDialog {
        let entries = [("work", true), ("a.pdf", false), ("Letter", false)]
            .map(|(name, is_folder)| FolderEntry { name: name.into(), is_folder });
        let listing =
            FolderListing { folder: folder.into(), entries: entries.into(), ..Default::default() };
        let mut dialog = ChooserDialog::new(listing);
        dialog.delay.end_now();
        dialog
    }

    #[test]
    fn it_sends_only_what_the_user_has_moved_to() {
        let after = |keys: &[(u16, &str)]| {
            let mut dialog = showing("/a".as_ref());
            assert!(keys.iter().all(|(code, text)| dialog.key(*code, text).is_none()));
            dialog.key(ENTER[0], "\r")
        };
        assert!(after(&[]).is_none());
        assert!(after(&[(DOWN, "")]) == Some(ChooserStep::List("/a/work".into())));
        assert!(after(&[(38, "l")]) == Some(ChooserStep::Send("/a/Letter".into())));
    }

    #[test]
    fn neither_keys_for_the_guest_nor_one_click_give_anything_away() {
        let home = std::env::home_dir().unwrap();
        let mut dialog = showing(&home);
        for (code, text) in [(30, "a"), (ENTER[0], "\r")] {
            dialog.delay.end += Duration::from_hours(1);
            assert!(dialog.key(code, text).is_none() && dialog.browser.cursor().is_none());
        }
        let whole = |folder: &Path| showing(folder).choose(Choice::WholeFolder).is_some();
        assert_eq!([&home, Path::new("/"), &home.join("work")].map(whole), [false, false, true]);
    }
}
