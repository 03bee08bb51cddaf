//! With `--emulate`, the agent service and the file server run on the real host, where the user's terminal and
//! files are. These carry their devices' traffic over byte streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use lacuna_base::frame::body_len;
use lacuna_devices::virtio::Packets;
use lacuna_files::FileSystem;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

const LONGEST: usize = 1 << 20;

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).unwrap_or_default().to_le_bytes(), bytes].concat()
}

fn read_frame(mut stream: impl Read, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let len = body_len(&len).filter(|len| *len <= LONGEST);
    frame.resize(len.ok_or(io::ErrorKind::InvalidData)?, 0);
    stream.read_exact(frame)
}

/// Either end runs it, until the stream ends or `stop` is readable. `stream` does not block.
pub fn carry_packets(packets: &Packets, stream: &File, stop: BorrowedFd) -> io::Result<()> {
    let (mut outgoing, mut incoming) = (Vec::new(), Vec::new());
    let mut buffer = vec![0; Packets::LONGEST];
    loop {
        while outgoing.len() < Packets::LONGEST
            && let Some(packet) = packets.receive()
        {
            outgoing.extend(framed(&packet));
        }
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, packets.has_room());
        flags.set(PollFlags::OUT, !outgoing.is_empty());
        let mut polled = [
            PollFd::new(&stop, PollFlags::IN),
            PollFd::from_borrowed_fd(packets.notifier(), PollFlags::IN),
            PollFd::from_borrowed_fd(stream.as_fd(), flags),
        ];
        retry_on_intr(|| poll(&mut polled, None))?;
        let [stopped, rung, ready] = polled.map(|it| it.revents());
        if !stopped.is_empty() || ready.intersects(PollFlags::HUP | PollFlags::ERR) {
            return Ok(());
        }
        if !rung.is_empty() {
            packets.clear_notifier();
        }
        let or_none = |outcome: Result<usize, Errno>| {
            outcome.or_else(|it| if it == Errno::AGAIN { Ok(0) } else { Err(it) })
        };
        if ready.contains(PollFlags::OUT) {
            outgoing.drain(..or_none(rustix::io::write(stream, &outgoing))?);
        }
        if ready.contains(PollFlags::IN) {
            let count = or_none(rustix::io::read(stream, &mut buffer))?;
            incoming.extend(&buffer[..count]);
        }
        while let Some(len) = body_len(&incoming) {
            if len > Packets::LONGEST {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let Some(packet) = incoming.get(4..4 + len) else { break };
            packets.send(packet.to_vec());
            incoming.drain(..4 + len);
        }
    }
}

/// A file system at the other end of a stream that blocks.
pub struct RemoteFiles {
    stream: File,
    reply: Vec<u8>,
}

impl RemoteFiles {
    pub fn new(stream: File) -> Self {
        Self { stream, reply: Vec::new() }
    }
}

impl FileSystem for RemoteFiles {
    fn answer(&mut self, request: &[u8]) -> &[u8] {
        let answered = self
            .stream
            .write_all(&framed(request))
            .and_then(|()| read_frame(&self.stream, &mut self.reply));
        answered.map_or(&[], |()| &self.reply)
    }
}

/// Returns when the stream ends.
pub fn serve_files(mut files: impl FileSystem, mut stream: impl Read + Write) {
    let mut request = Vec::new();
    while read_frame(&mut stream, &mut request).is_ok()
        && stream.write_all(&framed(files.answer(&request))).is_ok()
    {}
}
