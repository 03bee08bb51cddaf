//! The question that closing the window asks. It is drawn here, so no other program hears of it.
#![expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "small, positive coordinates"
)]

use ab_glyph::{Font, FontRef, ScaleFont, point};
use anyhow::Result;
use lacuna_protocol::desktop::{PIXEL, Rect, Size};

use crate::gpu::Overlay;

/// All measures are at a scale of 1.
const SIZE: Size = Size { width: 480, height: 190 };
const KEEP: Rect = Rect { x: 24, y: 128, width: 208, height: 40 };
const END: Rect = Rect { x: 248, ..KEEP };

const PAPER: [u8; 3] = [0xf6, 0xf5, 0xf4];
const INK: [u8; 3] = [0x10; 3];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Keep,
    End,
}

pub struct Dialog {
    pub overlay: Overlay,
    scale: f64,
}

impl Dialog {
    /// It shrinks to fit a small window.
    pub fn new(scale: f64, window: Size) -> Result<Self> {
        let room = |outer, inner| f64::from(outer) / f64::from(inner);
        let scale = scale
            .min(room(window.width, SIZE.width))
            .min(room(window.height, SIZE.height))
            .max(0.1);
        let [width, height] =
            [SIZE.width, SIZE.height].map(|side| (f64::from(side) * scale) as u32);
        let size = Size { width, height };
        let mut dialog =
            Self { overlay: Overlay { size, pixels: vec![0xff; size.whole().bytes()] }, scale };
        dialog.fill(SIZE.whole(), PAPER);
        dialog.fill(KEEP, [0xde, 0xdd, 0xda]);
        dialog.fill(END, [0xc0, 0x1c, 0x28]);
        let font = FontRef::try_from_slice(epaint_default_fonts::UBUNTU_LIGHT)?;
        let middle = |area: Rect| area.x + area.width / 2;
        for (text, height, centre, baseline, colour) in [
            ("End this session?", 28.0, middle(SIZE.whole()), 52, INK),
            (
                "Everything in it will be lost, saved files too.",
                20.0,
                middle(SIZE.whole()),
                92,
                INK,
            ),
            ("Keep working (Esc)", 20.0, middle(KEEP), 154, INK),
            ("End session (Enter)", 20.0, middle(END), 154, [0xff; 3]),
        ] {
            dialog.write(&font, text, height, [centre, baseline], colour);
        }
        Ok(dialog)
    }

    /// `point` is in the overlay's pixels.
    pub fn answer_at(&self, point: [f64; 2]) -> Option<Answer> {
        let [x, y] = point.map(|place| (place / self.scale) as u32);
        let is_on =
            |button: Rect| button.intersection(Rect { x, y, width: 1, height: 1 }).is_some();
        [(KEEP, Answer::Keep), (END, Answer::End)]
            .into_iter()
            .find(|(button, _)| is_on(*button))
            .map(|(_, answer)| answer)
    }

    fn blend(&mut self, x: u32, y: u32, colour: [u8; 3], cover: f32) {
        let Overlay { size, pixels } = &mut self.overlay;
        if x < size.width && y < size.height {
            for (old, new) in pixels[(y * size.width + x) as usize * PIXEL..].iter_mut().zip(colour)
            {
                *old = (f32::from(*old) * (1.0 - cover) + f32::from(new) * cover) as u8;
            }
        }
    }

    fn fill(&mut self, area: Rect, colour: [u8; 3]) {
        let [left, top, right, bottom] = [area.x, area.y, area.right(), area.bottom()]
            .map(|edge| (f64::from(edge) * self.scale) as u32);
        for y in top..bottom {
            (left..right).for_each(|x| self.blend(x, y, colour, 1.0));
        }
    }

    fn write(
        &mut self,
        font: &FontRef,
        text: &str,
        height: f64,
        middle: [u32; 2],
        colour: [u8; 3],
    ) {
        let font = font.as_scaled((height * self.scale) as f32);
        let [centre, baseline] = middle.map(|place| (f64::from(place) * self.scale) as f32);
        let advance = |letter| font.h_advance(font.glyph_id(letter));
        let mut pen = centre - text.chars().map(advance).sum::<f32>() / 2.0;
        for letter in text.chars() {
            let glyph = font
                .glyph_id(letter)
                .with_scale_and_position(font.scale, point(pen, baseline.round()));
            if let Some(outline) = font.outline_glyph(glyph) {
                let corner = outline.px_bounds().min;
                // The root darkens the edges of this thin font.
                outline.draw(|x, y, cover| {
                    self.blend(
                        corner.x as u32 + x,
                        corner.y as u32 + y,
                        colour,
                        cover.min(1.0).sqrt(),
                    );
                });
            }
            pen += advance(letter);
        }
    }
}
