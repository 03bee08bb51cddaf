//! What the guest's agent and the monitor share.

pub mod changes;
pub mod chord;
pub mod descriptors;
pub mod layout;
pub mod limits;
pub mod messages;
pub mod private;
pub mod safe_copy;
pub mod scope;
pub mod token;

use rustix::rand::{GetRandomFlags, getrandom};

pub fn random_mac() -> std::io::Result<[u8; 6]> {
    const LOCAL: u8 = 0x02;
    const MULTICAST: u8 = 0x01;
    let mut mac = [0; 6];
    getrandom(&mut mac, GetRandomFlags::empty())?;
    mac[0] = mac[0] & !MULTICAST | LOCAL;
    Ok(mac)
}

/// The exit status as a shell gives it: 128 plus the number of a signal that ended the program.
pub fn exit_code(status: std::process::ExitStatus) -> Option<u8> {
    use std::os::unix::process::ExitStatusExt;
    status.code().or(status.signal().map(|signal| 128 + signal))?.try_into().ok()
}
