//! Asks for the passphrase of a key or an image, which this process never reads.

use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use lacuna_protocol::{Descriptor, MessageBox};

use crate::host::display::WindowSystem;
use crate::process::{MessageBoxWindow, MonitorProcess};
use crate::ui::message::harmless;
use crate::ui::prompt::{Echo, Prompt};
use crate::ui::{queue, terminal};

pub struct PassphraseAsker<'a> {
    path: &'a Path,
    /// It keeps the terminal's settings until the monitor has read the line.
    prompt: Option<Prompt<'a>>,
    has_asked: bool,
    monitor: &'a MonitorProcess,
    prefers_window: bool,
}

impl<'a> PassphraseAsker<'a> {
    pub fn new(
        path: &'a Path,
        monitor: &'a MonitorProcess,
        has_window: bool,
        has_terminal: bool,
    ) -> Self {
        let prefers_window = queue::is_in_window() || has_window && !has_terminal;
        Self { path, prompt: None, has_asked: false, monitor, prefers_window }
    }

    /// Returns where the passphrase waits.
    pub fn ask(&mut self) -> Result<Descriptor> {
        let again =
            if std::mem::replace(&mut self.has_asked, true) { "That was wrong. " } else { "" };
        let question = format!("{again}Passphrase for {}:", self.path.display());
        if !self.prefers_window && terminal::open().is_ok_and(terminal::is_in_foreground) {
            self.prompt = None;
            let prompt = self.prompt.insert(Prompt::open(self.monitor.as_fd(), Echo::Off)?);
            return prompt.ask_for_another(&question);
        }
        if WindowSystem::of_host().is_none() {
            bail!("it needs a passphrase, and there is neither a terminal nor a display to ask on");
        }
        let (reader, writer) = std::io::pipe()?;
        let message_box = MessageBox {
            heading: "Unlock this file?".into(),
            lines: vec![harmless(&question)],
            buttons: ["Don't start", "Unlock"].map(Into::into).into(),
            permille: None,
        };
        let window = MessageBoxWindow::with_passphrase(message_box, writer)?;
        ensure!(window.choice()? > 0, queue::Declined);
        Ok(Descriptor::new(reader))
    }
}
