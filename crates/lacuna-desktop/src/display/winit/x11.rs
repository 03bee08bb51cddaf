//! The clipboard under X11.

use std::time::Duration;

use anyhow::{Context, Result};

use super::CLIPBOARD_TIMEOUT;
use crate::display::Clipboard;

/// It connects when it is first used.
#[derive(Default)]
pub struct X11Clipboard(Option<x11_clipboard::Clipboard>);

impl X11Clipboard {
    fn connected(&mut self) -> Result<&x11_clipboard::Clipboard> {
        let clipboard = self.0.take().map_or_else(x11_clipboard::Clipboard::new, Ok);
        Ok(self.0.insert(clipboard.context("cannot reach the X server")?))
    }
}

impl Clipboard for X11Clipboard {
    fn read(&mut self) -> Result<Vec<u8>> {
        let clipboard = self.connected()?;
        let atoms = &clipboard.getter.atoms;
        clipboard
            .load(atoms.clipboard, atoms.utf8_string, atoms.property, CLIPBOARD_TIMEOUT)
            .context("the host's gives no text")
    }

    fn write(&mut self, text: String) -> Result<()> {
        let clipboard = self.connected()?;
        let atoms = &clipboard.setter.atoms;
        Ok(clipboard.store(atoms.clipboard, atoms.utf8_string, text)?)
    }
}

impl Drop for X11Clipboard {
    /// The library tells its thread to end, and does not wait for it. The wipe would take that thread's heap away.
    fn drop(&mut self) {
        if self.0.take().is_some() {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}
