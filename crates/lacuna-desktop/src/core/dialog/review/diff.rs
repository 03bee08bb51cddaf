//! The review's page for a diff. A long line goes on in the next row, so that none of it is out of view.

use lacuna_protocol::desktop::Rect;

use super::{BODY, button};
use crate::core::dialog::Choice;
use crate::core::dialog::panel::{BLUE, Colour, INK, LINE, Panel, RED};
use crate::core::dialog::scroll::Scroll;

const COLUMNS: usize = 80;
const GREEN: Colour = [0x10, 0x70, 0x38];

pub struct DiffPage {
    title: String,
    rows: Vec<(String, Colour)>,
    pub scroll: Scroll,
}

impl DiffPage {
    pub fn new(title: String, lines: &[String]) -> Self {
        let mut rows = Vec::new();
        for letters in lines.iter().map(|line| line.chars().collect::<Vec<_>>()) {
            let colour = match letters.first() {
                Some('+') => GREEN,
                Some('-') => RED,
                Some('@') => BLUE,
                _ => INK,
            };
            rows.extend(letters.chunks(COLUMNS).map(|row| (row.iter().collect(), colour)));
        }
        let scroll = Scroll::new(Rect { height: BODY.height + 2 * LINE, ..BODY }, rows.len());
        Self { title, rows, scroll }
    }

    /// Returns the heading.
    pub fn paint(&self, panel: &mut Panel) -> String {
        panel.write_centred(&panel.fitted(&self.title, BODY.width), BODY.y - 14, INK);
        self.scroll.paint(panel, |panel, index, area| {
            let (text, colour) = &self.rows[index];
            panel.write_fixed_width(text, [area.x + 6, area.y + 19], *colour);
        });
        panel.button(button(3), "Go back (Esc)", BLUE, Choice::No);
        "What has changed".into()
    }
}
