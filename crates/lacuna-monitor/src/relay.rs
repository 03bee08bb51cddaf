//! With `--emulate`, the agent service and the file server run on the real host, where the user's terminal and
//! files are. These carry their devices' traffic over byte streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;

use lacuna_base::frame;
use lacuna_base::wait::{PollFlags, Sources};
use lacuna_devices::virtio::VsockPackets;
use lacuna_files::FileSystem;
use rustix::io::Errno;

const MAX_FUSE_FRAME: usize = 1 << 20;

#[derive(PartialEq)]
enum Source {
    Stop,
    VsockPackets,
    Stream,
}

/// Carries vsock's packets both ways, until the stream ends or `stop` is readable. Each end of the stream runs it.
/// `stream` must not block.
pub fn carry_packets(packets: &VsockPackets, stream: &File, stop: BorrowedFd) -> io::Result<()> {
    let (mut outgoing, mut incoming) = (Vec::new(), Vec::new());
    let mut buffer = vec![0; VsockPackets::LONGEST];
    loop {
        while outgoing.len() < VsockPackets::LONGEST
            && let Some(packet) = packets.receive()
        {
            outgoing.extend(frame::wrap(&[&packet])?);
        }
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, packets.has_room());
        flags.set(PollFlags::OUT, !outgoing.is_empty());
        let ready = Sources::new()
            .readable(Source::Stop, &stop)
            .readable_fd(Source::VsockPackets, packets.notifier())
            .with(Source::Stream, stream, flags)
            .wait(None)?;
        let events = ready.events(Source::Stream);
        if ready.has(Source::Stop) || events.intersects(PollFlags::HUP | PollFlags::ERR) {
            return Ok(());
        }
        if ready.has(Source::VsockPackets) {
            packets.clear_notifier();
        }
        let or_none = |outcome: Result<usize, Errno>| {
            outcome.or_else(|it| if it == Errno::AGAIN { Ok(0) } else { Err(it) })
        };
        if events.contains(PollFlags::OUT) {
            outgoing.drain(..or_none(rustix::io::write(stream, &outgoing))?);
        }
        if events.contains(PollFlags::IN) {
            let count = or_none(rustix::io::read(stream, &mut buffer))?;
            incoming.extend(&buffer[..count]);
        }
        let mut rest = &incoming[..];
        while frame::missing(rest, VsockPackets::LONGEST)? == 0 {
            let mut packet = Vec::new();
            frame::read(&mut rest, VsockPackets::LONGEST, &mut packet)?;
            packets.send(packet);
        }
        incoming.drain(..incoming.len() - rest.len());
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
        let sent = frame::wrap(&[request]).and_then(|it| self.stream.write_all(&it));
        let answered =
            sent.and_then(|()| frame::read(&self.stream, MAX_FUSE_FRAME, &mut self.reply));
        answered.map_or(&[], |()| &self.reply)
    }
}

/// Returns when the stream ends.
pub fn serve_files(mut files: impl FileSystem, mut stream: impl Read + Write) {
    let mut request = Vec::new();
    while frame::read(&mut stream, MAX_FUSE_FRAME, &mut request).is_ok()
        && frame::wrap(&[files.answer(&request)]).and_then(|it| stream.write_all(&it)).is_ok()
    {}
}
