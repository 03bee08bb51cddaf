//! Asks whether the guest may use a token's key.

use anyhow::Result;
use lacuna_base::text::harmless;
use lacuna_protocol::agent_service::Consent;
use lacuna_protocol::desktop::{Rect, Size};
use lacuna_protocol::token::KeyUsage;

use super::Choice;
use super::delay::InputDelay;
use super::panel::{BLUE, GREY, INK, Panel};

const BUTTON: Rect = Rect { x: 24, y: 144, width: 176, height: 40 };

pub struct KeyUseDialog {
    usage: KeyUsage,
    pub(super) delay: InputDelay,
}

impl KeyUseDialog {
    pub fn new(usage: KeyUsage) -> Self {
        Self { usage, delay: InputDelay::begin() }
    }

    pub(super) fn choose(&mut self, choice: Choice) -> Option<Consent> {
        self.delay.is_over().then_some(match choice {
            Choice::Yes => Consent::Yes,
            Choice::NoToAll => Consent::NoToAll,
            _ => Consent::No,
        })
    }

    pub(super) fn paint(&self, scale: f64, window: Size) -> Result<Panel> {
        let KeyUsage { token, operation } = &self.usage;
        let mut panel = Panel::new(Size { width: 600, height: 204 }, scale, window)?;
        panel.heading("Let the session use this key once?", 48);
        panel.write_centred(&panel.fitted(&harmless(token), 552), 84, INK);
        panel.write_centred(&format!("to {} ({})", operation.verb(), operation.scheme()), 112, INK);
        panel.button(BUTTON, "No to all", GREY, Choice::NoToAll);
        panel.button(Rect { x: 212, ..BUTTON }, "Refuse (Esc)", GREY, Choice::No);
        panel.button(Rect { x: 400, ..BUTTON }, "Allow (Enter)", BLUE, Choice::Yes);
        Ok(panel)
    }
}
