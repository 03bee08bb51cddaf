//! The ioctls of virtual terminals, from `linux/vt.h` and `linux/kd.h`.
#![expect(unsafe_code, reason = "these ioctls have no safe wrappers")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use libc::c_int;
use nix::sys::signal::Signal;
use rustix::termios::{QueueSelector, tcflush};

use crate::host::read;

pub const ACTIVE: &str = "/sys/class/tty/tty0/active";

const KDGETMODE: u64 = 0x4b3b;
const VT_OPENQRY: u64 = 0x5600;
const VT_SETMODE: u64 = 0x5602;
const VT_RELDISP: u64 = 0x5605;
const VT_ACTIVATE: u64 = 0x5606;
const KD_TEXT: c_int = 0;
const ALLOW_RELEASE: usize = 1;

/// `struct vt_mode`. Zeros let the kernel switch by itself.
#[repr(C)]
#[derive(Default)]
struct SwitchMode {
    waits_for_process: u8,
    unused: u8,
    release_signal: i16,
    acquire_signal: i16,
    unused_signal: i16,
}

pub fn active() -> Option<u8> {
    read(ACTIVE).trim().strip_prefix("tty")?.parse().ok()
}

pub struct VirtualTerminal(File);

impl VirtualTerminal {
    pub fn open(number: u8) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        options.open(format!("/dev/tty{number}")).map(Self)
    }

    /// # Safety
    /// `argument` is a number, or the address of what the request takes.
    unsafe fn ioctl<T>(&self, request: u64, argument: *mut T) -> io::Result<()> {
        // SAFETY: the caller's.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn tell(&self, request: u64, number: usize) -> io::Result<()> {
        // SAFETY: each request that is made this way takes a number.
        unsafe { self.ioctl(request, std::ptr::without_provenance_mut::<()>(number)) }
    }

    fn ask(&self, request: u64) -> io::Result<c_int> {
        let mut answer = 0;
        // SAFETY: each request that is made this way writes one `int`.
        unsafe { self.ioctl(request, &raw mut answer) }.map(|()| answer)
    }

    /// The lowest terminal that nothing has open.
    pub fn first_free(&self) -> io::Result<Option<u8>> {
        Ok(self.ask(VT_OPENQRY)?.try_into().ok())
    }

    pub fn shows_text(&self) -> io::Result<bool> {
        Ok(self.ask(KDGETMODE)? == KD_TEXT)
    }

    pub fn switch_to(&self, number: u8) -> io::Result<()> {
        self.tell(VT_ACTIVATE, number.into())
    }

    /// With a signal, each switch sends that, and one away from here waits for [`VirtualTerminal::allow_release`].
    /// The kernel stops waiting once the calling thread is dead.
    pub fn announce_switches(&self, signal: Option<Signal>) -> io::Result<()> {
        let number = signal.map_or(0, |signal| signal as i16);
        let mut mode = SwitchMode {
            waits_for_process: signal.is_some().into(),
            release_signal: number,
            acquire_signal: number,
            ..SwitchMode::default()
        };
        // SAFETY: the request reads this structure.
        unsafe { self.ioctl(VT_SETMODE, &raw mut mode) }
    }

    pub fn allow_release(&self) -> io::Result<()> {
        self.tell(VT_RELDISP, ALLOW_RELEASE)
    }

    pub fn discard_typed(&self) -> io::Result<()> {
        Ok(tcflush(&self.0, QueueSelector::IFlush)?)
    }
}
