//! The host cannot see the keys on an assigned USB controller. This tells the monitor of the chord, and
//! that the guest is still listening for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use lacuna_guest::chord::Chord;
use lacuna_guest::messages::AgentEvent;

use crate::monitor::Monitor;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// This slot exists only in a session that switches a USB controller.
const FIRST_HOTPLUG_SLOT: &str = "/sys/bus/pci/slots/24";
const USB_BUS: &str = "0003";

pub fn watch_all(monitor: &Arc<Monitor>) -> io::Result<()> {
    if !Path::new(FIRST_HOTPLUG_SLOT).exists() {
        return Ok(());
    }
    crate::modprobe("evdev");
    let mut watchers = BTreeMap::new();
    loop {
        watchers.retain(|_, watcher: &mut thread::JoinHandle<_>| !watcher.is_finished());
        for entry in fs::read_dir("/sys/class/input")?.flatten() {
            let name = entry.file_name();
            if name.as_encoded_bytes().starts_with(b"event")
                && !watchers.contains_key(&name)
                && is_usb_keyboard(&entry.path().join("device"))
                && let Ok(device) = File::open(Path::new("/dev/input").join(&name))
            {
                let monitor = monitor.clone();
                watchers.insert(name, thread::spawn(move || watch(device, &monitor)));
            }
        }
        if !watchers.is_empty() {
            monitor.tell(&AgentEvent::Watching)?;
        }
        thread::sleep(HEARTBEAT);
    }
}

fn is_usb_keyboard(device: &Path) -> bool {
    let read = |name| fs::read_to_string(device.join(name)).unwrap_or_default();
    // The lowest codes come last.
    let bitmap = read("capabilities/key");
    let keys = bitmap.split_whitespace().last().and_then(|it| u64::from_str_radix(it, 16).ok());
    read("id/bustype").trim() == USB_BUS
        && Chord::LINUX_CODES.iter().all(|code| keys.unwrap_or(0) >> code & 1 != 0)
}

/// Returns once the device is gone.
fn watch(mut device: File, monitor: &Monitor) -> io::Result<()> {
    const KEY: [u8; 2] = [1, 0];
    let (mut chord, mut down) = (Chord::default(), BTreeSet::new());
    // `struct input_event`.
    let mut event = [0; 24];
    loop {
        device.read_exact(&mut event)?;
        let [.., kind_low, kind_high, low, high, value, _, _, _] = event;
        if [kind_low, kind_high] == KEY {
            let code = u16::from_le_bytes([low, high]);
            let _changed = if value == 0 { down.remove(&code) } else { down.insert(code) };
            if chord.follow(&down) {
                monitor.tell(&AgentEvent::ReturnInput)?;
            }
        }
    }
}
