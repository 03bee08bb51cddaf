//! Runs as root in a guest that has an assigned USB controller, whose keys the host cannot see. It
//! tells the monitor of the chord, and that the guest is still listening for it.
#![expect(unsafe_code, reason = "the standard library has no vsock")]

#[path = "../../../lacuna-protocol/src/chord.rs"]
mod chord;
#[path = "../../../lacuna-protocol/src/agent.rs"]
mod messages;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::chord::Chord;

const BEAT: Duration = Duration::from_millis(500);
const USB_BUS: &str = "0003";

unsafe extern "C" {
    fn socket(family: i32, kind: i32, protocol: i32) -> i32;
    fn bind(socket: i32, address: *const [u32; 4], len: u32) -> i32;
    fn connect(socket: i32, address: *const [u32; 4], len: u32) -> i32;
}

fn main() -> ExitCode {
    let Err(error) = run();
    eprintln!(
        "lacuna-agent: {error}; it needs root, vsock, and a session that switches a USB controller"
    );
    ExitCode::FAILURE
}

fn run() -> io::Result<Infallible> {
    let monitor = Arc::new(reach_monitor()?);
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
            (&*monitor).write_all(&[messages::WATCHING])?;
        }
        thread::sleep(BEAT);
    }
}

fn is_usb_keyboard(device: &Path) -> bool {
    let read = |name| fs::read_to_string(device.join(name)).unwrap_or_default();
    // The lowest codes come last.
    let keys = read("capabilities/key")
        .split_whitespace()
        .last()
        .and_then(|it| u64::from_str_radix(it, 16).ok());
    read("id/bustype").trim() == USB_BUS
        && Chord::LINUX_CODES.iter().all(|code| keys.unwrap_or(0) >> code & 1 != 0)
}

fn reach_monitor() -> io::Result<File> {
    const VSOCK: u8 = 40;
    const STREAM: i32 = 1;
    // `struct sockaddr_vm`.
    let ours = [VSOCK.into(), messages::AGENTS_PORT, u32::MAX, 0];
    let theirs = [VSOCK.into(), messages::PORT, messages::HOST_CID, 0];
    // SAFETY: the kernel only reads the addresses, which have that length. The descriptor is new.
    unsafe {
        let descriptor = socket(VSOCK.into(), STREAM, 0);
        if descriptor < 0
            || bind(descriptor, &raw const ours, 16) != 0
            || connect(descriptor, &raw const theirs, 16) != 0
        {
            return Err(io::Error::last_os_error());
        }
        Ok(File::from_raw_fd(descriptor))
    }
}

/// Returns once the device is gone.
fn watch(mut device: File, mut monitor: &File) -> io::Result<()> {
    const KEY: [u8; 2] = [1, 0];
    let (mut chord, mut down) = (Chord::new(Chord::LINUX_CODES), BTreeSet::new());
    // `struct input_event`.
    let mut event = [0; 24];
    loop {
        device.read_exact(&mut event)?;
        let [.., kind_low, kind_high, low, high, value, _, _, _] = event;
        if [kind_low, kind_high] == KEY {
            let code = u16::from_le_bytes([low, high]);
            let _changed = if value == 0 { down.remove(&code) } else { down.insert(code) };
            if chord.follow(&down) {
                monitor.write_all(&[messages::RETURN_INPUT])?;
            }
        }
    }
}
