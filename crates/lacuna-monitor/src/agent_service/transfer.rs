//! Moves files, or the clipboard's text, into the guest or out of it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;

use lacuna_base::{Descriptor, frame};
use lacuna_channel::Sealer;
use lacuna_erase::{PAGE, PageBuffer, to_usize};
use lacuna_protocol::agent_service::{MAX_SEALED_PIECE, ServiceReply};
use lacuna_protocol::guest::Change;

use super::vsock::VsockSocket;
use crate::stream::CancellableStream;

/// Whole pages, as a direct read needs.
const PIECE: usize = 16 * PAGE;

/// A request that the agent answers with one byte, and what goes to the guest before that.
pub struct Upload {
    /// The frame that describes a folder's entry, and goes before its content.
    header: Vec<u8>,
    file: Option<File>,
    size: u64,
    done: u64,
    answer: fn(u8) -> ServiceReply,
    /// What to say if no answer comes.
    refusal: &'static str,
}

impl Upload {
    pub fn new(answer: fn(u8) -> ServiceReply, refusal: &'static str) -> Self {
        Self { header: Vec::new(), file: None, size: 0, done: 0, answer, refusal }
    }

    /// Whether it has sent all that it was given.
    pub fn is_idle(&self) -> bool {
        self.header.is_empty() && self.file.is_none()
    }

    /// Sends this one file. Returns its size too.
    pub fn with_file(self, file: Descriptor) -> io::Result<(Self, u64)> {
        let file = file.into_file()?;
        let size = u64::try_from(rustix::fs::fstat(&file)?.st_size).unwrap_or_default();
        Ok((Self { file: Some(file), size, ..self }, size))
    }

    /// Sends a folder's next entry, or with `None` its end.
    pub fn send_entry(
        &mut self,
        change: Option<Change>,
        file: Option<Descriptor>,
    ) -> io::Result<()> {
        self.header = frame::encode(&change)?;
        self.file = file.map(Descriptor::into_file).transpose()?;
        self.size = change.as_ref().and_then(Change::size).unwrap_or(0);
        self.done = 0;
        Ok(())
    }

    pub fn advance(&mut self, socket: &mut VsockSocket) -> Option<ServiceReply> {
        if socket.room() >= PIECE {
            socket.write(&std::mem::take(&mut self.header));
        }
        while let Some(file) = self.file.as_ref().filter(|_| self.header.is_empty())
            && self.done < self.size
            && socket.room() >= PIECE
        {
            let mut buffer = PageBuffer::new(PIECE);
            let wanted = PIECE.min(to_usize(self.size - self.done));
            match rustix::io::pread(file, &mut *buffer, self.done) {
                Ok(count) if count >= wanted => socket.write(&buffer[..wanted]),
                Ok(_) => return Some(ServiceReply::Failed("the file has shrunk".into())),
                Err(error) => {
                    return Some(ServiceReply::Failed(format!("cannot read it: {error}")));
                }
            }
            self.done += wanted as u64;
        }
        self.file.take_if(|_| self.done == self.size);
        match socket.incoming.front() {
            Some(byte) => Some((self.answer)(*byte)),
            None => socket.has_ended().then(|| ServiceReply::Failed(self.refusal.into())),
        }
    }
}

pub struct Download {
    pub file: File,
    /// For content that the user has not chosen to let out of the session.
    pub sealer: Option<Sealer<Vec<u8>>>,
    pub sizes: std::ops::RangeInclusive<u64>,
    pub done: u64,
    /// Whether new data renews the deadline. It does not for the clipboard, or the guest could choose when that
    /// changes.
    pub may_be_long: bool,
    /// What to say if another number of bytes comes.
    pub refusal: &'static str,
}

impl Download {
    fn write(&mut self, bytes: &[u8], cancel: BorrowedFd) -> io::Result<()> {
        let mut stream = CancellableStream { file: &self.file, cancel };
        let Some(sealer) = &mut self.sealer else { return stream.write_all(bytes) };
        bytes
            .chunks(MAX_SEALED_PIECE)
            .try_for_each(|piece| stream.write_all(&sealer.seal(&piece.into())?))
    }

    /// It stops waiting for the file once `cancel` is readable.
    pub fn advance(
        &mut self,
        socket: &mut VsockSocket,
        cancel: BorrowedFd,
    ) -> Option<ServiceReply> {
        self.done += socket.incoming.len() as u64;
        let is_too_long = self.done > *self.sizes.end();
        if !is_too_long && let Err(error) = self.write(socket.incoming.make_contiguous(), cancel) {
            return Some(ServiceReply::Failed(format!("cannot write it: {error}")));
        }
        socket.incoming.clear();
        if !is_too_long && !socket.has_ended() {
            return None;
        }
        let is_whole = self.sizes.contains(&self.done);
        Some(if is_whole { ServiceReply::Done } else { ServiceReply::Failed(self.refusal.into()) })
    }
}
