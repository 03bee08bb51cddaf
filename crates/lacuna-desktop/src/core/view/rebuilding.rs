//! Goes on after the window has lost its GPU or its surface, as at a suspend or an undocking.

use anyhow::{Error, Result};
use lacuna_protocol::desktop::ToMonitor;

use super::SessionView;

impl SessionView<'_> {
    /// The open dialogs stay as they are. If this fails, the warden starts another process.
    pub(super) fn rebuild(&mut self, cause: Error) -> Result<()> {
        let text = format!(
            "{cause}, and has started anew; its earlier picture may remain in video memory"
        );
        self.canvas.rebuild(&mut self.picture, cause)?;
        self.peers.warden.notice(text);
        self.canvas.gpu.scrub_free_memory()?;
        self.pixel_key.iter().try_for_each(|key| self.picture.set_key(key))?;
        self.peers.outbox.send(ToMonitor::Resend);
        self.show_dialogs()
    }
}
