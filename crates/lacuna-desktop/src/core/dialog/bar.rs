//! The bar along the top edge, in a window, in full screen and on the direct display. The guest can paint a false dialog
//! or a false bar, but only below this one.

use anyhow::Result;
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::{OverallLevel, SessionLevels};

use super::Choice;
use super::panel::{BLUE, Colour, GREY, INK, Panel, WHITE};
use crate::canvas::DialogImage;
use crate::core::command::{Command, CommandEntry};

/// The bar is laid out this high, and then shrunk, so that its text is smaller than a dialog's.
const HEIGHT: u32 = 32;
const BASELINE: u32 = 23;
const MARGIN: u32 = 12;
const PADDING: u32 = 10;
const LABEL: Colour = [0xe4, 0xec, 0xff];
const KEY: Colour = [0x8f, 0xb8, 0xf0];
const HOVERED: Colour = [0x3a, 0x40, 0x50];
const CONFIRMED: Colour = [0xcf, 0xe2, 0xff];
const GREEN: Colour = [0x1b, 0x7a, 0x48];
const AMBER: Colour = [0xf5, 0xc2, 0x11];
const CRIMSON: Colour = [0xd0, 0x20, 0x40];

/// All that the bar says. The help repeats it, since a narrow bar leaves some out.
#[derive(Clone)]
pub struct Bar {
    pub levels: SessionLevels,
    pub network: String,
    pub is_asking: bool,
    /// These follow the levels, as far as they fit.
    pub states: Vec<String>,
    /// The first comes before the buttons' keys and names, and the others after.
    pub hints: Vec<String>,
    /// Those that this session can carry out.
    pub commands: Vec<&'static CommandEntry>,
    pub hovered: Option<Command>,
    /// For a moment, it takes the place of all between the level and the buttons.
    pub confirmation: Option<String>,
}

pub struct PaintedBar(Panel);

impl PaintedBar {
    pub fn image(&self) -> &DialogImage {
        &self.0.overlay
    }

    /// `position` is in the window's pixels.
    pub fn command_at(&self, position: [f64; 2]) -> Option<Command> {
        if let Choice::Run(command) = self.0.choice_at(position)? { Some(command) } else { None }
    }
}

/// A button, or with no command the words before the buttons.
struct Button {
    command: Option<Command>,
    key: &'static str,
    label: &'static str,
}

impl Button {
    fn label_offset(&self, panel: &Panel) -> u32 {
        let is_pair = !self.key.is_empty() && !self.label.is_empty();
        PADDING + panel.width_of(self.key) + if is_pair { 6 } else { 0 }
    }

    fn width(&self, panel: &Panel) -> u32 {
        self.label_offset(panel) + panel.width_of(self.label) + PADDING
    }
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
pub(super) fn unsealed_channels(levels: &SessionLevels) -> String {
    let groups = [("exposed", &levels.exposed), ("scrubbed", &levels.scrubbed)];
    let groups = groups.into_iter().filter(|(_, names)| !names.is_empty());
    Vec::from_iter(groups.map(|(level, names)| format!("{level}: {}", names.join(", "))))
        .join("   ")
}

impl Bar {
    /// The rows of buttons that it can show, the widest first. The last leads to the help, which has them all.
    fn button_rows(&self) -> Vec<Vec<Button>> {
        if self.is_asking {
            return vec![Vec::new()];
        }
        let buttons = |has_keys| {
            self.commands.iter().map(move |it| Button {
                command: Some(it.command),
                key: if has_keys { it.letter } else { "" },
                label: it.label,
            })
        };
        let modifiers = Button { command: None, key: "Ctrl+Alt +", label: "" };
        let menu = |key| vec![Button { command: Some(Command::Help), key, label: "Menu" }];
        let with_keys = [modifiers].into_iter().chain(buttons(true)).collect();
        vec![with_keys, buttons(false).collect(), menu("Ctrl+Alt+H"), menu("")]
    }

    /// Returns the texts and the buttons that fit. What bears on privacy gives way only to the menu.
    fn lay_out(&self, panel: &Panel, room: u32) -> (Vec<(String, Colour)>, Vec<Button>) {
        let width = |row: &Vec<Button>| row.iter().map(|it| it.width(panel)).sum::<u32>();
        let mut rows = self.button_rows();
        let least = rows.pop().unwrap_or_default();
        let mut room = room.saturating_sub(width(&least));
        let (network, channels) =
            (format!("network: {}", self.network), unsealed_channels(&self.levels));
        let first = panel.start_of(format!("{network}     {channels}").trim_end(), room);
        room = room.saturating_sub(panel.width_of(&first));
        let mut texts = vec![(first, WHITE)];
        let mut add = |text: &String, ink, room: &mut u32| {
            if let Some(rest) = room.checked_sub(panel.width_of(text) + 2 * MARGIN) {
                *room = rest;
                texts.push((text.clone(), ink));
            }
        };
        self.states.iter().for_each(|text| add(text, WHITE, &mut room));
        self.hints.iter().take(1).for_each(|text| add(text, GREY, &mut room));
        room += width(&least);
        let buttons = rows.into_iter().find(|row| width(row) <= room).unwrap_or(least);
        room = room.saturating_sub(width(&buttons));
        self.hints.iter().skip(1).for_each(|text| add(text, GREY, &mut room));
        (texts, buttons)
    }

