//! The bar along the top of the direct display. It stands in for a window's title: the guest can paint a false dialog,
//! but cannot reach the bar.

use anyhow::Result;
use lacuna_protocol::desktop::Size;
use lacuna_protocol::direct::Terminals;

use super::panel::{BLUE, GREY, INK, Panel, WHITE};
use crate::canvas::DialogImage;
use crate::core::title::{OFFERING, USING};

/// The bar is laid out this high, and then shrunk, so that its text is smaller than a dialog's.
const HEIGHT: u32 = 32;
const BASELINE: u32 = 23;
const MARGIN: u32 = 12;

pub fn paint_bar(title: &str, terminals: Terminals, size: Size) -> Result<DialogImage> {
    let width = (size.width * HEIGHT / size.height.max(1)).max(1);
    let layout = Size { width, height: HEIGHT };
    let mut panel = Panel::new(layout, f64::MAX, size)?;
    let is_asking = [OFFERING, USING].iter().any(|question| title.contains(question));
    panel.fill(layout.whole(), if is_asking { BLUE } else { INK });
    panel.write(title, [MARGIN, BASELINE], WHITE);

    let way_back = terminals.desktop.map(|it| format!("Ctrl+Alt+F{it}: your desktop"));
    let own = format!("Ctrl+Alt+F{}: back here", terminals.own);
    let (mut right, left) = (width.saturating_sub(MARGIN), panel.width_of(title) + 3 * MARGIN);
    for hint in way_back.into_iter().chain(["Ctrl+Alt+Q: close".into(), own]) {
        let Some(x) = right.checked_sub(panel.width_of(&hint)).filter(|x| *x > left) else { break };
        panel.write(&hint, [x, BASELINE], GREY);
        right = x - 2 * MARGIN;
    }
    Ok(DialogImage { is_modal: false, ..panel.overlay })
}
