//! The ioctls that the core module passes on to the input module, which
//! `kernel-patches/include/lacuna_input_uapi.h` describes.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;

use super::record::RecordIoctl;
use super::{ioctl, ioctl_with};

/// Only the active seat's user may open it.
pub const NODE: &str = "/dev/lacuna-input";

const DESCRIBE: u64 = 0xc0ec_e770;
const OPEN: u64 = 0x4008_e771;
const ATTACH: u64 = 0xe772;
const WANT: u64 = 0xe773;
const RELEASE: u64 = 0xe774;
pub const READ: RecordIoctl = RecordIoctl(0xc028_e775);
pub const IOCTLS: [u64; 6] = [DESCRIBE, OPEN, ATTACH, WANT, RELEASE, READ.0];

/// Reasons why copies of a device's events could stay on the host.
pub mod doubt {
    pub const LAST_REPORT: u32 = 0x01;
    pub const RELAYED: u32 = 0x02;
    pub const READ_RAW: u32 = 0x04;
    pub const CAPTURED: u32 = 0x08;
    pub const LOGGED: u32 = 0x10;
    pub const ALL: u32 = 0x1f;
    /// This one cannot be accepted.
    pub const GRABBED: u32 = 0x20;

    /// A clause about the device for each doubt, the gravest first.
    pub fn explain(doubts: u32) -> impl Iterator<Item = &'static str> {
        let all = [
            (GRABBED, "another program has grabbed it"),
            (LOGGED, "i8042.debug writes its bytes to the kernel's log"),
            (CAPTURED, "a program is capturing its bus through usbmon"),
            (READ_RAW, "a program has its hidraw, hiddev or debugfs file open"),
            (
                RELAYED,
                "Bluetooth, a program or an unknown driver carries its events, and keeps them",
            ),
            (LAST_REPORT, "its driver or a kernel stack can keep its last reports"),
        ];
        all.into_iter().filter(move |(doubt, _)| doubts & doubt != 0).map(|(_, clause)| clause)
    }
}

/// `struct lacuna_input_device`.
#[derive(Clone)]
#[repr(C)]
pub struct Description {
    pub number: u32,
    pub doubts: u32,
    pub bus: u16,
    pub is_virtual: u16,
    pub name: [u8; 80],
    pub properties: [u8; 8],
    pub keys: [u8; 96],
    pub relative: [u8; 8],
    pub absolute: [u8; 8],
    /// The minimum, the maximum and the resolution of X, and of Y.
    pub axes: [[i32; 3]; 2],
}

const _: () = assert!(size_of::<Description>() as u64 == DESCRIBE >> 16 & 0x3fff);

/// A device chooses its own name, so this keeps only what is safe to print.
pub fn device_name(name: &[u8]) -> String {
    let name = name.iter().take_while(|byte| **byte != 0);
    name.filter(|byte| matches!(byte, b' '..=b'~')).map(|byte| char::from(*byte)).collect()
}

/// The first device whose number is at least `number`.
pub fn describe(session: BorrowedFd, number: u32) -> io::Result<Option<Description>> {
    // SAFETY: it has only integers.
    let mut description = Description { number, ..unsafe { std::mem::zeroed() } };
    // SAFETY: this is the request's structure.
    match unsafe { ioctl_with(session, DESCRIBE, &mut description) } {
        Ok(_) => Ok(Some(description)),
        Err(Errno::NOENT) => Ok(None),
        Err(other) => Err(other.into()),
    }
}

pub fn describe_all(session: BorrowedFd) -> io::Result<Vec<Description>> {
    let mut all = Vec::<Description>::new();
    while let Some(next) = describe(session, all.last().map_or(0, |last| last.number + 1))? {
        all.push(next);
    }
    Ok(all)
}

/// Returns the session's reader, which is a window's if it has the `node`, and otherwise a terminal's.
pub fn open(
    session: BorrowedFd,
    node: Option<BorrowedFd>,
    accepted_doubts: u32,
) -> io::Result<OwnedFd> {
    let mut request = [node.map_or(-1, |node| node.as_raw_fd()), accepted_doubts.cast_signed()];
    // SAFETY: this is `struct lacuna_new_reader`, which the kernel only reads.
    let reader = unsafe { ioctl_with(session, OPEN, &mut request) }?;
    // SAFETY: the ioctl returned a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(reader) })
}

pub fn attach(session: BorrowedFd, evdev: BorrowedFd) -> rustix::io::Result<()> {
    ioctl(session, ATTACH, evdev.as_raw_fd().unsigned_abs().into()).map(drop)
}

pub fn want(session: BorrowedFd) -> rustix::io::Result<()> {
    ioctl(session, WANT, 0).map(drop)
}

pub fn release(session: BorrowedFd) -> rustix::io::Result<()> {
    ioctl(session, RELEASE, 0).map(drop)
}
