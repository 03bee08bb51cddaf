//! A stick and a keyboard, on an xHCI controller.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;

use super::{Experiment, Side, as_it_is};
use crate::machine_control::{marked_keys, set_keys};
use crate::scanner::{marker, marker_in_guest};
use crate::scripts::until_it_has;

pub const DEVICES: &str = "-device qemu-xhci -device usb-kbd,id=keyboard \
    -drive if=none,id=stick,format=raw,file=../stick -device usb-storage,drive=stick";

const DRIVERS: &str = "busybox modprobe -a xhci-pci usbhid hid-generic usb-storage sd_mod evdev
    [ -d /sys/module/lacuna_usb ] || busybox insmod $STATE/lacuna/lacuna_usb.ko
    until [ -b /dev/sda ] && grep -q 'USB Keyboard' /proc/bus/input/devices; do sleep 0.1; done
    chmod 666 /dev/bus/usb/*/*";

/// The markers lie past what the host reads to look for partitions.
fn mib_of(seed: &str) -> u64 {
    if seed.ends_with("control") { 9 } else { 5 }
}

pub fn write(folder: &Path, side: &str) -> Result<()> {
    let stick =
        File::options().write(true).create(true).truncate(false).open(folder.join("stick"))?;
    stick.set_len(16 << 20)?;
    let seed = format!("usb-{side}");
    Ok(stick.write_all_at(&marker(&seed).repeat(1 << 16), mib_of(&seed) << 20)?)
}

/// Its level is never above `scrubbed`, so it ends in order.
pub const STICK: Experiment = Experiment {
    channel: "usb",
    prepare: DRIVERS,
    arrange_devices: |_| Ok(()),
    route: "--usb 46f4:0001",
    command: "lacuna run --net none",
    is_roots: false,
    plant: |_, seed, shell, _| {
        let read = format!("dd if=/dev/sda bs=1M skip={} count=1 2>/dev/null", mib_of(seed));
        let wanted = marker_in_guest(seed);
        shell
            .ask(&format!(
                "(until {read} >/tmp/read && grep -q {wanted} /tmp/read; do sleep 1; done)"
            ))
            .map(drop)
    },
    forms: as_it_is,
    keys: 0,
    is_killed: false,
    control: "`dd`",
};

/// The keys stay down, since their release would replace the report.
pub const KEYBOARD: Experiment = Experiment {
    channel: "input",
    prepare: DRIVERS,
    arrange_devices: |_| Ok(()),
    route: "--input usb",
    command: "lacuna run --net none",
    is_roots: false,
    plant: |host, seed, shell, side| {
        if side == Side::Guest {
            host.sh("as-tester lacuna switch")?;
        }
        shell.ask(&format!("{}; sleep 1", until_it_has("Keyboard")))?;
        let letters: Vec<_> = ('a'..='z').map(String::from).collect();
        for some in letters.chunks(13) {
            set_keys(host, some, false)?;
            shell.ask("sleep 1")?;
        }
        set_keys(host, &marked_keys(seed).0, true)?;
        shell.ask("sleep 1").map(drop)
    },
    forms: |seed| vec![marked_keys(seed).1],
    keys: 1,
    is_killed: true,
    control: "the host's own driver, for a USB keyboard",
};
