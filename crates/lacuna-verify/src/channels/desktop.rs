//! The window and the clipboard, under Xvfb, with the processor's renderer.

use super::{Experiment, Side, as_it_is, wait_while_it_runs};
use crate::scanner::{marker, marker_in_guest};

/// Mesa's compiler takes QEMU's usual family for a 32-bit Athlon, and aborts.
pub const DEVICES: &str = "-global max-x86_64-cpu.family=15";
/// What a program needs to find the X server.
pub const CLIENT: &str = "DISPLAY=:9";

/// Eight pixels as an X server keeps them, with a constant fourth byte.
pub fn finished_pixels(seed: &str, fourth: u8) -> Vec<u8> {
    let pixels = marker(seed).repeat(2);
    pixels.as_chunks().0.iter().flat_map(|&[b, g, r, _]| [b, g, r, fourth]).collect()
}

pub const DISPLAY: Experiment = Experiment {
    channel: "display",
    prepare: "export DISPLAY=:9; xdotool getmouselocation >/dev/null 2>&1 && exit
        setsid Xvfb :9 -ac -noreset -nolisten tcp -extension GLX -screen 0 640x480x24 </dev/null >/dev/null 2>&1 &
        until xdotool getmouselocation >/dev/null 2>&1; do kill -0 $!; sleep 1; done",
    arrange_devices: |_| Ok(()),
    route: "",
    command: "env DISPLAY=:9 lacuna run --net none --audio none --display window --console",
    is_roots: false,
    plant: |host, seed, shell, side| {
        let screen = if side == Side::Guest { "/dev/fb0" } else { "/dev/shm/screen" };
        shell.ask(&format!("(fill {} 100 >{screen})", marker_in_guest(seed)))?;
        if side == Side::Host {
            return shell.ask(&format!("rm {screen}")).map(drop);
        }
        let forms = [0, 0xff].map(|fourth| finished_pixels(seed, fourth));
        wait_while_it_runs(shell, "the picture is shown", || {
            Ok(host.search([&forms[0], &forms[1]])?.iter().any(|copies| copies.ram > 1000))
        })
    },
    forms: |seed| vec![marker(seed).repeat(2), finished_pixels(seed, 0), finished_pixels(seed, 0xff)],
    keys: 2,
    is_killed: true,
    control: "the same picture in shared memory, as X11's programs have it",
};

/// The starter guest has no clipboard, so a script there takes xclip's place.
pub const CLIPBOARD: Experiment = Experiment {
    channel: "clipboard",
    plant: |host, seed, shell, side| {
        let print = format!("(fill {} 1)", marker_in_guest(seed));
        let copy =
            "xdotool search --sync --onlyvisible --name Lacuna windowfocus --sync key ctrl+alt+c";
        let (prepare, copy) = match side {
            Side::Guest => (
                format!(
                    "{print} >/tmp/text; printf '#!/bin/sh\\ncat /tmp/text' >/bin/xclip; chmod +x /bin/xclip"
                ),
                copy,
            ),
            Side::Host => {
                (format!("{print} | {CLIENT} xclip -selection clipboard >/dev/null 2>&1"), ":")
            }
        };
        shell.ask(&prepare)?;
        let paste = "xclip -selection clipboard -out 2>/dev/null | wc -c | grep -qx 4096";
        host.sh(&format!("export {CLIENT}; until {paste}; do {copy}; sleep 3; done")).map(drop)
    },
    forms: as_it_is,
    control: "`xclip`",
    ..DISPLAY
};
