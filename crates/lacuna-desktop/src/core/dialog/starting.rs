//! What the window says while the session starts. It takes no keys but Esc.

use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_protocol::StartNotice;
use lacuna_protocol::desktop::Size;

use super::panel::{FAINT, INK, LINE, Panel, wrap};

const WIDTH: u32 = 680;
const MARGIN: u32 = 24;
/// A desktop that has shown no cursor this long after the agent came may have failed, and the user should see why.
const DESKTOP_TIME: Duration = Duration::from_secs(30);

pub struct StartDialog {
    notice: StartNotice,
    agent_came: Option<Instant>,
}

impl StartDialog {
    pub fn new(notice: StartNotice) -> Self {
        Self { notice, agent_came: None }
    }

    pub fn note_agent(&mut self, now: Instant) {
        self.agent_came.get_or_insert(now);
    }

    /// When it goes, whatever the guest shows.
    pub fn deadline(&self) -> Option<Instant> {
        let patience = if self.notice.awaits_desktop { DESKTOP_TIME } else { Duration::ZERO };
        self.agent_came.map(|time| time + patience)
    }

    /// Only a desktop has a cursor. The pixels tell nothing, since they may be on a GPU.
    pub fn gives_way_to(&self, picture: Size, has_cursor: bool) -> bool {
        if self.notice.awaits_desktop { has_cursor } else { picture != Size::default() }
    }

    fn lines(&self, notes: &[String]) -> Vec<String> {
        let mut lines = self.notice.lines.clone();
        if let Some(activity) = lines.first_mut().filter(|_| self.agent_came.is_some()) {
            *activity = "The guest has booted, and is starting its desktop.".into();
        }
        lines.extend(notes.iter().filter(|note| !self.notice.lines.contains(note)).cloned());
        lines.iter_mut().skip(1).for_each(|line| line.insert_str(0, "Note: "));
        lines
    }

    /// It hides the notes, and so repeats them.
    pub(super) fn paint(&self, notes: &[String], scale: f64, window: Size) -> Result<Panel> {
        let lines = self.lines(notes);
        let rows = wrap(&lines, WIDTH - 2 * MARGIN)?;
        let height = rows.last().map_or(0, |(y, _)| *y) + LINE + 126;
        let mut panel = Panel::new(Size { width: WIDTH, height }, scale, window)?;
        panel.heading_at("Starting the session…", [MARGIN, 48]);
        rows.iter().for_each(|(y, row)| panel.write(row, [MARGIN, y + 90], INK));
        panel.write("Esc shows the guest's screen.", [MARGIN, height - 22], FAINT);
        Ok(panel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starting(awaits_desktop: bool) -> StartDialog {
        StartDialog::new(StartNotice {
            lines: vec!["Booting.".into(), "why".into()],
            awaits_desktop,
        })
    }

    #[test]
    fn a_boot_menu_is_never_covered_and_the_desktop_guests_console_is() {
        let picture = Size { width: 640, height: 480 };
        assert!(!starting(false).gives_way_to(Size::default(), false));
        assert!(starting(false).gives_way_to(picture, false));
        assert_eq!([false, true].map(|it| starting(true).gives_way_to(picture, it)), [false, true]);
    }

    #[test]
    fn it_follows_the_boot_and_does_not_wait_for_ever_for_a_desktop() {
        let (mut dialog, now) = (starting(true), Instant::now());
        let notes = ["why".into(), "other".into()];
        assert_eq!(dialog.lines(&notes), ["Booting.", "Note: why", "Note: other"]);
        assert_eq!(dialog.deadline(), None);
        dialog.note_agent(now);
        dialog.note_agent(now + DESKTOP_TIME);
        assert!(dialog.lines(&[])[0].contains("has booted"));
        assert_eq!(dialog.deadline(), Some(now + DESKTOP_TIME));
    }
}
