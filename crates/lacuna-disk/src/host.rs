//! What an image may need beside its own file.

use std::fs::File;
use std::io::{self, ErrorKind};

use crate::OverlayLimits;

/// Any error ends the opening.
pub trait ImageHost {
    /// Opens a backing file or an extent that a previously opened file names. The name is the image's own, and so is
    /// hostile.
    fn open_backing(&mut self, name: &[u8]) -> io::Result<File>;

    /// An empty file, for the ciphertext of what is unpacked.
    fn scratch(&mut self) -> io::Result<(File, OverlayLimits)> {
        Err(ErrorKind::Unsupported.into())
    }

    /// How much of a packed file has been read.
    fn report_progress(&mut self, _percent: u8) -> io::Result<()> {
        Ok(())
    }

    /// It is asked again after a wrong one.
    fn passphrase(&mut self) -> io::Result<Vec<u8>> {
        Err(ErrorKind::Unsupported.into())
    }
}

/// A host that only opens backing files.
pub(crate) struct OnlyBacking<'a>(pub &'a mut dyn FnMut(&[u8]) -> io::Result<File>);

impl ImageHost for OnlyBacking<'_> {
    fn open_backing(&mut self, name: &[u8]) -> io::Result<File> {
        self.0(name)
    }
}
