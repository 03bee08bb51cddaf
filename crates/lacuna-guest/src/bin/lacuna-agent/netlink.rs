//! As much of rtnetlink as the agent needs.

use std::io;

use nix::libc::RTM_NEWLINK;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

const UP: u32 = 1;

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut attribute =
        [&(4 + value.len()).to_le_bytes()[..2], &kind.to_le_bytes(), value].concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    attribute
}

/// With `is_up` as `None`, it stays as it is.
pub fn set_link(index: u32, is_up: Option<bool>, attributes: &[u8]) -> io::Result<()> {
    let [flags, changed] = [is_up == Some(true), is_up.is_some()].map(|it| UP * u32::from(it));
    let header = [0, index, flags, changed].map(u32::to_le_bytes);
    request(RTM_NEWLINK, &[header.as_flattened(), attributes].concat())
}

pub fn request(kind: u16, body: &[u8]) -> io::Result<()> {
    const REQUEST_AND_ACK: u32 = 0x5;
    const CREATE_OR_REPLACE: u32 = 0x500;
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let flags = REQUEST_AND_ACK | if kind == RTM_NEWLINK { 0 } else { CREATE_OR_REPLACE };
    let len = 16 + u32::try_from(body.len()).map_err(io::Error::other)?;
    // `struct nlmsghdr`.
    let header = [len, flags << 16 | u32::from(kind), 0, 0];
    rustix::io::write(&socket, &[header.map(u32::to_le_bytes).as_flattened(), body].concat())?;
    let mut answer = [[0; 4]; 32];
    rustix::io::read(&socket, answer.as_flattened_mut())?;
    match i32::from_le_bytes(answer[4]) {
        0 => Ok(()),
        error => Err(crate::during("setting up the network")(io::Error::from_raw_os_error(-error))),
    }
}