    pub fn paint(&self, size: Size) -> Result<PaintedBar> {
        let mut panel = Panel::stretched(size, HEIGHT, if self.is_asking { BLUE } else { INK })?;
        let (word, [background, ink]) = verdict(&self.levels);
        let badge = Rect { x: 4, y: 3, width: panel.width_of(word) + 2 * MARGIN, height: 26 };
        panel.fill(badge, background);
        panel.write(word, [badge.x + MARGIN, BASELINE], ink);

        let mut left = badge.right() + MARGIN;
        let (texts, buttons) = self.lay_out(&panel, panel.width.saturating_sub(left + MARGIN));
        let mut right = panel.width;
        for button in buttons.iter().rev() {
            let width = button.width(&panel);
            let Some(x) = right.checked_sub(width).filter(|x| *x >= badge.right()) else { break };
            let area = Rect { x, y: 0, width, height: HEIGHT };
            if button.command.is_some() && button.command == self.hovered {
                panel.fill(area, HOVERED);
            }
            if let Some(command) = button.command {
                panel.fill(Rect { x, y: 6, width: 2, height: 20 }, HOVERED);
                panel.offer(area, Choice::Run(command));
            }
            panel.write(button.key, [x + PADDING, BASELINE], KEY);
            panel.write(button.label, [x + button.label_offset(&panel), BASELINE], LABEL);
            right = x;
        }
        if let Some(words) = &self.confirmation {
            let words = panel.start_of(words, right.saturating_sub(left + MARGIN));
            let width = panel.width_of(&words) + 2 * PADDING;
            panel.fill(Rect { x: left, width, ..badge }, CONFIRMED);
            panel.write(&words, [left + PADDING, BASELINE], INK);
            return Ok(PaintedBar(panel));
        }
        for (text, ink) in texts {
            panel.write(&text, [left, BASELINE], ink);
            left += panel.width_of(&text) + 2 * MARGIN;
        }
        Ok(PaintedBar(panel))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::command::COMMANDS;

    fn levels(is_private: bool, exposed: &[&str], scrubbed: &[&str]) -> SessionLevels {
        let [exposed, scrubbed] =
            [exposed, scrubbed].map(|names| names.iter().map(|it| (*it).into()).collect());
        SessionLevels { is_private, exposed, scrubbed }
    }

    fn bar(levels: &SessionLevels) -> Bar {
        Bar {
            levels: levels.clone(),
            network: "none".into(),
            is_asking: false,
            states: Vec::new(),
            hints: Vec::new(),
            commands: COMMANDS.iter().collect(),
            hovered: None,
            confirmation: None,
        }
    }

    fn painted(levels: &SessionLevels, size: Size, hints: &[&str]) -> Vec<u8> {
        let hints = hints.iter().map(|it| (*it).into()).collect();
        let image = Bar { hints, ..bar(levels) }.paint(size).unwrap().0.overlay;
        assert_eq!((image.size, image.pixels.len()), (size, size.whole().bytes()));
        image.pixels
    }

    /// From left to right, each with the first column at which it can be clicked.
    fn clickable(bar: &Bar, width: u32) -> Vec<(Command, u32)> {
        let painted = bar.paint(Size { width, height: 24 }).unwrap();
        let at = |x: u32| Some((painted.command_at([x.into(), 12.0])?, x));
        let mut commands = Vec::from_iter((0..width).filter_map(at));
        commands.dedup_by_key(|(command, _)| *command);
        commands
    }

    #[test]
    fn a_wide_bar_has_every_command_and_a_narrow_one_leads_to_the_help() {
        let bar = bar(&levels(true, &["display", "input", "audio"], &["memory", "disk"]));
        let commands =
            |bar: &Bar, width| Vec::from_iter(clickable(bar, width).into_iter().map(|it| it.0));
        for width in [1000, 1280, 3840] {
            assert_eq!(commands(&bar, width), Vec::from_iter(COMMANDS.iter().map(|it| it.command)));
        }
        for width in [320, 640] {
            assert_eq!(commands(&bar, width), [Command::Help]);
        }
        assert_eq!(commands(&Bar { is_asking: true, ..bar }, 1280), []);
    }

    #[test]
    fn a_confirmation_moves_no_button_and_leaves_the_level() {
        let plain = bar(&levels(false, &["memory"], &[]));
        let confirming = Bar { confirmation: Some("word ".repeat(99)), ..plain.clone() };
        for width in [320, 1280] {
            assert_eq!(clickable(&plain, width), clickable(&confirming, width));
            let count = |bar: &Bar, colour: Colour| {
                let image = bar.paint(Size { width, height: 24 }).unwrap().0.overlay;
                image.pixels.chunks(4).filter(|pixel| pixel[..3] == colour).count()
            };
            assert_eq!(count(&plain, CRIMSON), count(&confirming, CRIMSON));
            assert!(count(&confirming, CONFIRMED) > 1000);
        }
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
