//! The seat's devices in sysfs, their coming and going, and the lid.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, recv, socket_with};

use crate::host::device_node::DeviceNode;
use crate::host::{entries, read};

/// From `linux/input-event-codes.h`.
const EV_SW: u16 = 5;
const SW_LID: u16 = 0;
const KEY_A: u16 = 30;

pub struct InputDevice {
    pub node: DeviceNode,
    /// The warden reads such a device itself, so one that can type does not count.
    pub is_lid: bool,
}

impl InputDevice {
    pub fn all() -> Vec<Self> {
        let nodes = entries("/sys/class/input").filter_map(|folder| DeviceNode::of(&folder));
        let is_evdev = |node: &DeviceNode| node.in_dev.to_string_lossy().contains("/event");
        let describe = |node: DeviceNode| {
            let has = |kind, code| {
                // The last word has the codes below 64.
                let bits = read(node.in_sysfs.join("device/capabilities").join(kind));
                let word = bits.split_whitespace().last().unwrap_or_default();
                u64::from_str_radix(word, 16).is_ok_and(|word| word >> code & 1 == 1)
            };
            Self { is_lid: has("sw", SW_LID) && !has("key", KEY_A), node }
        };
        nodes.filter(is_evdev).map(describe).collect()
    }
}

pub struct LidSwitch(pub File);

impl LidSwitch {
    /// Whether the lid has been closed since the last call. It fails once the device is revoked or gone.
    pub fn has_closed(&mut self) -> io::Result<bool> {
        // The end of a `struct input_event`: its type, its code and its value.
        let closed = [EV_SW, SW_LID, 1, 0].map(u16::to_le_bytes);
        let (mut event, mut has_closed) = ([0; size_of::<libc::input_event>()], false);
        loop {
            match self.0.read_exact(&mut event) {
                Ok(()) => has_closed |= event.ends_with(closed.as_flattened()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(has_closed),
                Err(error) => return Err(error),
            }
        }
    }
}

/// Hears of devices from the kernel, and again from udev, only after which logind gives them out.
pub struct Hotplug(OwnedFd);

impl Hotplug {
    pub fn watch() -> io::Result<Self> {
        const KERNEL_AND_UDEV: u32 = 0b11;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(KOBJECT_UEVENT))?;
        bind(&socket, &SocketAddrNetlink::new(0, KERNEL_AND_UDEV))?;
        Ok(Self(socket))
    }

    /// Whether the input devices, and whether the screens, may have changed since the last call.
    pub fn changes(&self) -> [bool; 2] {
        let (mut message, mut changes) = ([0; 8192], [false; 2]);
        loop {
            match recv(&self.0, &mut message, RecvFlags::empty()) {
                Ok((length, _)) => {
                    for field in message[..length].split(|byte| *byte == 0) {
                        changes[0] |= field == b"SUBSYSTEM=input";
                        changes[1] |= field == b"SUBSYSTEM=drm";
                    }
                }
                Err(Errno::NOBUFS) => changes = [true; 2],
                Err(_) => return changes,
            }
        }
    }
}

impl AsFd for Hotplug {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
