//! The network kernel module as a bridge's port.

use std::fs::File;
use std::io;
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
}

impl KernelPort {
    /// The warden has attached the port to the session.
    pub fn new(
        session: &'static PrivateMemory,
        port: File,
        link: Arc<MonitorLink>,
    ) -> io::Result<Self> {
        Ok(Self { keys: KernelKeys::new(session)?, port, link: Some(link) })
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

    fn receive(&mut self, room: &mut [u8]) -> Option<usize> {
        let taken = self.keys.take(network::RECEIVE, room);
        taken.inspect_err(|it| self.tell_if_closed(it)).ok().filter(|&len| len > 0)
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.port.as_fd()
    }
}
