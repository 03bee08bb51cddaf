//! Turns a line of text into glyphs, from left to right. The text can be a name that the guest chose to deceive.

use std::ptr;

use ab_glyph::{Font as _, GlyphId};
use rustybuzz::{BufferFlags, Direction, UnicodeBuffer};
use unicode_bidi::{Level, ParagraphBidiInfo};
use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};
use unicode_script::{Script, UnicodeScript};

use super::fonts::{self, Font};

/// Right-to-left text never crosses these. So a path's folders keep their order, and a name's extension is what stands
/// last, whatever the name is made of.
const SEPARATORS: [char; 2] = ['/', '.'];
const JOINERS: [char; 2] = ['\u{200c}', '\u{200d}'];
const HANGUL_FILLERS: [char; 4] = ['\u{115f}', '\u{1160}', '\u{3164}', '\u{ffa0}'];

pub struct PlacedGlyph {
    pub font: &'static Font,
    pub id: GlyphId,
    /// Right and up from the line's start, in ems.
    pub offset: [f32; 2],
}

pub struct ShapedLine {
    /// It has the line's Latin letters.
    own: &'static Font,
    pub glyphs: Vec<PlacedGlyph>,
    /// In ems.
    pub width: f32,
}

impl ShapedLine {
    pub fn new(text: &str, own: &'static Font) -> Self {
        let mut line = Self { own, glyphs: Vec::new(), width: 0.0 };
        if text.chars().all(|letter| own.has(letter)) {
            for id in text.chars().map(|letter| own.outlines.glyph_id(letter)) {
                line.add(own, id, [0.0; 2], own.outlines.h_advance_unscaled(id));
            }
            return line;
        }
        for piece in text.split_inclusive(SEPARATORS) {
            let (name, separator) = piece.split_at(piece.trim_end_matches(SEPARATORS).len());
            [name, separator]
                .into_iter()
                .filter(|it| !it.is_empty())
                .for_each(|it| line.add_piece(it));
        }
        line
    }

    /// The measures are in the font's units.
    fn add(&mut self, font: &'static Font, id: GlyphId, offset: [f32; 2], advance: f32) {
        let [x, y] = offset.map(|it| it / font.units_per_em());
        self.glyphs.push(PlacedGlyph { font, id, offset: [self.width + x, y] });
        self.width += advance / font.units_per_em();
    }

    fn add_piece(&mut self, text: &str) {
        let bidi = ParagraphBidiInfo::new(text, Some(Level::ltr()));
        let (levels, ranges) = bidi.visual_runs(0..text.len());
        for range in ranges {
            let is_rtl = levels[range.start].is_rtl();
            let mut runs = self.split_by_font(&text[range]);
            if is_rtl {
                runs.reverse();
            }
            runs.into_iter().for_each(|(font, _, run)| self.add_run(font, &run, is_rtl));
        }
    }

    /// A letter that would be invisible goes to the built-in font, which shows a box for it.
    fn font_for(&self, letter: char, previous: &'static Font) -> &'static Font {
        let is_invisible = letter.general_category() == GeneralCategory::Format
            || HANGUL_FILLERS.contains(&letter);
        match () {
            // Persian and the Indic scripts spell with them.
            () if JOINERS.contains(&letter) => previous,
            () if is_invisible || self.own.has(letter) => self.own,
            () if previous.has(letter) => previous,
            () => fonts::of_host().iter().find(|font| font.has(letter)).unwrap_or(self.own),
        }
    }

    /// Each run has one font and one script.
    fn split_by_font(&self, text: &str) -> Vec<(&'static Font, Script, String)> {
        let mut runs = Vec::<(&Font, Script, String)>::new();
        for letter in text.chars() {
            let font = self.font_for(letter, runs.last().map_or(self.own, |(font, ..)| *font));
            let script = letter.script();
            match runs.last_mut() {
                Some((last_font, last_script, run))
                    if ptr::eq(*last_font, font)
                        && [*last_script, Script::Common, Script::Inherited].contains(&script) =>
                {
                    run.push(letter)
                }
                _ => runs.push((font, script, letter.into())),
            }
        }
        runs
    }

    fn add_run(&mut self, font: &'static Font, text: &str, is_rtl: bool) {
        let mut buffer = UnicodeBuffer::new();
        buffer.push_str(text);
        buffer.set_direction(if is_rtl { Direction::RightToLeft } else { Direction::LeftToRight });
        if ptr::eq(font, self.own) {
            buffer.set_flags(BufferFlags::PRESERVE_DEFAULT_IGNORABLES);
        }
        let shaped = rustybuzz::shape(&font.shaper, &[], buffer);
        for (glyph, place) in shaped.glyph_infos().iter().zip(shaped.glyph_positions()) {
            let id = GlyphId(glyph.glyph_id.try_into().unwrap_or(0));
            let offset = [place.x_offset, place.y_offset].map(|it| it as f32);
            self.add(font, id, offset, place.x_advance as f32);
        }
    }
}

/// They need a font with Hebrew and Arabic on the host, such as DejaVu Sans.
#[cfg(test)]
mod tests {
    use super::*;

    fn shaped(text: &str) -> ShapedLine {
        ShapedLine::new(text, fonts::built_in().unwrap()[0])
    }

    fn ids(text: &str) -> Vec<u16> {
        shaped(text).glyphs.iter().map(|glyph| glyph.id.0).collect()
    }

    #[track_caller]
    fn assert_shows(text: &str, from_left_to_right: &str) {
        let expected =
            Vec::from_iter(from_left_to_right.chars().flat_map(|it| ids(&it.to_string())));
        assert!(!expected.contains(&0), "the host lacks a font; install fonts-dejavu-core");
        assert_eq!(ids(text), expected);
    }

    #[test]
    fn hebrew_runs_from_the_right_and_no_name_moves_its_extension_or_its_folders() {
        let [a, b, c] = ['\u{5d0}', '\u{5d1}', '\u{5d2}'];
        assert_shows(&format!("{a}{b} {c}.pdf"), &format!("{c} {b}{a}.pdf"));
        assert_shows(&format!("pdf.{a}.7z"), &format!("pdf.{a}.7z"));
        assert_shows(&format!("{a}/{b}/{c}"), &format!("{a}/{b}/{c}"));
        assert_shows(&format!("{a}({b})"), &format!("({b}){a}"));
    }

    #[test]
    fn arabic_letters_join() {
        let (alone, joined) = (ids("\u{628}"), ids("\u{628}\u{628}\u{628}"));
        assert!(joined.len() >= 3 && !joined.contains(&0) && joined != alone.repeat(3));
    }

    #[test]
    fn no_letter_hides_in_a_latin_name() {
        for letter in ['\u{200b}', '\u{200d}', '\u{2060}', '\u{3164}', '\u{feff}', '\u{e0041}'] {
            assert!(shaped(&format!("a{letter}b")).width > shaped("ab").width + 0.1, "{letter:?}");
        }
    }

    #[test]
    fn any_mixture_of_scripts_is_shaped() {
        let mut random = fastrand::Rng::with_seed(1);
        let blocks = [
            '\0'..'\u{7f}',
            '\u{300}'..'\u{370}',
            '\u{590}'..'\u{700}',
            '\u{900}'..'\u{e80}',
            '\u{2000}'..'\u{2070}',
        ];
        for _ in 0..300 {
            let letter = |_| {
                let block = random.choice(&blocks).unwrap().clone();
                random.char(block)
            };
            assert!(shaped(&String::from_iter((0..20).map(letter))).width.is_finite());
        }
    }
}
