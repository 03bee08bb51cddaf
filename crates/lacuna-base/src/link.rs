//! Typed messages between two processes, on a `SOCK_SEQPACKET` pair.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, shutdown, socketpair};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::passing;

const MAX_MESSAGE: usize = 16 << 10;

thread_local! {
    /// The descriptors of the message that this thread is encoding or decoding, in their order.
    static ATTACHED: RefCell<VecDeque<Arc<OwnedFd>>> = const { RefCell::new(VecDeque::new()) };
}

/// An open file as a field of a message.
pub struct Descriptor(Arc<OwnedFd>);

impl Descriptor {
    pub fn new(owned: impl Into<OwnedFd>) -> Self {
        Self(Arc::new(owned.into()))
    }

    pub fn copy_of(borrowed: impl AsFd) -> io::Result<Self> {
        borrowed.as_fd().try_clone_to_owned().map(Self::new)
    }

    pub fn into_file(self) -> io::Result<File> {
        Arc::try_unwrap(self.0).or_else(|shared| shared.try_clone()).map(File::from)
    }
}

impl Serialize for Descriptor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ATTACHED.with_borrow_mut(|attached| attached.push_back(self.0.clone()));
        // A message of no bytes would read as the end of the connection.
        serializer.serialize_u8(0)
    }
}

impl<'de> Deserialize<'de> for Descriptor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u8::deserialize(deserializer)?;
        let next = ATTACHED.with_borrow_mut(VecDeque::pop_front);
        next.map(Self).ok_or_else(|| D::Error::custom("a descriptor is missing"))
    }
}

/// One end of a connection that sends `Out` and receives `In`, descriptors included.
pub struct Link<Out, In> {
    socket: OwnedFd,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out: Serialize, In: DeserializeOwned> Link<Out, In> {
    /// Returns this end, and the socket from which the peer makes its own.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self::new(ours), theirs))
    }

    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, messages: PhantomData }
    }

    pub fn send(&self, message: &Out) -> io::Result<()> {
        let encoded = postcard::to_stdvec(message);
        let attached = ATTACHED.take();
        let bytes = encoded.map_err(io::Error::other)?;
        if bytes.len() > MAX_MESSAGE {
            return Err(Errno::MSGSIZE.into());
        }
        passing::send(&self.socket, &bytes, &Vec::from(attached))
    }

    /// Waits for a message. `None` means that the peer has closed its end, or died.
    pub fn receive(&self) -> io::Result<Option<In>> {
        let mut bytes = vec![0; MAX_MESSAGE];
        let (len @ 1.., files) = passing::receive(&self.socket, &mut bytes)? else {
            return Ok(None);
        };
        ATTACHED.set(files.into_iter().map(Arc::new).collect());
        let decoded = postcard::from_bytes(&bytes[..len]);
        ATTACHED.take();
        decoded.map(Some).map_err(io::Error::other)
    }

    /// Tells the peer that nothing more will come. Its messages can still be received.
    pub fn close(&self) {
        let _ = shutdown(&self.socket, Shutdown::Write);
    }
}

impl<Out, In> AsFd for Link<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_of_len(len: u64) -> Descriptor {
        let file = tempfile::tempfile().unwrap();
        file.set_len(len).unwrap();
        Descriptor::new(file)
    }

    #[test]
    fn descriptors_arrive_in_their_fields() {
        type Message = (Descriptor, Option<Descriptor>, Descriptor);
        let (sender, socket) = Link::<Message, u8>::pair().unwrap();
        sender.send(&(file_of_len(1), None, file_of_len(2))).unwrap();
        let (first, absent, last) = Link::<u8, Message>::new(socket).receive().unwrap().unwrap();
        let lens = [first, last].map(|file| file.into_file().unwrap().metadata().unwrap().len());
        assert_eq!(lens, [1, 2]);
        assert!(absent.is_none());
    }

    #[test]
    fn a_descriptor_alone_is_a_message() {
        let (sender, socket) = Link::<Descriptor, u8>::pair().unwrap();
        sender.send(&file_of_len(1)).unwrap();
        assert!(Link::<u8, Descriptor>::new(socket).receive().unwrap().is_some());
    }

    #[test]
    fn a_message_without_its_descriptor_is_an_error() {
        let (sender, socket) = Link::<u8, u8>::pair().unwrap();
        sender.send(&0).unwrap();
        assert!(Link::<u8, Descriptor>::new(socket).receive().is_err());
    }

    #[test]
    fn a_peer_that_dies_with_unread_messages_is_still_heard() {
        let (survivor, socket) = Link::<u8, u8>::pair().unwrap();
        let peer = Link::<u8, u8>::new(socket);
        survivor.send(&1).unwrap();
        peer.send(&2).unwrap();
        drop(peer);
        assert_eq!(survivor.receive().unwrap(), Some(2));
        assert_eq!(survivor.receive().unwrap(), None);
    }
}
