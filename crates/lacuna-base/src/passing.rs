//! Bytes with descriptors, on a Unix socket (`SCM_RIGHTS`).

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// As many descriptors as Linux passes at once, its `SCM_MAX_FD`.
const MAX_FILES: usize = 253;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

/// Sends all the bytes. The descriptors go with the first of them.
///
/// It must not allocate: the private heap calls it to pass on a pin, while it grows and holds its lock.
pub fn send(socket: impl AsFd, mut bytes: &[u8], files: &[impl AsFd]) -> io::Result<()> {
    let mut rights = [socket.as_fd(); MAX_FILES];
    let rights = rights.get_mut(..files.len()).ok_or(Errno::MSGSIZE)?;
    rights.iter_mut().zip(files).for_each(|(right, file)| *right = file.as_fd());
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(rights));
    while !bytes.is_empty() {
        let parts = [IoSlice::new(bytes)];
        let sent = retry_on_intr(|| sendmsg(&socket, &parts, &mut control, SendFlags::NOSIGNAL))?;
        control.clear();
        bytes = &bytes[sent..];
    }
    Ok(())
}

/// Returns how many bytes came, and their descriptors. No bytes mean that the peer has closed its end.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let (mut space, mut files) = ([MaybeUninit::uninit(); SPACE], Vec::new());
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = loop {
        let parts = &mut [IoSliceMut::new(bytes)];
        match recvmsg(&socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            // A reset is reported once, ahead of any messages that the peer did send.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            outcome => break outcome?,
        }
    };
    if received.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) {
        return Err(Errno::MSGSIZE.into());
    }
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    Ok((received.bytes, files))
}
