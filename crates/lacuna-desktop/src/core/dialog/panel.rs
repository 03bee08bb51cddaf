//! A dialog's picture, and the places in it that can be clicked. All measures are at a scale of 1.
#![expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "small, positive coordinates"
)]

use ab_glyph::{Font as _, point};
use anyhow::Result;
use lacuna_protocol::desktop::{PIXEL, Rect, Size};

use super::Choice;
use super::fonts::{self, Font};
use super::shaping::{PlacedGlyph, ShapedLine};
use crate::canvas::DialogImage;

pub type Colour = [u8; 3];
const PAPER: Colour = [0xf6, 0xf5, 0xf4];
pub const INK: Colour = [0x10; 3];
pub const FAINT: Colour = [0x5e, 0x5c, 0x64];
pub const WHITE: Colour = [0xff; 3];
pub const GREY: Colour = [0xde, 0xdd, 0xda];
pub const RED: Colour = [0xc0, 0x1c, 0x28];
pub const BLUE: Colour = [0x1c, 0x71, 0xd8];
pub const PALE_BLUE: Colour = [0xd7, 0xe6, 0xfa];
/// The heights of the font, and the distance between two rows.
const TEXT: f64 = 20.0;
const HEADING: f64 = 28.0;
pub const LINE: u32 = 26;

fn em(font: &Font, height: f64) -> f32 {
    height as f32 / font.height_in_ems()
}

fn width_in(font: &'static Font, text: &str, height: f64) -> u32 {
    (ShapedLine::new(text, font).width * em(font, height)) as u32
}

fn letter_starts(text: &str) -> Vec<usize> {
    text.char_indices().map(|(start, _)| start).collect()
}

/// Where the first letter begins that does not fit. Shaping takes time, so the search is binary.
fn first_overflow(font: &'static Font, text: &str, width: u32) -> Option<usize> {
    let fits = |text: &str| width_in(font, text, TEXT) <= width;
    let starts = (!fits(text)).then(|| letter_starts(text))?;
    starts.get(starts.partition_point(|end| fits(&text[..*end])).saturating_sub(1)).copied()
}

/// Breaks lines at spaces, or where a word is too long. Each row comes with its distance from the first.
pub fn wrap(lines: &[String], width: u32) -> Result<Vec<(u32, &str)>> {
    let ([font, _], mut rows) = (fonts::built_in()?, Vec::new());
    for line in lines {
        let mut rest = &**line;
        while let Some(end) = first_overflow(font, rest, width).filter(|end| *end > 0) {
            let (row, others) = rest.split_at(rest[..end].rfind(' ').map_or(end, |at| at + 1));
            rows.push(row);
            rest = others;
        }
        rows.push(rest);
    }
    Ok((0..).step_by(LINE as usize).zip(rows).collect())
}

pub struct Panel {
    pub overlay: DialogImage,
    pub width: u32,
    scale: f64,
    font: &'static Font,
    fixed_width_font: &'static Font,
    choices: Vec<(Rect, Choice)>,
}

impl Panel {
    /// It shrinks to fit a small window.
    pub fn new(size: Size, scale: f64, window: Size) -> Result<Self> {
        let room = |outer, inner| f64::from(outer) / f64::from(inner);
        let fitting = room(window.width, size.width).min(room(window.height, size.height));
        let scale = scale.min(fitting).max(0.1);
        let [width, height] =
            [size.width, size.height].map(|side| (f64::from(side) * scale) as u32);
        Self::filled(Size { width, height }, size.width, scale, PAPER)
    }

    /// Its image has exactly this size, and is laid out as if it were `height` high.
    pub fn stretched(size: Size, height: u32, colour: Colour) -> Result<Self> {
        let scale = f64::from(size.height.max(1)) / f64::from(height);
        Self::filled(size, (f64::from(size.width) / scale) as u32, scale, colour)
    }

    fn filled(size: Size, width: u32, scale: f64, [red, green, blue]: Colour) -> Result<Self> {
        let pixels = [red, green, blue, 0xff].repeat(size.whole().bytes() / PIXEL);
        let overlay = DialogImage { size, pixels, is_modal: true };
        let [font, fixed_width_font] = fonts::built_in()?;
        Ok(Self { overlay, width, scale, font, fixed_width_font, choices: Vec::new() })
    }

    pub(super) fn offer(&mut self, area: Rect, choice: Choice) {
        self.choices.push((area, choice));
    }

    pub(super) fn choice_at(&self, point: [f64; 2]) -> Option<Choice> {
        let [x, y] = point.map(|place| (place / self.scale) as u32);
        let is_on = |area: &Rect| area.intersection(Rect { x, y, width: 1, height: 1 }).is_some();
        self.choices.iter().find(|(area, _)| is_on(area)).map(|(_, choice)| *choice)
    }

