//! While the host sleeps, the renderer has no picture, key or dialog, since a driver may save video memory to a file.

use anyhow::Result;
use lacuna_protocol::desktop::ToMonitor;

use super::SessionView;

impl SessionView<'_> {
    pub fn sleep(&mut self) {
        if !std::mem::replace(&mut self.is_asleep, true)
            && let Err(error) = self.canvas.scrub()
        {
            self.peers.warden.notice(format!("before the suspend: {error:#}"));
        }
    }

    pub fn wake(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_asleep) {
            return Ok(());
        }
        self.dialogs.restart_delay();
        // The GPU may not have survived the suspend.
        if let Err(cause) = self.pixel_key.iter().try_for_each(|key| self.canvas.set_key(key)) {
            return self.rebuild(cause);
        }
        self.peers.outbox.send(ToMonitor::Resend);
        self.show_dialogs()
    }
}
