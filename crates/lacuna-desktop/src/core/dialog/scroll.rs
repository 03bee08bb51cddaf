//! Which rows of a long list are in view.

use lacuna_protocol::desktop::Rect;

use super::panel::{BLUE, LINE, Panel, WHITE};
use crate::core::keys::{DOWN, END, HOME, PAGE_DOWN, PAGE_UP, UP};

pub struct Scroll {
    area: Rect,
    count: usize,
    first: usize,
}

impl Scroll {
    pub fn new(area: Rect, count: usize) -> Self {
        Self { area, count, first: 0 }
    }

    fn in_view(&self) -> usize {
        (self.area.height / LINE) as usize
    }

    /// How many rows down this key moves.
    pub fn step(&self, code: u16) -> Option<isize> {
        let page = self.in_view().cast_signed();
        let steps = [
            (UP, -1),
            (DOWN, 1),
            (PAGE_UP, -page),
            (PAGE_DOWN, page),
            (HOME, isize::MIN),
            (END, isize::MAX),
        ];
        steps.into_iter().find(|it| it.0 == code).map(|it| it.1)
    }

    pub fn by(&mut self, down: isize) {
        self.first =
            self.first.saturating_add_signed(down).min(self.count.saturating_sub(self.in_view()));
    }

    pub fn reveal(&mut self, row: usize) {
        self.first = self.first.clamp((row + 1).saturating_sub(self.in_view()), row);
        self.by(0);
    }

    /// Clears its area, and lets `paint_row` draw each row that is in view.
    pub fn paint(&self, panel: &mut Panel, mut paint_row: impl FnMut(&mut Panel, usize, Rect)) {
        let Self { area, count, first } = *self;
        panel.fill(area, WHITE);
        for (row, y) in (first..count).zip((area.y..).step_by(LINE as usize)).take(self.in_view()) {
            paint_row(panel, row, Rect { y, width: area.width - 8, height: LINE, ..area });
        }
        if count > self.in_view() {
            let place =
                |row| area.y + u32::try_from(row * area.height as usize / count).unwrap_or(0);
            let (top, bottom) =
                (place(first).min(area.bottom() - 8), place(first + self.in_view()));
            panel.fill(
                Rect { x: area.right() - 6, y: top, width: 6, height: (bottom - top).max(8) },
                BLUE,
            );
        }
    }
}
