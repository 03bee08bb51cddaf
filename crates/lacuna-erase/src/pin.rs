//! Pins pages through `/dev/udmabuf`, so that the kernel neither swaps nor moves them.
#![expect(unsafe_code, reason = "the udmabuf ioctl has no safe wrapper")]

use std::fs::File;
use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::thread::JoinHandle;

use lacuna_base::passing;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use crate::{PAGE, memfd, to_usize};

/// The default of udmabuf's `size_limit_mb`.
const PIECE: u64 = 64 << 20;

/// `struct udmabuf_create`.
#[repr(C)]
struct Create {
    memfd: u32,
    flags: u32,
    offset: u64,
    size: u64,
}

/// Pins memory, and gives a copy of each pin to a [`PinHolder`].
pub struct Pinner {
    pub device: OwnedFd,
    pub holder: OwnedFd,
}

impl Pinner {
    /// `UDMABUF_CREATE`.
    pub const IOCTL: u64 = 0x4018_7542;

    /// Opens the device, and checks that it really pins.
    pub fn open_device() -> io::Result<OwnedFd> {
        let device = File::options().read(true).write(true).open("/dev/udmabuf")?;
        let trial = memfd::create()?;
        rustix::fs::ftruncate(&trial, PAGE as u64)?;
        create_pin(device.as_fd(), trial.as_fd(), 0, PAGE as u64)?;
        Ok(device.into())
    }

    /// The pins last as long as this process or the holder does.
    pub(crate) fn pin(&self, memfd: BorrowedFd, range: Range<u64>) -> io::Result<()> {
        for offset in range.clone().step_by(to_usize(PIECE)) {
            let size = PIECE.min(range.end - offset);
            let pin = create_pin(self.device.as_fd(), memfd, offset, size)?;
            match passing::send(&self.holder, &[0], &[&pin]) {
                // With the holder dead, this process does the wipe and its own pin is enough.
                Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {}
                outcome => outcome?,
            }
            std::mem::forget(pin);
        }
        Ok(())
    }
}

fn create_pin(
    device: BorrowedFd,
    memfd: BorrowedFd,
    offset: u64,
    size: u64,
) -> io::Result<OwnedFd> {
    const CLOSE_ON_EXEC: u32 = 1;
    let memfd = memfd.as_raw_fd().unsigned_abs();
    let request = Create { memfd, flags: CLOSE_ON_EXEC, offset, size };
    // SAFETY: the kernel only reads the request, which has the layout that it expects.
    let pin = unsafe { libc::ioctl(device.as_raw_fd(), Pinner::IOCTL, &raw const request) };
    if pin < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the ioctl returned a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(pin) })
}

/// Holds another process's pins, so that pages stay in place between its death and their wipe.
pub struct PinHolder {
    // A finished thread's result lives as long as its handle.
    _pins: JoinHandle<Vec<OwnedFd>>,
}

impl PinHolder {
    /// Returns the holder, and the pinner to hand to the other process.
    pub fn start(device: OwnedFd) -> io::Result<(Self, Pinner)> {
        let (inbox, holder) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let collect = move || {
            // Signals are for the thread that wipes.
            let _ = nix::sys::signal::SigSet::all().thread_block();
            std::iter::from_fn(|| passing::receive(&inbox, &mut [0]).ok()?.1.pop()).collect()
        };
        let pins = std::thread::Builder::new().name("pins".into()).spawn(collect)?;
        Ok((Self { _pins: pins }, Pinner { device, holder }))
    }
}
