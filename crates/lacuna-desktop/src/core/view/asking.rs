//! The window's dialogs, and what follows from the user's decisions.

use std::sync::atomic::Ordering;

use anyhow::Result;
use lacuna_protocol::{ProcessEvent, WindowPurpose};

use super::{Peers, SessionView};
use crate::core::agent_client::TransferRequest;
use crate::core::dialog::{CloseDialog, Decision, HelpDialog, ReviewDialog, StartDialog};
use crate::display::Flow;

impl SessionView<'_> {
    pub(super) fn show_uses(&mut self) -> Result<()> {
        let uses = std::mem::take(&mut *self.peers.agent_service.uses.lock());
        self.key_uses += uses.0.values().sum::<u64>();
        self.dialogs.notes.add_uses(uses);
        if !self.has_focus {
            self.window.request_attention(false);
        }
        self.show_dialogs()
    }

    pub(super) fn show_dialogs(&mut self) -> Result<()> {
        self.show_status()?;
        if let Some(help) = self.dialogs.help.take() {
            self.dialogs.help = Some(HelpDialog { bar: self.bar(), ..help });
        }
        self.dialogs.paint(self.window.scale(), self.guest_area().size())?;
        if !self.is_asleep {
            self.canvas.set_overlay(self.dialogs.overlay());
        }
        Ok(())
    }

    pub(super) fn end_start_if(&mut self, is_over: impl Fn(&StartDialog) -> bool) -> Result<()> {
        self.dialogs.starting.take_if(|it| is_over(it)).map_or(Ok(()), |_| self.show_dialogs())
    }

    /// Called when the user types or clicks in the guest.
    pub(super) fn drop_read_notes(&mut self) -> Result<()> {
        if self.dialogs.notes.drop_if_read() { self.show_dialogs() } else { Ok(()) }
    }

    pub(super) fn begin_asking(&mut self) -> Result<()> {
        self.release_all();
        (self.dialogs.help, self.confirmation) = (None, None);
        if !self.has_focus {
            self.window.request_attention(true);
        }
        self.show_dialogs()
    }

    /// The user has closed the window.
    pub(super) fn ask_about_closing(&mut self) -> Result<()> {
        let has_program =
            matches!(self.settings.purpose, WindowPurpose::Document | WindowPurpose::Program);
        if !self.dialogs.reviewing.as_mut().is_some_and(ReviewDialog::ask_to_discard) {
            self.dialogs.closing = Some(if self.can_review || has_program {
                self.closing
            } else {
                CloseDialog::Losing
            });
        }
        self.begin_asking()
    }

    pub(super) fn apply(&mut self, decision: Option<Decision>) -> Result<Flow> {
        let Peers { agent_service, transfers, .. } = self.peers;
        match decision {
            Some(Decision::Run(command)) => self.run(command)?,
            Some(Decision::EndSession) => return Ok(Flow::End),
            Some(Decision::Close { by_force }) => {
                self.closing = if by_force { CloseDialog::Losing } else { CloseDialog::Again };
                self.peers.warden.link.send(&ProcessEvent::Close { by_force })?;
            }
            Some(Decision::Consent(consent)) => {
                self.dialogs.restart_delay();
                agent_service.consent(consent)
            }
            Some(Decision::Chosen(button)) => {
                self.peers.warden.link.send(&ProcessEvent::Chosen(button))?
            }
            Some(Decision::StopTransfer) => {
                agent_service.stops_saving.store(true, Ordering::Release)
            }
            Some(Decision::Transfer(review, transfer)) => {
                agent_service.stops_saving.store(false, Ordering::Release);
                let _ending = transfers.send(TransferRequest::Transfer(review, transfer));
            }
            Some(Decision::Conclude(review, rest)) => {
                self.dialogs.reviewing = None;
                self.dialogs.restart_delay();
                let _ending = transfers.send(TransferRequest::Conclude(review, rest));
            }
            None => {}
        }
        self.show_dialogs().map(|()| Flow::Continue)
    }
}
