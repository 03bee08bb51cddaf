//! What the title and the bar say. The guest can set neither.

use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_protocol::WindowPurpose;
use lacuna_protocol::token::times;

use super::SessionView;
use crate::canvas::bar_size;
use crate::core::command::COMMANDS;
use crate::core::dialog::Bar;
use crate::core::title::{self, OFFERING, PRINTING, Title, USING, title};

const CONFIRMATION_TIME: Duration = Duration::from_secs(4);

impl SessionView<'_> {
    fn question(&self) -> Option<Title> {
        (self.dialogs.using.as_ref().map(|_| USING))
            .or(self.dialogs.reviewing.as_ref().map(|_| OFFERING))
            .or(self.dialogs.question.as_ref().map(|_| PRINTING))
    }

    fn title(&self) -> Title {
        let is_in_module = self.peers.private_input.is_some();
        let usual = title(self.settings.purpose, self.holder, is_in_module, self.has_focus);
        self.question().unwrap_or(usual)
    }

    fn key_uses(&self) -> Option<String> {
        (self.key_uses > 0).then(|| format!("Keys used {}", times(self.key_uses)))
    }

    pub(super) fn bar(&self) -> Bar {
        let (settings, (state, advice)) = (&self.settings, self.title());
        let is_asking = self.question().is_some();
        // Full screen hides the title, so the bar repeats all of it that bears on privacy.
        let is_notable =
            is_asking || self.holder.is_some() || settings.purpose == WindowPurpose::Primary;
        let advice = advice.map(String::from);
        let hints = match settings.terminals {
            None => Vec::from_iter(advice.filter(|_| is_notable)),
            Some(terminals) => {
                let way_back = terminals.desktop.map(|it| format!("Ctrl+Alt+F{it}: your desktop"));
                let own = format!("Ctrl+Alt+F{}: back here", terminals.own);
                [way_back, Some(own)].into_iter().flatten().collect()
            }
        };
        Bar {
            levels: settings.levels.clone(),
            network: settings.network.clone(),
            is_asking,
            states: is_notable.then(|| state.into()).into_iter().chain(self.key_uses()).collect(),
            hints,
            commands: COMMANDS.iter().filter(|it| self.refusal(it.command).is_none()).collect(),
            hovered: self.hovered,
            confirmation: self.confirmation.as_ref().map(|(words, _)| words.clone()),
        }
    }

    pub(super) fn show_status(&mut self) -> Result<()> {
        self.window.set_title(&title::text(self.key_uses().as_deref(), self.title()));
        self.bar_size = bar_size(self.canvas.size(), self.window.scale());
        let bar = self.painted_bar.insert(self.bar().paint(self.bar_size)?);
        if !self.is_asleep {
            self.canvas.set_bar(bar.image());
        }
        self.window.request_redraw();
        Ok(())
    }

    pub(super) fn confirm(&mut self, words: String) -> Result<()> {
        self.confirmation = Some((words, Instant::now() + CONFIRMATION_TIME));
        self.show_status()
    }

    /// `None` if the pointer has left the window.
    pub(super) fn hover(&mut self, position: Option<[f64; 2]>) -> Result<()> {
        let hovered =
            self.painted_bar.as_ref().zip(position).and_then(|(bar, at)| bar.command_at(at));
        if std::mem::replace(&mut self.hovered, hovered) == hovered {
            Ok(())
        } else {
            self.show_status()
        }
    }
}
