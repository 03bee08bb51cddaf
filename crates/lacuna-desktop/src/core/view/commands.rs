//! Carries out the commands of the bar, of the help and of their keys.

use std::time::Instant;

use anyhow::Result;
use lacuna_protocol::ProcessEvent;

use super::SessionView;
use crate::core::agent_client::TransferRequest;
use crate::core::command::Command;
use crate::core::dialog::HelpDialog;

impl SessionView<'_> {
    /// Why this session can never carry the command out. The bar then has no button for it.
    pub(super) fn refusal(&self, command: Command) -> Option<&'static str> {
        let terminals = self.settings.terminals;
        Some(match command {
            Command::Copy | Command::Paste if terminals.is_some() => {
                "--display direct has no desktop, and so no clipboard of the host's"
            }
            Command::Copy | Command::Paste if !self.settings.allows_clipboard => {
                "the clipboard would be exposed, and --require rules that out"
            }
            Command::SendFile if terminals.is_some_and(|it| it.desktop.is_none()) => {
                "there is no desktop on which to choose a file; run `lacuna send FILE` on another terminal"
            }
            _ => return None,
        })
    }

    pub(super) fn run(&mut self, command: Command) -> Result<()> {
        if self.dialogs.has_question() && command != Command::End {
            return Ok(());
        }
        let had_help = self.dialogs.help.take().is_some();
        if let Some(refusal) = self.refusal(command) {
            self.peers.warden.notice(refusal.into());
            return self.note(refusal);
        }
        let (transfers, warden) = (self.peers.transfers, &self.peers.warden.link);
        match command {
            Command::Copy => _ = transfers.send(TransferRequest::Copy(Instant::now())),
            Command::Paste => _ = transfers.send(TransferRequest::Paste(Instant::now())),
            Command::SendFile => {
                warden.send(&ProcessEvent::WantsChooser)?;
                if let Some((own, Some(desktop))) =
                    self.settings.terminals.map(|it| (it.own, it.desktop))
                {
                    self.dialogs.notes.add(format!(
                        "choose the file on your desktop. Ctrl+Alt+F{desktop} leads there, and Ctrl+Alt+F{own} back here"
                    ));
                }
            }
            Command::Save => warden.send(&ProcessEvent::WantsReview)?,
            Command::Help if had_help => {}
            Command::Help => {
                self.release_all();
                let has_full_screen_key = self.settings.terminals.is_none();
                self.dialogs.help = Some(HelpDialog { bar: self.bar(), has_full_screen_key });
            }
            Command::End => return self.ask_about_closing(),
        }
        self.show_dialogs()
    }
}
