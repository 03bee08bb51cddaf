//! The encrypted stream between two sessions' monitors, for a program in each guest.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;

use lacuna_channel::{Opener, Sealer};

use crate::stream::CancellableStream;

/// Opens the peer's records, which arrive in pieces of any size.
pub struct PeerInput {
    opener: Opener<Vec<u8>>,
    unopened: Vec<u8>,
}

/// Agrees keys with the other monitor. One of the two `speaks_first`.
pub fn agree(
    file: &File,
    speaks_first: bool,
    cancel: BorrowedFd,
) -> io::Result<(PeerInput, Sealer<Vec<u8>>)> {
    let (opener, sealer) = CancellableStream { file, cancel }.agree_with_peer(speaks_first)?;
    Ok((PeerInput { opener, unopened: Vec::new() }, sealer))
}

impl PeerInput {
    /// Returns the content of each record that these bytes complete.
    pub fn open(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.unopened.extend(bytes);
        let (mut content, mut rest) = (Vec::new(), &self.unopened[..]);
        loop {
            let mut after = rest;
            match self.opener.receive(&mut after) {
                Ok(piece) => content.extend(piece),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                Err(error) => return Err(error),
            }
            rest = after;
        }
        self.unopened = rest.into();
        Ok(content)
    }
}
