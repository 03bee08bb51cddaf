//! What the title and the bar say. The guest can set neither.

use anyhow::Result;
use lacuna_protocol::WindowPurpose;
use lacuna_protocol::token::times;

use super::SessionView;
use crate::canvas::bar_size;
use crate::core::dialog::Bar;
use crate::core::title::{self, OFFERING, USING, title};

impl SessionView<'_> {
    pub(super) fn show_status(&mut self) -> Result<()> {
        let (settings, is_in_module) = (&self.settings, self.peers.private_input.is_some());
        let question = self.dialogs.using.as_ref().map(|_| USING);
        let question = question.or(self.dialogs.reviewing.as_ref().map(|_| OFFERING));
        let usual = title(settings.purpose, self.holder, is_in_module, self.has_focus);
        let (state, advice) = question.unwrap_or(usual);
        let uses = (self.key_uses > 0).then(|| format!("Keys used {}", times(self.key_uses)));
        self.window.set_title(&title::text(uses.as_deref(), (state, advice)));

        // Full screen hides the title, so the bar repeats all of it that bears on privacy.
        let is_notable = question.is_some()
            || self.holder.is_some()
            || settings.purpose == WindowPurpose::Primary;
        let states = is_notable.then(|| state.into()).into_iter().chain(uses).collect();
        let advice = advice.map(String::from);
        let hints = match settings.terminals {
            None => Vec::from_iter(advice.filter(|_| is_notable)),
            Some(terminals) => {
                let way_back = terminals.desktop.map(|it| format!("Ctrl+Alt+F{it}: your desktop"));
                let own = format!("Ctrl+Alt+F{}: back here", terminals.own);
                let hints = [way_back, Some("Ctrl+Alt+Q: close".into()), advice, Some(own)];
                hints.into_iter().flatten().collect()
            }
        };
        let bar = Bar { levels: &settings.levels, is_asking: question.is_some(), states, hints };
        self.bar_size = bar_size(self.canvas.size(), self.window.scale());
        if !self.is_asleep {
            self.canvas.set_bar(&bar.paint(self.bar_size)?);
        }
        self.window.request_redraw();
        Ok(())
    }
}
