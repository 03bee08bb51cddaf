//! The network kernel module as a bridge's port.

use std::fs::File;
use std::io;
use std::num::NonZeroU16;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use lacuna_erase::PrivateMemory;
use lacuna_erase::module::network;
use lacuna_net::bridge::BridgePort;
use lacuna_protocol::{MonitorLink, ProcessEvent};
use rustix::io::Errno;

use crate::kernel_keys::KernelKeys;

pub struct KernelPort {
    keys: KernelKeys,
    port: File,
    /// It is taken to tell the user that the port is closed, so that they are told once.
    link: Option<Arc<MonitorLink>>,
    /// The last record from the module, and the part of it that is unread.
    received: Vec<u8>,
    unread: Range<usize>,
    can_cut: bool,
}

impl KernelPort {
    /// The warden has attached the port to the session.
    pub fn new(
        session: &'static PrivateMemory,
        port: File,
        link: Arc<MonitorLink>,
    ) -> io::Result<Self> {
        Ok(Self {
            keys: KernelKeys::new(session)?,
            port,
            link: Some(link),
            received: vec![0; network::MAX_BATCH],
            unread: 0..0,
            can_cut: true,
        })
    }

    /// Tells the user of an error that closes the port. Any other only loses one frame.
    fn tell_if_closed(&mut self, error: &io::Error) {
        let cause = match Errno::from_io_error(error) {
            Some(Errno::NODEV) => "the bridge's interface is gone",
            Some(Errno::STALE) => {
                "a capture has begun on the bridge's interface, or its settings have changed, and it is no longer sealed"
            }
            _ => return,
        };
        if let Some(link) = self.link.take() {
            let _ = link.send(&ProcessEvent::Notice(format!(
                "{cause}, so the session has lost its network"
            )));
        }
    }
}

impl BridgePort for KernelPort {
    fn send(&mut self, frame: &mut [u8]) {
        let _lost = self.keys.give(network::SEND, frame).inspect_err(|it| self.tell_if_closed(it));
    }

    fn longest_uncut(&self) -> Option<usize> {
        self.can_cut.then_some(network::MAX_BATCH - size_of::<u16>())
    }

    fn send_uncut(&mut self, frame: &mut Vec<u8>, size: NonZeroU16) {
        frame.extend(size.get().to_ne_bytes());
        if let Err(error) = self.keys.give(network::SEND, frame) {
            // TCP sends the lost data again.
            self.can_cut &= Errno::from_io_error(&error) != Some(Errno::OPNOTSUPP);
            self.tell_if_closed(&error);
        }
    }

    fn receive(&mut self, room: &mut [u8]) -> Option<usize> {
        if self.unread.is_empty() {
            let taken = self.keys.take(network::RECEIVE, &mut self.received);
            self.unread = 0..taken.inspect_err(|it| self.tell_if_closed(it)).ok()?;
        }
        let unread = std::mem::take(&mut self.unread);
        let (len, rest) = self.received[unread.clone()].split_first_chunk()?;
        let (frame, rest) = rest.split_at_checked(u16::from_ne_bytes(*len).into())?;
        room.get_mut(..frame.len())?.copy_from_slice(frame);
        self.unread = unread.end - rest.len()..unread.end;
        Some(frame.len())
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.port.as_fd()
    }
}
