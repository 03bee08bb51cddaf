//! The clipboard under X11.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{CLIPBOARD_TIMEOUT, PNG};
use crate::display::{Clipboard, ClipboardKind};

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
    fn read(&mut self, kind: ClipboardKind) -> Result<Vec<u8>> {
        let clipboard = self.connected()?;
        let atoms = &clipboard.getter.atoms;
        let target = match kind {
            ClipboardKind::Text => atoms.utf8_string,
            ClipboardKind::Png => clipboard.getter.get_atom(PNG)?,
        };
        match clipboard.load(atoms.clipboard, target, atoms.property, CLIPBOARD_TIMEOUT) {
            // xclip answers with what it has, whatever is asked for.
            Err(x11_clipboard::error::Error::UnexpectedType(_)) => Ok(Vec::new()),
            loaded => loaded.context("the program that has the host's clipboard does not answer"),
        }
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