    pub(super) fn button(&mut self, area: Rect, label: &str, colour: Colour, choice: Choice) {
        self.fill(area, colour);
        let x = (area.x + area.width / 2).saturating_sub(self.width_of(label) / 2);
        self.write(label, [x, area.y + 26], if colour == GREY { INK } else { WHITE });
        self.offer(area, choice);
    }

    fn blend(&mut self, x: u32, y: u32, colour: Colour, cover: f32) {
        let DialogImage { size, pixels, .. } = &mut self.overlay;
        if x < size.width && y < size.height {
            for (old, new) in pixels[(y * size.width + x) as usize * PIXEL..].iter_mut().zip(colour)
            {
                *old = (f32::from(*old) * (1.0 - cover) + f32::from(new) * cover) as u8;
            }
        }
    }

    pub fn fill(&mut self, area: Rect, colour: Colour) {
        let [left, top, right, bottom] = [area.x, area.y, area.right(), area.bottom()]
            .map(|edge| (f64::from(edge) * self.scale) as u32);
        for y in top..bottom {
            (left..right).for_each(|x| self.blend(x, y, colour, 1.0));
        }
    }

    pub fn width_of(&self, text: &str) -> u32 {
        width_in(self.font, text, TEXT)
    }

    /// Cuts text to a width. Its end stays, since that says what kind of file it names.
    pub fn fitted(&self, text: &str, width: u32) -> String {
        let starts = letter_starts(text);
        match starts.partition_point(|start| self.width_of(&text[*start..]) + 16 >= width) {
            0 => text.into(),
            cut => format!("…{}", starts.get(cut).map_or("", |start| &text[*start..])),
        }
    }

    /// Cuts text to a width, and keeps its start.
    pub fn start_of(&self, text: &str, width: u32) -> String {
        let overflow = first_overflow(self.font, text, width.saturating_sub(16));
        overflow.map_or(text.into(), |end| format!("{}…", &text[..end]))
    }

    /// A row of 80 letters is 724 wide.
    pub fn write_fixed_width(&mut self, text: &str, start: [u32; 2], colour: Colour) {
        self.write_in(self.fixed_width_font, text, 17.5, start, colour);
    }

    fn centred(&self, text: &str, height: f64) -> u32 {
        (self.width / 2).saturating_sub(width_in(self.font, text, height) / 2)
    }

    pub fn heading(&mut self, text: &str, baseline: u32) {
        self.heading_at(text, [self.centred(text, HEADING), baseline]);
    }

    pub fn heading_at(&mut self, text: &str, start: [u32; 2]) {
        self.write_in(self.font, text, HEADING, start, INK);
    }

    pub fn write_centred(&mut self, text: &str, baseline: u32, colour: Colour) {
        self.write(text, [self.centred(text, TEXT), baseline], colour);
    }

    /// Keeps the end of a text that does not fit.
    pub fn write_row(&mut self, text: &str, area: Rect, colour: Colour) {
        let start = [area.x + 4, area.y + area.height / 2 + 6];
        self.write(&self.fitted(text, area.width - 8), start, colour);
    }

    pub fn write(&mut self, text: &str, start: [u32; 2], colour: Colour) {
        self.write_in(self.font, text, TEXT, start, colour);
    }

    fn write_in(
        &mut self,
        own: &'static Font,
        text: &str,
        size: f64,
        start: [u32; 2],
        ink: Colour,
    ) {
        let em = em(own, size * self.scale);
        let [left, baseline] = start.map(|place| (f64::from(place) * self.scale) as f32);
        // A name with a tower of accents must not write into another row.
        let rows = baseline - 1.15 * em..baseline + 0.45 * em;
        for PlacedGlyph { font, id, offset: [x, y] } in ShapedLine::new(text, own).glyphs {
            let place = point(left + x * em, baseline.round() - y * em);
            let glyph = id.with_scale_and_position(em * font.height_in_ems(), place);
            let Some(outline) = font.outlines.outline_glyph(glyph) else { continue };
            let corner = outline.px_bounds().min;
            outline.draw(|x, y, cover| {
                let [x, y] = [corner.x + x as f32, corner.y + y as f32];
                // The root darkens the edges of the thin font.
                let cover = if std::ptr::eq(font, own) { cover.sqrt() } else { cover };
                if x >= 0.0 && rows.contains(&y) {
                    self.blend(x as u32, y as u32, ink, cover.min(1.0));
                }
            });
        }
    }
}
