//! Has the compositor follow the window's size and scale. virtio-gpu describes the window as a monitor, and sway
//! never looks at a monitor twice.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::{fs, thread};

use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

const EDID: &str = "/sys/class/drm/card0-Virtual-1/edid";
const KERNELS_GROUP: u32 = 1;

/// The command for the EDID's first detailed timing. The scale goes in quarters.
fn command_for(edid: &[u8]) -> Option<String> {
    let timing = edid.get(54..72)?;
    let number =
        |low: usize, high: usize| u32::from(timing[low]) | u32::from(timing[high] >> 4) << 8;
    let [width, height, width_mm] = [number(2, 4), number(5, 7), number(12, 14)];
    let dots_per_inch = (width * 254).checked_div(width_mm * 10)?;
    let scale = f64::from(((dots_per_inch + 12) / 24).max(4)) / 4.0;
    // With `mode --custom`, sway would round the width, and version 1.7 then crashes.
    let side = |active: u32| format!("{active} {} {} {}", active + 8, active + 16, active + 32);
    let megahertz = f64::from((width + 32) * (height + 32)) * 60e-6;
    let modeline = format!("{megahertz:.2} {} {} +hsync +vsync", side(width), side(height));
    Some(format!("output * modeline {modeline}; output * scale {scale}"))
}

/// Sends `RUN_COMMAND`, of sway-ipc(7), and waits for its reply.
fn run(mut sway: &UnixStream, command: &str) -> io::Result<()> {
    let len = u32::try_from(command.len()).map_err(io::Error::other)?;
    sway.write_all(&[b"i3-ipc", &len.to_ne_bytes()[..], &[0; 4], command.as_bytes()].concat())?;
    let mut header = [0; 14];
    sway.read_exact(&mut header)?;
    let [_, _, _, _, _, _, a, b, c, d, ..] = header;
    io::copy(&mut sway.take(u32::from_ne_bytes([a, b, c, d]).into()), &mut io::sink()).map(drop)
}

fn adjust(sway: &UnixStream, last: &mut String) -> io::Result<()> {
    match command_for(&fs::read(EDID)?) {
        Some(command) if command != *last => run(sway, &command).map(|()| *last = command),
        _ => Ok(()),
    }
}

fn listen_for_uevents() -> io::Result<OwnedFd> {
    let socket = socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(KOBJECT_UEVENT),
    )?;
    bind(&socket, &SocketAddrNetlink::new(0, KERNELS_GROUP))?;
    Ok(socket)
}

/// Returns once the first size is set.
pub fn start(sway: UnixStream) -> io::Result<()> {
    let (uevents, mut last) = (listen_for_uevents()?, String::new());
    adjust(&sway, &mut last)?;
    thread::spawn(move || -> io::Result<()> {
        loop {
            // Any event will do, and so will the news that some were lost.
            let _ = rustix::io::read(&uevents, &mut [0]);
            adjust(&sway, &mut last)?;
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_is_exact_and_the_scale_follows_from_the_millimetres() {
        let edid = |[mm_low, mm_high]: [u8; 2]| {
            let timing =
                [0, 0, 0x89, 0, 0x70, 0x39, 0, 0x40, 0, 0, 0, 0, mm_low, 0, mm_high, 0, 0, 0];
            command_for(&[&[0; 54][..], &timing].concat())
        };
        let size = "output * modeline 130.96 1929 1937 1945 1961 1081 1089 1097 1113 +hsync +vsync";
        assert_eq!(edid([0xfe, 0x10]).unwrap(), format!("{size}; output * scale 1"));
        assert_eq!(edid([0x54, 0x10]).unwrap(), format!("{size}; output * scale 1.5"));
        assert_eq!((edid([0, 0]), command_for(&[])), (None, None));
    }
}
