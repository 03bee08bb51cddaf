//! The ioctls that the core module passes on to the sound module.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::{CREATE_CONTEXT, ioctl, ioctl_with};

const ATTACH: u64 = 0xe730;
const DETACH: u64 = 0xe731;
const START: u64 = 0xe732;
const STOP: u64 = 0xe733;
const BACKLOG: u64 = 0xe734;
const PLAY: u64 = 0x4028_e735;
const RECORD: u64 = 0xc028_e736;
/// Those that a running session needs.
pub const IOCTLS: [u64; 5] = [START, STOP, BACKLOG, PLAY, RECORD];

#[derive(Clone, Copy)]
pub enum Flow {
    Playback = 0,
    Capture = 1,
}

/// The number of a key that the kernel holds for this session.
#[derive(Clone, Copy)]
pub struct KernelContext(u32);

/// A record's counter and its tag.
pub type Seal = (u64, [u8; 16]);

/// `struct lacuna_new_context`.
#[repr(C)]
struct NewContext {
    key: *const [u8; 32],
    direction: u32,
    zero: u32,
}

/// `struct lacuna_record`.
#[repr(C)]
struct Record {
    context: u32,
    length: u32,
    address: *mut u8,
    counter: u64,
    tag: [u8; 16],
}

/// `node` is an `O_PATH` descriptor of one of ALSA's PCM devices.
pub fn attach(session: BorrowedFd, node: BorrowedFd) -> io::Result<()> {
    Ok(ioctl(session, ATTACH, node.as_raw_fd().unsigned_abs().into()).map(drop)?)
}

pub fn detach(session: BorrowedFd) -> io::Result<()> {
    Ok(ioctl(session, DETACH, 0).map(drop)?)
}

pub fn start(session: BorrowedFd, flow: Flow) -> io::Result<()> {
    Ok(ioctl(session, START, flow as u64).map(drop)?)
}

pub fn stop(session: BorrowedFd, flow: Flow) -> io::Result<()> {
    Ok(ioctl(session, STOP, flow as u64).map(drop)?)
}

/// In bytes.
pub fn backlog(session: BorrowedFd) -> io::Result<usize> {
    Ok(ioctl(session, BACKLOG, 0)?.unsigned_abs() as usize)
}

/// The kernel opens what is played, and seals what it captures.
pub fn create_context(
    session: BorrowedFd,
    flow: Flow,
    key: &[u8; 32],
) -> io::Result<KernelContext> {
    let direction = match flow {
        Flow::Playback => 2,
        Flow::Capture => 1,
    };
    // SAFETY: this is the request's structure, and the kernel only reads it and the key.
    let number =
        unsafe { ioctl_with(session, CREATE_CONTEXT, &mut NewContext { key, direction, zero: 0 }) };
    Ok(KernelContext(number?.unsigned_abs()))
}

fn transfer(
    session: BorrowedFd,
    request: u64,
    context: KernelContext,
    bytes: &mut [u8],
    (counter, tag): Seal,
) -> io::Result<(usize, Seal)> {
    let length = bytes.len().try_into().map_err(io::Error::other)?;
    let mut record =
        Record { context: context.0, length, address: bytes.as_mut_ptr(), counter, tag };
    // SAFETY: both requests take this structure, and touch at most `length` bytes at its address.
    let count = unsafe { ioctl_with(session, request, &mut record) }?;
    Ok((bytes.len().min(count.unsigned_abs() as usize), (record.counter, record.tag)))
}

pub fn play(
    session: BorrowedFd,
    context: KernelContext,
    sealed: &mut [u8],
    seal: Seal,
) -> io::Result<()> {
    transfer(session, PLAY, context, sealed, seal).map(drop)
}

/// Returns how many sealed bytes it put at the start of `room`.
pub fn record(
    session: BorrowedFd,
    context: KernelContext,
    room: &mut [u8],
) -> io::Result<(usize, Seal)> {
    transfer(session, RECORD, context, room, Seal::default())
}
