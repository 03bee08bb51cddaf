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
        let keys = [UP, DOWN, PAGE_UP, PAGE_DOWN, HOME, END];
        let steps = [-1, 1, -page, page, isize::MIN, isize::MAX];
        keys.iter().position(|key| *key == code).map(|index| steps[index])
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
            let y = place(first).min(area.bottom() - 8);
            let height = (place(first + self.in_view()) - y).max(8);
            panel.fill(Rect { x: area.right() - 6, y, width: 6, height }, BLUE);
        }
    }
}
