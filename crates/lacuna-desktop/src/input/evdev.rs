//! An open file of `/dev/input/event*`.
#![expect(unsafe_code, reason = "evdev's ioctls have no safe wrappers")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::libc;
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, retry_on_intr};

use super::capabilities::{Axis, Capabilities, has};
use super::codes::*;

const GET_NAME: u16 = 0x06;
const GET_PROPERTIES: u16 = 0x09;
const GET_BITS: u16 = 0x20;
const GET_AXIS: u16 = 0x40;
const EVIOCGRAB: u64 = 0x4004_4590;
/// `struct input_event`, whose first 16 bytes are the time.
const EVENT_SIZE: usize = 24;

pub struct Evdev {
    file: OwnedFd,
    is_grabbed: bool,
}

impl Evdev {
    pub fn new(file: OwnedFd) -> io::Result<Self> {
        fcntl_setfl(&file, fcntl_getfl(&file)? | OFlags::NONBLOCK)?;
        Ok(Self { file, is_grabbed: false })
    }

    /// `T` is plain data, for which any bytes are valid.
    fn get<T: Copy>(&self, number: u16, answer: &mut T) -> io::Result<()> {
        let request = 0x8000_4500 | (size_of::<T>() as u64) << 16 | u64::from(number);
        // SAFETY: the request holds the size of `answer`, and the kernel writes no more than that.
        match unsafe { libc::ioctl(self.file.as_raw_fd(), request, std::ptr::from_mut(answer)) } {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn capabilities(&self) -> io::Result<Capabilities> {
        let (mut found, mut name) = (Capabilities::default(), [0_u8; 80]);
        self.get(GET_PROPERTIES, &mut found.properties)?;
        self.get(GET_BITS + EV_KEY, &mut found.keys)?;
        self.get(GET_BITS + EV_REL, &mut found.relative)?;
        self.get(GET_BITS + EV_ABS, &mut found.absolute)?;
        let _nameless = self.get(GET_NAME, &mut name);
        found.name = lacuna_erase::module::input::device_name(&name);
        let mut slot = Axis::default();
        for (code, axis) in [(ABS_X, &mut found.x), (ABS_Y, &mut found.y), (ABS_MT_SLOT, &mut slot)]
        {
            if has(&found.absolute, code) {
                self.get(GET_AXIS + code, axis)?;
            }
        }
        found.slot = slot.value;
        Ok(found)
    }

    /// While it is grabbed, no other reader gets its events, and nor does the console.
    pub fn set_grabbed(&mut self, is_grabbed: bool) -> io::Result<()> {
        // SAFETY: the argument is a number, and not an address.
        if unsafe { libc::ioctl(self.file.as_raw_fd(), EVIOCGRAB, usize::from(is_grabbed)) } < 0 {
            return Err(io::Error::last_os_error());
        }
        self.is_grabbed = is_grabbed;
        Ok(())
    }

    /// Gives some of the events that wait. An error means that the device is revoked or unplugged.
    pub fn read(&self, mut take: impl FnMut(RawEvent)) -> io::Result<()> {
        let mut bytes = [0; 128 * EVENT_SIZE];
        let count = match retry_on_intr(|| rustix::io::read(&self.file, &mut bytes)) {
            Err(Errno::AGAIN) => return Ok(()),
            Ok(0) => Err(Errno::NODEV),
            other => other,
        }?;
        let events = bytes[..count].as_chunks::<EVENT_SIZE>().0.iter();
        events.filter_map(|event| event.last_chunk()).for_each(|it| take(RawEvent::decode(*it)));
        Ok(())
    }
}

impl AsFd for Evdev {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Evdev {
    /// logind has the same open file, so closing ours would not end the grab.
    fn drop(&mut self) {
        if self.is_grabbed {
            let _revoked = self.set_grabbed(false);
        }
    }
}
