//! One line of text that the user edits.

use lacuna_base::text::is_obeyed;
use lacuna_protocol::desktop::Rect;

use super::panel::{GREY, INK, Panel, WHITE};
use crate::core::keys::{BACKSPACE, DELETE, END, HOME, LEFT, RIGHT};

const LONGEST: usize = 4096;

pub struct Field {
    pub text: String,
    /// The cursor's place, in bytes.
    cursor: usize,
    /// Whether all the text is selected, so that typing replaces it.
    is_selected: bool,
}

impl Field {
    pub fn new(text: String) -> Self {
        Self { cursor: text.len(), text, is_selected: true }
    }

    pub fn key(&mut self, code: u16, typed: &str) {
        let is_text = !typed.is_empty() && !typed.contains(is_obeyed) && self.text.len() < LONGEST;
        if !is_text && ![BACKSPACE, DELETE, HOME, END, LEFT, RIGHT].contains(&code) {
            return;
        }
        let was_selected = std::mem::take(&mut self.is_selected);
        let before = self.text.floor_char_boundary(self.cursor.saturating_sub(1));
        let after = self.text.ceil_char_boundary(self.cursor + 1);
        let (replaced, typed) = match code {
            _ if was_selected && (is_text || [BACKSPACE, DELETE].contains(&code)) => {
                (0..self.text.len(), if is_text { typed } else { "" })
            }
            _ if is_text => (self.cursor..self.cursor, typed),
            BACKSPACE => (before..self.cursor, ""),
            DELETE => (self.cursor..after, ""),
            LEFT if !was_selected => (before..before, ""),
            RIGHT => (after..after, ""),
            HOME | LEFT => (0..0, ""),
            _ => (self.text.len()..self.text.len(), ""),
        };
        self.cursor = replaced.start + typed.len();
        self.text.replace_range(replaced, typed);
    }

    /// The cursor is always in view.
    pub fn paint(&self, panel: &mut Panel, area: Rect) {
        panel.fill(area, WHITE);
        let (room, baseline) = (area.width - 8, area.y + area.height / 2 + 6);
        let before = panel.fitted(&self.text[..self.cursor], room);
        let cursor = panel.width_of(&before);
        let after = panel.start_of(&self.text[self.cursor..], room.saturating_sub(cursor));
        let (x, width, colour) =
            if self.is_selected { (0, cursor + 2, GREY) } else { (cursor, 2, INK) };
        let mark = Rect { x: area.x + 4 + x, y: area.y + 4, width, height: area.height - 8 };
        panel.fill(mark, colour);
        panel.write(&(before + &after), [area.x + 4, baseline], INK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(keys: &[(u16, &str)]) -> String {
        let mut field = Field::new("é.pdf".into());
        keys.iter().for_each(|(code, text)| field.key(*code, text));
        field.text
    }

    #[test]
    fn typing_replaces_a_suggestion_and_the_cursor_keys_edit_it() {
        assert_eq!(after(&[(30, "a"), (48, "b")]), "ab");
        assert_eq!(
            after(&[(END, ""), (LEFT, ""), (LEFT, ""), (LEFT, ""), (LEFT, ""), (3, "2")]),
            "é2.pdf"
        );
        assert_eq!(
            after(&[
                (HOME, ""),
                (RIGHT, ""),
                (BACKSPACE, "\x08"),
                (BACKSPACE, "\x08"),
                (DELETE, "\x7f")
            ]),
            "pdf"
        );
        assert_eq!(after(&[(42, ""), (RIGHT, ""), (DELETE, "\x7f"), (30, "a")]), "é.pdfa");
    }
}
