//! The window's dialogs, and what follows from the user's decisions.

use std::sync::atomic::Ordering;

use anyhow::Result;
use lacuna_protocol::liaison::Request;
use lacuna_protocol::token::times;
use winit::window::UserAttentionType;

use super::{Course, View};
use crate::errands::Errand;
use crate::window::dialog::Decision;
use crate::window::title::{OFFERING, USING, title};

impl View<'_> {
    pub(super) fn show_title(&self) {
        let state = match (&self.dialogs.using, &self.dialogs.saving) {
            (Some(_), _) => USING,
            (None, Some(_)) => OFFERING,
            (None, None) => title(self.habits.purpose, self.usb, self.has_focus),
        };
        self.window.set_title(&match self.key_uses {
            0 => state.into(),
            count => format!("Keys used {} - {state}", times(count)),
        });
    }

    pub(super) fn show_uses(&mut self) -> Result<()> {
        let uses = std::mem::take(&mut *self.ties.errands.liaison.uses.lock());
        self.key_uses += uses.0.values().sum::<u64>();
        self.dialogs.notes.add_uses(uses);
        if !self.has_focus {
            self.window.request_user_attention(Some(UserAttentionType::Informational));
        }
        self.show_dialogs()
    }

    pub(super) fn show_dialogs(&mut self) -> Result<()> {
        self.dialogs.paint(self.window.scale_factor(), self.canvas.size())?;
        self.canvas.set_overlay(self.dialogs.overlay());
        self.show_title();
        self.window.request_redraw();
        Ok(())
    }

    /// The user has turned to the guest.
    pub(super) fn drop_read_notes(&mut self) -> Result<()> {
        if self.dialogs.notes.drop_if_read() { self.show_dialogs() } else { Ok(()) }
    }

    pub(super) fn begin_asking(&mut self) -> Result<()> {
        self.release_all();
        if !self.has_focus {
            self.window.request_user_attention(Some(UserAttentionType::Critical));
        }
        self.show_dialogs()
    }

    pub(super) fn carry_out(&mut self, decision: Option<Decision>) -> Result<Course> {
        let errands = self.ties.errands;
        match (decision, &self.dialogs.saving) {
            (Some(Decision::EndSession), _) if std::mem::take(&mut self.has_running_program) => {
                errands.liaison.tell(&Request::Quit)
            }
            (Some(Decision::EndSession), _) => return Ok(Course::End),
            (Some(Decision::Refuse(verdict)), _) => errands.liaison.answer(verdict),
            (Some(Decision::Consent(consent)), _) => errands.liaison.consent(consent),
            (Some(Decision::StopSaving), _) => {
                errands.liaison.stops_saving.store(true, Ordering::Release)
            }
            (Some(Decision::Save { path, may_replace }), Some(saving)) => {
                errands.liaison.stops_saving.store(false, Ordering::Release);
                let _ending = errands.queue.send(Errand::Save {
                    offer: saving.offer.clone(),
                    path,
                    may_replace,
                });
            }
            _ => {}
        }
        self.show_dialogs().map(|()| Course::Continue)
    }

    pub(super) fn use_clipboard(&self, errand: Errand) {
        match self.habits.allows_clipboard {
            true => _ = self.ties.errands.queue.send(errand),
            false => self
                .ties
                .warden
                .notice("the clipboard is exposed, and --require rules that out".into()),
        }
    }
}
