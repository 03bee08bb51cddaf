//! The cable between a session's card and its gateway's. Its frames cross the host only encrypted.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use lacuna_channel::{Opener, Sealer};
use lacuna_net::bridge::BridgePort;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::stream::CancellableStream;

/// With so many bytes unsent, the far end is not reading, and further frames are lost.
const MAX_UNSENT: usize = 256 << 10;
const PIECE: usize = 64 << 10;

pub struct GatewayLink {
    /// `None` once it has ended or failed.
    stream: Option<File>,
    /// It stands for the stream, which would stay readable after its end.
    epoll: OwnedFd,
    sealer: Sealer<Vec<u8>>,
    opener: Opener<Vec<u8>>,
    unsent: VecDeque<u8>,
    unopened: VecDeque<u8>,
    piece: Vec<u8>,
}

impl GatewayLink {
    /// Agrees keys with the other monitor, or gives up when `cancel` is readable. `stream` does not block.
    pub fn connect(stream: File, is_gateway: bool, cancel: BorrowedFd) -> io::Result<Self> {
        let (opener, sealer) =
            CancellableStream { file: &stream, cancel }.agree_with_peer(is_gateway)?;
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &stream, EventData::new_u64(0), EventFlags::IN)?;
        let (unsent, unopened, piece) = (VecDeque::new(), VecDeque::new(), vec![0; PIECE]);
        Ok(Self { stream: Some(stream), epoll, sealer, opener, unsent, unopened, piece })
    }

    fn close(&mut self) {
        let _last_copy_or_not = self.stream.take().map(|it| epoll::delete(&self.epoll, it));
    }

    fn next_frame(&mut self) -> io::Result<Vec<u8>> {
        loop {
            let mut rest = &*self.unopened.make_contiguous();
            match self.opener.receive(&mut rest) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                frame => {
                    let left = rest.len();
                    self.unopened.drain(..self.unopened.len() - left);
                    return frame;
                }
            }
            match self.stream.as_ref().ok_or(ErrorKind::NotConnected)?.read(&mut self.piece)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                len => self.unopened.extend(&self.piece[..len]),
            }
        }
    }
}

impl BridgePort for GatewayLink {
    fn send(&mut self, frame: &mut [u8]) {
        if self.unsent.len() < MAX_UNSENT || !self.flush() {
            self.unsent.extend(self.sealer.seal(&frame.to_vec()).unwrap_or_default());
        }
    }

    fn flush(&mut self) -> bool {
        while let (Some(mut stream), (bytes @ [_, ..], _)) =
            (self.stream.as_ref(), self.unsent.as_slices())
        {
            match stream.write(bytes) {
                Ok(len) => drop(self.unsent.drain(..len)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
                Err(_) => self.close(),
            }
        }
        self.unsent.clear();
        false
    }

    fn is_closed(&self) -> bool {
        self.stream.is_none()
    }

    fn receive(&mut self, room: &mut [u8]) -> Option<usize> {
        match self.next_frame() {
            Ok(frame) if frame.len() <= room.len() => {
                room[..frame.len()].copy_from_slice(&frame);
                return Some(frame.len());
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => {
                self.unopened.clear();
                self.close();
            }
        }
        None
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use lacuna_base::wait::{PollFlags, is_ready};

    use super::*;

    /// Also returns a copy of the second one's stream.
    fn pair() -> ([GatewayLink; 2], UnixStream) {
        let ((near, far), (cancel, _never)) = (UnixStream::pair().unwrap(), io::pipe().unwrap());
        let (copy, cancel) = (far.try_clone().unwrap(), cancel.as_fd());
        let links = std::thread::scope(|scope| {
            let start = |(stream, is_gateway): (UnixStream, bool)| {
                stream.set_nonblocking(true).unwrap();
                scope.spawn(move || {
                    GatewayLink::connect(OwnedFd::from(stream).into(), is_gateway, cancel)
                })
            };
            [(near, false), (far, true)].map(start).map(|it| it.join().unwrap().unwrap())
        });
        (links, copy)
    }

    #[test]
    fn a_flood_loses_frames_and_not_the_link_and_none_crosses_in_clear() {
        let ([mut session, mut gateway], wire) = pair();
        (0..5000).for_each(|_| session.send(&mut [7; 1514]));
        let mut seen = [0; 4096];
        rustix::net::recv(&wire, &mut seen, rustix::net::RecvFlags::PEEK).unwrap();
        assert!(seen != [0; 4096] && !seen.windows(8).any(|it| it == [7; 8]));
        let (mut room, mut count) = ([0; 1514], 0);
        while session.flush() | gateway.receive(&mut room).inspect(|_| count += 1).is_some() {}
        assert!((100..5000).contains(&count) && room == [7; 1514], "{count}");
        session.send(&mut [1]);
        assert_eq!((session.flush(), gateway.receive(&mut room)), (false, Some(1)));
    }

    #[test]
    fn a_far_end_that_has_gone_or_sends_junk_closes_it_for_good_and_wakes_nobody() {
        for junk in [&[][..], &[0xff; 64]] {
            let ([mut session, gateway], mut wire) = pair();
            wire.write_all(junk).unwrap();
            drop((gateway, junk.is_empty().then(|| wire.shutdown(std::net::Shutdown::Both))));
            assert!(session.receive(&mut [0; 1514]).is_none() && session.is_closed());
            assert!(!is_ready(session.source(), PollFlags::IN));
        }
    }
}
