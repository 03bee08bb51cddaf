//! The window's dialogs, and what follows from the user's decisions.

use std::sync::atomic::Ordering;

use anyhow::Result;
use lacuna_protocol::token::times;
use lacuna_protocol::{ProcessEvent, Purpose};
use winit::window::UserAttentionType;

use super::{Course, View};
use crate::transfers::TransferRequest;
use crate::window::dialog::{Closing, Decision, Reviewing};
use crate::window::title::{OFFERING, USING, title};

impl View<'_> {
    pub(super) fn show_title(&self) {
        let state = match (&self.dialogs.using, &self.dialogs.reviewing) {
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
        let uses = std::mem::take(&mut *self.ties.transfers.agent_service.uses.lock());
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

    /// The user has closed the window.
    pub(super) fn ask_about_closing(&mut self) -> Result<()> {
        let has_program = matches!(self.habits.purpose, Purpose::Document | Purpose::Program);
        if !self.dialogs.reviewing.as_mut().is_some_and(Reviewing::ask_to_forget) {
            self.dialogs.closing =
                Some(if self.can_review || has_program { self.closing } else { Closing::Losing });
        }
        self.begin_asking()
    }

    pub(super) fn carry_out(&mut self, decision: Option<Decision>) -> Result<Course> {
        let transfers = self.ties.transfers;
        match decision {
            Some(Decision::EndSession) => return Ok(Course::End),
            Some(Decision::Close { by_force }) => {
                self.closing = if by_force { Closing::Losing } else { Closing::Again };
                self.ties.warden.link.send(&ProcessEvent::Close { by_force })?;
            }
            Some(Decision::Consent(consent)) => transfers.agent_service.consent(consent),
            Some(Decision::StopTransfer) => {
                transfers.agent_service.stops_saving.store(true, Ordering::Release)
            }
            Some(Decision::Transfer(review, transfer)) => {
                transfers.agent_service.stops_saving.store(false, Ordering::Release);
                let _ending = transfers.queue.send(TransferRequest::Transfer(review, transfer));
            }
            Some(Decision::Conclude(review, rest)) => {
                self.dialogs.reviewing = None;
                let _ending = transfers.queue.send(TransferRequest::Conclude(review, rest));
            }
            None => {}
        }
        self.show_dialogs().map(|()| Course::Continue)
    }

    pub(super) fn use_clipboard(&self, request: TransferRequest) {
        match self.habits.allows_clipboard {
            true => _ = self.ties.transfers.queue.send(request),
            false => self
                .ties
                .warden
                .notice("the clipboard is exposed, and --require rules that out".into()),
        }
    }
}
