//! The ioctls of the core kernel module, which `kernel-patches/include/lacuna_uapi.h` describes.
#![expect(unsafe_code, reason = "the module's ioctls have no safe wrappers")]

pub mod base;
pub mod display;
pub mod input;
pub mod network;
pub mod record;
pub mod scan;
pub mod sound;
pub mod usb;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};

pub const DEVICE: &str = "/dev/lacuna";
pub const INTERFACE_VERSION: i32 = 3;
/// Where a guest's RAM lies in a session's file.
pub(crate) const GUEST_AREA: u64 = 1 << 43;

const GET_VERSION: u64 = 0xe700;
const CREATE_SESSION: u64 = 0xe701;
const CAN_SWAP: u64 = 0xe710;
pub const JOIN: u64 = 0xe711;
pub const ADOPT_VM: u64 = 0xe712;
const END: u64 = 0xe713;
pub const CREATE_CONTEXT: u64 = 0x4010_e720;

/// Why the module gave no session.
#[derive(Debug)]
pub enum ModuleRefusal {
    NotLoaded,
    Denied,
    OtherVersion(i32),
    ProbesAreOff,
    TooManySessions,
    Failed(io::Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    Private = 0,
    PrivateInRam = 1,
    /// Only this kind can be frozen.
    Public = 2,
}

/// What ended a session first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedBy {
    Owner,
    Hibernation,
    Shutdown,
    /// A swapped page was changed, or could not be read.
    BadSwap,
}

/// Makes a request whose argument is a number, and not an address.
fn ioctl(file: BorrowedFd, request: u64, argument: u64) -> rustix::io::Result<i32> {
    let number = std::ptr::without_provenance_mut::<()>(crate::to_usize(argument));
    // SAFETY: the kernel does not use it as an address.
    unsafe { ioctl_with(file, request, number) }
}

/// # Safety
/// `argument` is what the request takes, and all that it points to is valid.
unsafe fn ioctl_with<T>(
    file: BorrowedFd,
    request: u64,
    argument: *mut T,
) -> rustix::io::Result<i32> {
    // SAFETY: the caller's.
    retry_on_intr(|| match unsafe { libc::ioctl(file.as_raw_fd(), request, argument) } {
        result @ 0.. => Ok(result),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    })
}

fn open_device() -> io::Result<File> {
    File::options().read(true).write(true).open(DEVICE)
}

/// The kernel erases the session once the last copy of the result is closed, or sooner.
pub fn create_session(kind: SessionKind) -> Result<OwnedFd, ModuleRefusal> {
    let device = open_device().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ModuleRefusal::NotLoaded,
        io::ErrorKind::PermissionDenied => ModuleRefusal::Denied,
        _ => ModuleRefusal::Failed(error),
    })?;
    let failed = |errno: Errno| ModuleRefusal::Failed(errno.into());
    match ioctl(device.as_fd(), GET_VERSION, 0).map_err(failed)? {
        INTERFACE_VERSION => {}
        other => return Err(ModuleRefusal::OtherVersion(other)),
    }
    match ioctl(device.as_fd(), CREATE_SESSION, kind as u64) {
        // SAFETY: the ioctl returned a new descriptor.
        Ok(session) => Ok(unsafe { OwnedFd::from_raw_fd(session) }),
        Err(Errno::OPNOTSUPP) => Err(ModuleRefusal::ProbesAreOff),
        Err(Errno::USERS) => Err(ModuleRefusal::TooManySessions),
        Err(other) => Err(failed(other)),
    }
}

pub fn can_swap(session: BorrowedFd) -> bool {
    ioctl(session, CAN_SWAP, 0) == Ok(1)
}

pub(crate) fn join(session: BorrowedFd) -> io::Result<()> {
    Ok(ioctl(session, JOIN, 0).map(drop)?)
}

pub(crate) fn adopt_vm(session: BorrowedFd, vm: &impl AsRawFd) -> io::Result<()> {
    Ok(ioctl(session, ADOPT_VM, vm.as_raw_fd().unsigned_abs().into()).map(drop)?)
}

pub(crate) fn end(session: BorrowedFd) -> io::Result<EndedBy> {
    match ioctl(session, END, 0) {
        Ok(2) => Ok(EndedBy::Hibernation),
        Ok(3) => Ok(EndedBy::Shutdown),
        Ok(4) => Ok(EndedBy::BadSwap),
        Ok(_) => Ok(EndedBy::Owner),
        Err(Errno::NOTRECOVERABLE) => Err(io::Error::other(
            "the pages are erased, but the kernel freed some registers first, as it does when kprobes are turned off, or could not reach the screen's buffer; power the host off to lose them",
        )),
        Err(other) => Err(other.into()),
    }
}
