//! Asks whether to end the session, once the user has closed the window.

use anyhow::Result;
use lacuna_protocol::desktop::{Rect, Size};

use super::panel::{BLUE, GREY, INK, Panel, RED};
use super::{Choice, Decision};

const BUTTON: Rect = Rect { x: 24, y: 144, width: 192, height: 40 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseDialog {
    /// The guest's programs are asked to close, and its changes are reviewed.
    First,
    /// They were asked before, and one is still open.
    Again,
    /// The guest cannot list its changes, or does not answer.
    Losing,
}

impl CloseDialog {
    pub(super) fn choose(self, choice: Choice) -> Option<Decision> {
        match (self, choice) {
            (Self::Losing, Choice::Yes) => Some(Decision::EndSession),
            (_, Choice::Yes) => Some(Decision::Close { by_force: false }),
            (Self::Again, Choice::Force) => Some(Decision::Close { by_force: true }),
            _ => None,
        }
    }

    pub(super) fn paint(self, scale: f64, window: Size) -> Result<Panel> {
        let lines = match self {
            Self::First => [
                "Its programs close, and may ask about unsaved work.",
                "You can then save its changes on the host.",
            ],
            Self::Again => [
                "A program has not closed. By force, its unsaved work is lost.",
                "You can still save the session's changes on the host.",
            ],
            Self::Losing => ["Everything in it will be lost, saved files too.", ""],
        };
        let mut panel = Panel::new(Size { width: 648, height: 204 }, scale, window)?;
        panel.heading("End this session?", 48);
        for (line, y) in lines.into_iter().zip([84, 112]) {
            panel.write_centred(line, y, INK);
        }
        panel.button(BUTTON, "Keep working (Esc)", GREY, Choice::No);
        let last = Rect { x: 432, ..BUTTON };
        if self == Self::Again {
            panel.button(Rect { x: 228, ..BUTTON }, "End by force (F)", RED, Choice::Force);
            panel.button(last, "Ask it again (Enter)", BLUE, Choice::Yes);
        } else {
            panel.button(last, "End session (Enter)", RED, Choice::Yes);
        }
        Ok(panel)
    }
}
