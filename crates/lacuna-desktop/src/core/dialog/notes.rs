//! Along the window's lower edge: the uses of keys, and messages for a user who has no terminal.

use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::text::harmless;
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::token::times;

use super::Choice;
use super::panel::{GREY, INK, LINE, Panel, wrap};
use crate::core::key_uses::KeyUseCounts;

/// For this long after the latest note, only a click on the notes takes them away.
const READING_TIME: Duration = Duration::from_secs(8);
const MAX_NOTES: usize = 12;
const NARROWEST: u32 = 640;

#[derive(Default)]
pub struct Notes {
    pub(super) lines: Vec<String>,
    uses: KeyUseCounts,
    latest: Option<Instant>,
}

impl Notes {
    pub fn add(&mut self, text: String) {
        self.remove(&text);
        self.lines.push(text);
        self.lines.drain(..self.lines.len().saturating_sub(MAX_NOTES));
        self.latest = Some(Instant::now());
    }

    pub fn remove(&mut self, text: &str) {
        self.lines.retain(|line| line != text);
    }

    pub fn add_uses(&mut self, uses: KeyUseCounts) {
        uses.0.into_iter().for_each(|(usage, count)| self.uses.add(usage, count));
        self.latest = Some(Instant::now());
    }

    pub fn drop_if_read(&mut self) -> bool {
        let is_read = self.latest.is_some_and(|it| it.elapsed() > READING_TIME);
        if is_read {
            *self = Self::default();
        }
        is_read
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a window's width")]
    pub(super) fn paint(&self, scale: f64, window: Size) -> Result<Option<Panel>> {
        let width = ((f64::from(window.width) / scale) as u32).max(NARROWEST);
        let uses = self.uses.0.iter().map(|(usage, count)| {
            harmless(&format!("Lacuna: the session has used the key {usage}, {}", times(*count)))
        });
        let lines: Vec<_> =
            self.lines.iter().map(|it| format!("Lacuna: {it}")).chain(uses).collect();
        let rows = wrap(&lines, width - 120)?;
        let Some((last, _)) = rows.last() else { return Ok(None) };
        let height = last + LINE + 26;
        let mut panel = Panel::new(Size { width, height }, scale, window)?;
        rows.iter().for_each(|(y, row)| panel.write(row, [16, y + 32], INK));
        let button = Rect { x: width - 88, y: (height - 40) / 2, width: 76, height: 40 };
        panel.button(button, "OK", GREY, Choice::No);
        panel.overlay.is_modal = false;
        Ok(Some(panel))
    }
}
