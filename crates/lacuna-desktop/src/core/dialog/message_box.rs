//! The picture of a message box: a heading, some lines, perhaps a passphrase's field or a progress bar, and buttons.

use anyhow::Result;
use lacuna_protocol::MessageBox;
use lacuna_protocol::desktop::{Rect, Size};

use super::Choice;
use super::panel::{BLUE, GREY, INK, LINE, Panel, WHITE, wrap};
use crate::canvas::DialogImage;

const WIDTH: u32 = 680;
const MARGIN: u32 = 24;
const FIELD_ROW: u32 = 48;
const BAR_WIDTH: u32 = 448;

pub struct PaintedMessageBox(pub(super) Panel);

impl PaintedMessageBox {
    /// The box's size at a scale of 1.
    pub fn size(message_box: &MessageBox, has_field: bool) -> Result<Size> {
        let last = wrap(&message_box.lines, WIDTH - 2 * MARGIN)?.last().map_or(0, |(y, _)| *y);
        Ok(Size { width: WIDTH, height: last + LINE + 156 + u32::from(has_field) * FIELD_ROW })
    }

    /// `letters` counts what is typed into its field, if it has one.
    pub fn new(
        content: &MessageBox,
        letters: Option<usize>,
        scale: f64,
        window: Size,
    ) -> Result<Self> {
        let size = Self::size(content, letters.is_some())?;
        let mut panel = Panel::new(size, scale, window)?;
        panel.heading_at(&content.heading, [MARGIN, 48]);
        for (y, row) in wrap(&content.lines, WIDTH - 2 * MARGIN)? {
            panel.write(row, [MARGIN, y + 90], INK);
        }
        if let Some(letters) = letters {
            let y = size.height - 72 - FIELD_ROW;
            let field = Rect { x: MARGIN, y, width: WIDTH - 2 * MARGIN, height: 36 };
            panel.fill(field, WHITE);
            let dots = panel.fitted(&("•".repeat(letters) + "|"), field.width);
            panel.write(&dots, [MARGIN + 8, y + 24], INK);
        }
        if let Some(permille) = content.permille {
            let bar = Rect { x: MARGIN, y: size.height - 48, width: BAR_WIDTH, height: 16 };
            panel.fill(bar, GREY);
            panel.fill(
                Rect { width: BAR_WIDTH * u32::from(permille.min(1000)) / 1000, ..bar },
                BLUE,
            );
        }
        let places = (1..=3).map(|column| WIDTH - 12 - column * 172);
        for (x, (index, label)) in places.zip(content.buttons.iter().enumerate().rev()) {
            let area = Rect { x, y: size.height - 60, width: 160, height: 40 };
            panel.button(area, label, GREY, Choice::Button(index));
        }
        Ok(Self(panel))
    }

    pub fn overlay(&self) -> &DialogImage {
        &self.0.overlay
    }

    /// `point` is in the overlay's pixels.
    pub fn button_at(&self, point: [f64; 2]) -> Option<usize> {
        if let Choice::Button(index) = self.0.choice_at(point)? { Some(index) } else { None }
    }
}
