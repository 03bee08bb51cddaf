//! A byte stream that crosses the kernel only encrypted.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use lacuna_channel::{DesktopKeys, MonitorKeys, Opener, Sealer};
use lacuna_protocol::agent_service::MAX_SEALED_PIECE;

pub struct SealedStream<S> {
    stream: S,
    sealer: Sealer<Vec<u8>>,
    opener: Opener<Vec<u8>>,
    unread: VecDeque<u8>,
}

impl<S: Read + Write> SealedStream<S> {
    /// Agrees keys with a peer that calls [`SealedStream::accept`].
    pub fn connect(mut stream: S) -> io::Result<Self> {
        let MonitorKeys { sealer, opener, .. } = MonitorKeys::agree(&mut stream)?;
        Ok(Self { stream, sealer, opener, unread: VecDeque::new() })
    }

    pub fn accept(mut stream: S) -> io::Result<Self> {
        let DesktopKeys { sealer, opener, .. } = DesktopKeys::agree(&mut stream)?;
        Ok(Self { stream, sealer, opener, unread: VecDeque::new() })
    }
}

/// The stream's end is an error.
impl<S: Read> Read for SealedStream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.unread = self.opener.receive(&mut self.stream)?.into();
        }
        self.unread.read(buffer)
    }
}

impl<S: Write> Write for SealedStream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = bytes[..bytes.len().min(MAX_SEALED_PIECE)].to_vec();
        self.stream.write_all(&self.sealer.seal(&piece)?).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
