//! The host's keyboards and pointing devices, as `lacuna_input` sees them.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use lacuna_erase::module::input::{self, NODE, doubt};

use super::display::variable;
use super::protection::Protection;
use super::{entries, read};

const KEY_LEFTALT: usize = 56;

#[derive(Clone, Default)]
pub struct InputFacts {
    /// `None` without the module.
    pub devices: Option<Vec<InputDevice>>,
    /// Whether the user may give a window the keyboard, as only the active seat's may.
    pub may_hand_over: bool,
    /// The window may be on another screen than the one with the keyboard that the module would take.
    pub may_be_elsewhere: bool,
}

#[derive(Clone, Default)]
pub struct InputDevice {
    pub name: String,
    /// Those of [`doubt`].
    pub doubts: u32,
    /// A program has made it.
    pub is_virtual: bool,
    pub is_keyboard: bool,
}

pub fn open_node() -> io::Result<File> {
    File::options().read(true).write(true).open(NODE)
}

impl InputFacts {
    pub fn of_host(protection: Option<&Protection>) -> Self {
        let session = protection.and_then(Protection::module_session);
        let found = session.and_then(|session| input::describe_all(session.as_fd()).ok());
        // A handler's thread has a stack of its own, which the module cannot clear.
        let has_irq_threads = read("/proc/cmdline").split_whitespace().any(|it| it == "threadirqs")
            || read("/sys/kernel/realtime").trim() == "1";
        let describe = |device: input::Description| InputDevice {
            name: input::device_name(&device.name),
            doubts: device.doubts | if has_irq_threads { doubt::LAST_REPORT } else { 0 },
            is_virtual: device.is_virtual != 0,
            is_keyboard: device.keys[KEY_LEFTALT / 8] >> (KEY_LEFTALT % 8) & 1 == 1,
        };
        Self {
            may_hand_over: found.is_some() && open_node().is_ok(),
            may_be_elsewhere: variable("SSH_CONNECTION").is_some()
                || entries("/run/systemd/seats").count() > 1,
            devices: found.map(|all| all.into_iter().map(describe).collect()),
        }
    }

    /// The devices that a session would read. One that a program has grabbed is not among them, and one that a program
    /// has made only if it can stand for such a one, as a remapper's does.
    pub fn in_use(&self) -> impl Iterator<Item = &InputDevice> {
        let has_remapper = self.has_grabbed_device();
        let all = self.devices.iter().flatten();
        all.filter(move |it| it.doubts & doubt::GRABBED == 0 && (has_remapper || !it.is_virtual))
    }

    pub fn has_grabbed_device(&self) -> bool {
        self.devices.iter().flatten().any(|it| it.doubts & doubt::GRABBED != 0 && !it.is_virtual)
    }
}
