//! The ioctls that the core module passes on to the sound module.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use super::record::RecordIoctl;
use super::{ioctl, ioctl_with};

const ATTACH: u64 = 0xe730;
const DETACH: u64 = 0xe731;
const START: u64 = 0xe732;
const STOP: u64 = 0xe733;
const BACKLOG: u64 = 0xe734;
pub const PLAY: RecordIoctl = RecordIoctl(0x4028_e735);
pub const RECORD: RecordIoctl = RecordIoctl(0xc028_e736);
const HOLD_SOCKET: u64 = 0xe737;
const SET_GAIN: u64 = 0xe738;
const PLAY_HOST_SOUND: u64 = 0x4010_e739;
/// The gain that changes no sample.
pub const FULL_GAIN: u16 = 1 << 15;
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

/// Returns once the devices that no other session has are closed.
pub fn detach(session: BorrowedFd) -> io::Result<()> {
    Ok(ioctl(session, DETACH, 0).map(drop)?)
}

/// Has the module keep a socket open until it has closed the card.
pub fn hold_socket(session: BorrowedFd, socket: RawFd) -> io::Result<()> {
    Ok(ioctl(session, HOLD_SOCKET, socket.unsigned_abs().into()).map(drop)?)
}

/// Scales the guest's samples by `gain` over [`FULL_GAIN`].
pub fn set_gain(session: BorrowedFd, gain: u16) -> io::Result<()> {
    Ok(ioctl(session, SET_GAIN, gain.into()).map(drop)?)
}

/// Mixes up to 1,024 frames of the host's own sound into the card's buffer.
pub fn play_host_sound(session: BorrowedFd, samples: &[i16]) -> io::Result<()> {
    /// `struct lacuna_host_sound`.
    #[repr(C)]
    struct HostSound {
        address: *const i16,
        length: usize,
    }
    let mut request = HostSound { address: samples.as_ptr(), length: size_of_val(samples) };
    // SAFETY: this is the request's structure, and the kernel only reads it and the samples.
    Ok(unsafe { ioctl_with(session, PLAY_HOST_SOUND, &mut request) }.map(drop)?)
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
