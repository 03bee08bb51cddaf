//! The screen under `--display direct`, on virtio-gpu. This host has no logind, so the session is root's.

use super::desktop::{DISPLAY, finished_pixels};
use super::{Experiment, Side, wait_while_it_runs};
use crate::scanner::marker_in_guest;

pub const DEVICES: &str = "-device virtio-gpu-pci,xres=640,yres=480";

pub const SCREEN: Experiment = Experiment {
    prepare: "busybox modprobe virtio-gpu
        [ -d /sys/module/lacuna_display ] || busybox insmod $STATE/lacuna/lacuna_display.ko",
    route: "--display direct",
    command: "lacuna run --net none --audio none --console",
    is_roots: true,
    plant: |host, seed, shell, side| {
        shell.ask(&format!("(fill {} 100 >/dev/fb0)", marker_in_guest(seed)))?;
        let shown = finished_pixels(seed, 0xff);
        wait_while_it_runs(shell, "the picture is shown", || {
            Ok(side == Side::Host || host.search([&shown])?[0].ram > 1000)
        })
    },
    control: "the same picture on the host's own console",
    ..DISPLAY
};
