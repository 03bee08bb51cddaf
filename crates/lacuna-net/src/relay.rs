//! A back end at the far end of a byte stream. With it, an emulated host's guest gets the real host's
//! network, under the same rules as any other.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use lacuna_base::wait::{PollFlags, Sources, is_ready};
use lacuna_base::{Notifier, frame};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{GuestOffloads, MAX_FRAME, NetworkBackend, Offload};

const MAX_MESSAGE: usize = MAX_FRAME + 64;

#[derive(Serialize, Deserialize)]
enum Header {
    Restart(GuestOffloads),
    /// The frame follows.
    Frame(Offload),
}

fn encode(header: &Header, ethernet: &[u8]) -> io::Result<Vec<u8>> {
    frame::wrap(&[&postcard::to_stdvec(header).map_err(io::Error::other)?, ethernet])
}

fn read(stream: impl Read, message: &mut Vec<u8>) -> io::Result<(Header, &mut [u8])> {
    frame::read(stream, MAX_MESSAGE, message)?;
    let (header, ethernet) = postcard::take_from_bytes(message).map_err(io::Error::other)?;
    let start = message.len() - ethernet.len();
    Ok((header, &mut message[start..]))
}

/// The guest's end. `stream` blocks, but only for as long as the [`RelayServer`] takes over one message.
pub fn start(stream: File) -> Box<dyn NetworkBackend> {
    Box::new(Relay { stream, buffer: Vec::with_capacity(MAX_MESSAGE) })
}

struct Relay {
    stream: File,
    buffer: Vec<u8>,
}

impl Relay {
    fn send(&mut self, header: &Header, frame: &[u8]) {
        let _lost = encode(header, frame).and_then(|bytes| self.stream.write_all(&bytes));
    }
}

impl NetworkBackend for Relay {
    fn restart(&mut self, offloads: GuestOffloads) {
        self.send(&Header::Restart(offloads), &[]);
    }

    fn transmit(&mut self, frame: &mut [u8], offload: Offload, _: Instant) {
        self.send(&Header::Frame(offload), frame);
    }

    fn service(&mut self, _: Instant) -> Option<Instant> {
        None
    }

    fn receive(&mut self) -> Option<(&[u8], Offload)> {
        is_ready(&self.stream, PollFlags::IN).then_some(())?;
        match read(&self.stream, &mut self.buffer).ok()? {
            (Header::Frame(offload), frame) => Some((frame, offload)),
            (Header::Restart(_), _) => None,
        }
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

#[derive(PartialEq)]
enum Source {
    Stop,
    Network,
    Transmitted,
}

/// The back end's end. Each direction has a thread of its own, so that the two ends never both wait to write.
pub struct RelayServer {
    network: Mutex<Box<dyn NetworkBackend>>,
    source: OwnedFd,
    transmitted: Notifier,
}

impl RelayServer {
    pub fn new(network: Box<dyn NetworkBackend>) -> io::Result<Self> {
        let (source, transmitted) = (network.source().try_clone_to_owned()?, Notifier::new()?);
        Ok(Self { network: Mutex::new(network), source, transmitted })
    }

    /// Passes on what the guest sends, until the stream ends.
    pub fn transmit(&self, stream: impl Read) {
        let (mut stream, mut buffer) = (BufReader::new(stream), Vec::with_capacity(MAX_MESSAGE));
        while let Ok((header, frame)) = read(&mut stream, &mut buffer) {
            match header {
                Header::Restart(offloads) => self.network.lock().restart(offloads),
                Header::Frame(offload) => {
                    self.network.lock().transmit(frame, offload, Instant::now())
                }
            }
            self.transmitted.notify();
        }
    }

    /// Writes what comes for the guest, until `stop` is readable.
    pub fn deliver(&self, stop: BorrowedFd, mut stream: impl Write) -> io::Result<()> {
        let Self { network, source, transmitted } = self;
        loop {
            let due = network.lock().service(Instant::now());
            let next =
                || network.lock().receive().map(|(it, work)| encode(&Header::Frame(work), it));
            std::iter::from_fn(next).try_for_each(|bytes| stream.write_all(&bytes?))?;
            let sources = Sources::new()
                .readable(Source::Stop, &stop)
                .readable(Source::Network, source)
                .readable(Source::Transmitted, transmitted);
            if sources.wait(due)?.has(Source::Stop) {
                return Ok(());
            }
            transmitted.clear();
        }
    }
}
