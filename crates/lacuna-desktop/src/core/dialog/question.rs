//! A question of the warden's, in a session's window.

use anyhow::Result;
use lacuna_protocol::MessageBox;
use lacuna_protocol::desktop::Size;

use super::Choice;
use super::delay::InputDelay;
use super::message_box::PaintedMessageBox;
use super::panel::Panel;

pub struct QuestionDialog {
    content: MessageBox,
    pub(super) delay: InputDelay,
}

impl QuestionDialog {
    pub fn new(content: MessageBox) -> Self {
        Self { content, delay: InputDelay::begin() }
    }

    /// Returns the button's index.
    pub(super) fn choose(&mut self, choice: Choice) -> Option<usize> {
        self.delay.is_over().then_some(match choice {
            Choice::Button(index) => index,
            Choice::Yes => self.content.buttons.len().saturating_sub(1),
            _ => 0,
        })
    }

    pub(super) fn paint(&self, scale: f64, window: Size) -> Result<Panel> {
        Ok(PaintedMessageBox::new(&self.content, None, scale, window)?.0)
    }
}
