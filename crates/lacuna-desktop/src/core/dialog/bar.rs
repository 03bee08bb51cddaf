//! The bar along the top edge, in a window, in full screen and on the direct display. The guest can paint a false dialog
//! or a false bar, but only below this one.

use anyhow::Result;
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::{OverallLevel, SessionLevels};

use super::panel::{BLUE, Colour, GREY, INK, Panel, WHITE};
use crate::canvas::DialogImage;

/// The bar is laid out this high, and then shrunk, so that its text is smaller than a dialog's.
const HEIGHT: u32 = 32;
const BASELINE: u32 = 23;
const MARGIN: u32 = 12;
const GREEN: Colour = [0x1b, 0x7a, 0x48];
const AMBER: Colour = [0xf5, 0xc2, 0x11];
const CRIMSON: Colour = [0xd0, 0x20, 0x40];

pub struct Bar<'a> {
    pub levels: &'a SessionLevels,
    pub is_asking: bool,
    /// These and then the hints go to the right, as far as they fit beside the levels.
    pub states: Vec<String>,
    pub hints: Vec<String>,
}

/// With its background and its ink.
fn verdict(levels: &SessionLevels) -> (&'static str, [Colour; 2]) {
    let level = levels.overall();
    let colours = match level {
        OverallLevel::NotPrivate => [CRIMSON, WHITE],
        OverallLevel::NotSealed => [AMBER, INK],
        OverallLevel::Sealed => [GREEN, WHITE],
    };
    (level.label(), colours)
}

/// The weakest come first, since a narrow window cuts the end off.
fn unsealed_channels(levels: &SessionLevels) -> String {
    let groups = [("exposed", &levels.exposed), ("scrubbed", &levels.scrubbed)];
    let groups = groups.into_iter().filter(|(_, names)| !names.is_empty());
    Vec::from_iter(groups.map(|(level, names)| format!("{level}: {}", names.join(", "))))
        .join("   ")
}

impl Bar<'_> {
    pub fn paint(&self, size: Size) -> Result<DialogImage> {
        let mut panel = Panel::stretched(size, HEIGHT, if self.is_asking { BLUE } else { INK })?;
        let (word, [background, ink]) = verdict(self.levels);
        let badge = Rect { x: 4, y: 3, width: panel.width_of(word) + 2 * MARGIN, height: 26 };
        panel.fill(badge, background);
        panel.write(word, [badge.x + MARGIN, BASELINE], ink);

        let left = badge.right() + MARGIN;
        let room = panel.width.saturating_sub(left);
        let channels = panel.start_of(&unsealed_channels(self.levels), room);
        panel.write(&channels, [left, BASELINE], WHITE);

        let mut room = room.saturating_sub(panel.width_of(&channels) + MARGIN);
        let mut shown = Vec::new();
        let states = self.states.iter().map(|text| (text, WHITE));
        for (text, ink) in states.chain(self.hints.iter().map(|text| (text, GREY))) {
            let width = panel.width_of(text) + 2 * MARGIN;
            if let Some(rest) = room.checked_sub(width) {
                room = rest;
                shown.push((text, ink, width));
            }
        }
        let mut x = panel.width + MARGIN;
        for (text, ink, width) in shown.into_iter().rev() {
            x -= width;
            panel.write(text, [x, BASELINE], ink);
        }
        Ok(panel.overlay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(is_private: bool, exposed: &[&str], scrubbed: &[&str]) -> SessionLevels {
        let [exposed, scrubbed] =
            [exposed, scrubbed].map(|names| names.iter().map(|it| (*it).into()).collect());
        SessionLevels { is_private, exposed, scrubbed }
    }

    fn painted(levels: &SessionLevels, size: Size, hints: &[&str]) -> Vec<u8> {
        let hints = hints.iter().map(|it| (*it).into()).collect();
        let image =
            Bar { levels, is_asking: false, states: Vec::new(), hints }.paint(size).unwrap();
        assert_eq!((image.size, image.pixels.len()), (size, size.whole().bytes()));
        image.pixels
    }

    #[test]
    fn only_a_private_session_with_every_channel_sealed_is_green() {
        for (levels, expected) in [
            (levels(true, &[], &[]), GREEN),
            (levels(true, &[], &["input"]), AMBER),
            (levels(true, &["console"], &[]), AMBER),
            (levels(false, &[], &[]), CRIMSON),
        ] {
            let pixels = painted(&levels, Size { width: 320, height: 24 }, &[]);
            let has = |colour: &Colour| pixels.chunks(4).any(|pixel| pixel[..3] == *colour);
            assert_eq!(Vec::from_iter([GREEN, AMBER, CRIMSON].into_iter().filter(has)), [expected]);
        }
    }

    #[test]
    fn it_names_each_channel_that_is_not_sealed_with_the_weakest_first() {
        let levels = levels(true, &["display", "input"], &["memory"]);
        assert_eq!(unsealed_channels(&levels), "exposed: display, input   scrubbed: memory");
    }

    #[test]
    fn it_has_exactly_its_size_and_a_hint_gives_way_to_the_levels() {
        let levels = levels(true, &["display", "input"], &["memory", "disk"]);
        let shows_hint = |width, height| {
            let size = Size { width, height };
            painted(&levels, size, &["a hint"]) != painted(&levels, size, &[])
        };
        let sizes = [(1, 0), (320, 24), (1001, 30), (3839, 42)];
        assert_eq!(
            sizes.map(|(width, height)| shows_hint(width, height)),
            [false, false, true, true]
        );
    }
}
