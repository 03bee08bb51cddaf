//! As much of rtnetlink as the agent needs, with the structures of Linux's `netlink.h` and `rtnetlink.h`.

use std::io;

use nix::libc::{
    IFA_LOCAL, RT_TABLE_MAIN, RTA_GATEWAY, RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE, RTN_UNICAST,
};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const IPV4: u8 = 2;

/// `struct nlmsghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// `struct ifinfomsg`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Link {
    family_and_type: u32,
    index: u32,
    flags: u32,
    changed_flags: u32,
}

/// `struct ifaddrmsg`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Address {
    family: u8,
    prefix_len: u8,
    flags_and_scope: u16,
    index: u32,
}

/// `struct rtmsg`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Route {
    family: u8,
    prefix_lens_and_tos: [u8; 3],
    table: u8,
    protocol: u8,
    scope: u8,
    kind: u8,
    flags: u32,
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = u16::try_from(4 + value.len()).unwrap_or_default();
    let mut attribute = [[len, kind].as_bytes(), value].concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    attribute
}

fn request(kind: u16, body: &[u8], attributes: &[u8]) -> Vec<u8> {
    const REQUEST_AND_ACK: u16 = 0x5;
    const CREATE_OR_REPLACE: u16 = 0x500;
    let flags = REQUEST_AND_ACK | if kind == RTM_NEWLINK { 0 } else { CREATE_OR_REPLACE };
    let len = (size_of::<Header>() + body.len() + attributes.len()).try_into().unwrap_or_default();
    [Header { len, kind, flags, sequence_and_port: [0; 2] }.as_bytes(), body, attributes].concat()
}

/// With `is_up` as `None`, the link stays up or down as it is.
pub fn link(index: u32, is_up: Option<bool>, attributes: &[u8]) -> Vec<u8> {
    const UP: u32 = 1;
    let flags = UP * u32::from(is_up == Some(true));
    let link = Link { family_and_type: 0, index, flags, changed_flags: is_up.map_or(0, |_| UP) };
    request(RTM_NEWLINK, link.as_bytes(), attributes)
}

pub fn address(index: u32, local: [u8; 4], prefix_len: u8) -> Vec<u8> {
    let address = Address { family: IPV4, prefix_len, flags_and_scope: 0, index };
    request(RTM_NEWADDR, address.as_bytes(), &attribute(IFA_LOCAL, &local))
}

pub fn default_route(gateway: [u8; 4]) -> Vec<u8> {
    const DHCP: u8 = 16;
    let route = Route {
        family: IPV4,
        table: RT_TABLE_MAIN,
        protocol: DHCP,
        kind: RTN_UNICAST,
        ..Route::new_zeroed()
    };
    request(RTM_NEWROUTE, route.as_bytes(), &attribute(RTA_GATEWAY, &gateway))
}

pub fn send(request: &[u8]) -> io::Result<()> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    rustix::io::write(&socket, request)?;
    let mut answer = [0; 128];
    rustix::io::read(&socket, &mut answer)?;
    // `struct nlmsgerr` follows the header, and begins with the negated error number.
    if let Ok((error @ ..0, _)) = i32::read_from_prefix(&answer[size_of::<Header>()..]) {
        return Err(crate::during("setting up the network")(io::Error::from_raw_os_error(-error)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use lacuna_base::text::hex;

    use super::*;

    #[test]
    fn requests_have_the_kernels_layout() {
        let cases = [
            (link(2, Some(true), &[]), "20000000 1000 0500 # 00000000 02000000 01000000 01000000"),
            (link(2, Some(false), &[]), "20000000 1000 0500 # 00000000 02000000 00000000 01000000"),
            (
                link(2, None, &attribute(1, &[9; 6])),
                "2c000000 1000 0500 # 00000000 02000000 00000000 00000000 0a00 0100 090909090909 0000",
            ),
            (
                address(2, [10, 0, 0, 9], 24),
                "20000000 1400 0505 # 02180000 02000000 0800 0200 0a000009",
            ),
            (
                default_route([10, 0, 0, 1]),
                "24000000 1800 0505 # 02000000 fe100001 00000000 0800 0500 0a000001",
            ),
        ];
        for (request, expected) in cases {
            // `#` stands for the sequence number and the port, which are zero.
            assert_eq!(hex(&request), expected.replace(' ', "").replace('#', &"00".repeat(8)));
        }
    }
}
