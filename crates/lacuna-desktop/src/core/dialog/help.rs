//! The help, which is also the bar's menu: the session's state in full, and each command with its keys.

use anyhow::Result;
use lacuna_protocol::OverallLevel;
use lacuna_protocol::desktop::{Rect, Size};

use super::Choice;
use super::bar::{Bar, unsealed_channels};
use super::panel::{BLUE, FAINT, GREY, INK, LINE, Panel, wrap};
use crate::core::command::Command;

const WIDTH: u32 = 720;
const MARGIN: u32 = 24;
const ROW: u32 = 46;

pub struct HelpDialog {
    pub bar: Bar,
    pub has_full_screen_key: bool,
}

impl HelpDialog {
    fn state(&self) -> Vec<String> {
        let Bar { levels, network, states, hints, .. } = &self.bar;
        let level = match levels.overall() {
            OverallLevel::Sealed => "Every channel that this session uses is sealed.".into(),
            level => format!("{}, and `lacuna doctor` says why.", level.label()),
        };
        let own = [level, unsealed_channels(levels), format!("network: {network}")];
        own.iter().chain(states).chain(hints).filter(|it| !it.is_empty()).cloned().collect()
    }

    pub(super) fn paint(&self, scale: f64, window: Size) -> Result<Panel> {
        let others = [
            Some("A file that you put in the session's ~/Host is offered to the host at once."),
            self.has_full_screen_key.then_some("Ctrl+Alt+F enters or leaves full screen."),
            Some("Ctrl+Alt+Shift+Backspace ends the session at once, and saves nothing."),
        ];
        let others = Vec::from_iter(others.into_iter().flatten().map(String::from));
        let state = self.state();
        let [state, others] =
            [wrap(&state, WIDTH - 2 * MARGIN)?, wrap(&others, WIDTH - 2 * MARGIN)?];
        let height = |rows: &[(u32, &str)]| rows.last().map_or(0, |(y, _)| y + LINE);
        let commands = self.bar.commands.iter().filter(|it| it.command != Command::Help);
        let rows = Vec::from_iter(commands.zip((height(&state) + 76..).step_by(ROW as usize)));
        let others_y = rows.last().map_or(0, |(_, y)| *y) + ROW + 24;
        let size = Size { width: WIDTH, height: others_y + height(&others) + 52 };

        let mut panel = Panel::new(size, scale, window)?;
        panel.heading_at("This session", [MARGIN, 44]);
        state.iter().for_each(|(y, row)| panel.write(row, [MARGIN, y + 80], INK));
        for (entry, y) in rows {
            let area = Rect { x: MARGIN, y, width: 130, height: 40 };
            panel.button(area, entry.label, GREY, Choice::Run(entry.command));
            panel.write(&format!("Ctrl+Alt+{}", entry.letter), [170, y + 26], FAINT);
            panel.write(entry.purpose, [276, y + 26], INK);
        }
        others.iter().for_each(|(y, row)| panel.write(row, [MARGIN, y + others_y], INK));
        let close = Rect { x: WIDTH - MARGIN - 140, y: size.height - 60, width: 140, height: 40 };
        panel.button(close, "Close (Esc)", BLUE, Choice::No);
        Ok(panel)
    }
}
