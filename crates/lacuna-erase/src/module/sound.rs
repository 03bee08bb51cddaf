//! The ioctls that the core module passes on to the sound module.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::ioctl;
use super::record::RecordIoctl;

const ATTACH: u64 = 0xe730;
const DETACH: u64 = 0xe731;
const START: u64 = 0xe732;
const STOP: u64 = 0xe733;
const BACKLOG: u64 = 0xe734;
pub const PLAY: RecordIoctl = RecordIoctl(0x4028_e735);
pub const RECORD: RecordIoctl = RecordIoctl(0xc028_e736);
/// The ioctls that a running session needs.
pub const IOCTLS: [u64; 5] = [START, STOP, BACKLOG, PLAY.0, RECORD.0];

#[derive(Clone, Copy)]
pub enum PcmStream {
    Playback = 0,
    Capture = 1,
}

/// `node` is an `O_PATH` descriptor of one of ALSA's PCM devices.
pub fn attach(session: BorrowedFd, node: BorrowedFd) -> io::Result<()> {
    Ok(ioctl(session, ATTACH, node.as_raw_fd().unsigned_abs().into()).map(drop)?)
}

pub fn detach(session: BorrowedFd) -> io::Result<()> {
    Ok(ioctl(session, DETACH, 0).map(drop)?)
}

pub fn start(session: BorrowedFd, stream: PcmStream) -> io::Result<()> {
    Ok(ioctl(session, START, stream as u64).map(drop)?)
}

pub fn stop(session: BorrowedFd, stream: PcmStream) -> io::Result<()> {
    Ok(ioctl(session, STOP, stream as u64).map(drop)?)
}

/// How many bytes are waiting to be played.
pub fn backlog(session: BorrowedFd) -> io::Result<usize> {
    Ok(ioctl(session, BACKLOG, 0)?.unsigned_abs() as usize)
}
