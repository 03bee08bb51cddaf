//! The guest of the tests of the window and of sound: `tests/images/probe-guest`, with its files.

use std::fs;
use std::path::Path;

use lacuna_images::recipe::{DEBIAN, STARTER};

use crate::sound::{HIGH, LOW, tone};
use crate::{native_sh, release_folder};

/// Random pixels in BGRX. Their count is a prime, so that rows filled with it all differ.
pub fn tile() -> Vec<[u8; 4]> {
    let mut random = fastrand::Rng::with_seed(4);
    (0..65_521).map(|_| random.u32(..).to_le_bytes()).collect()
}

/// Makes `initrd`. The guest's home folder has `tile`, and a second of each tone as `low` and `high`.
pub fn make(folder: &Path) {
    make_with(folder, "");
}

/// Those for standard hardware, which the guest loads with `modprobe -a`.
pub const STANDARD_DRIVERS: &str = "ahci sd_mod sr_mod isofs e1000e snd-hda-codec-generic snd-hda-intel bochs \
    xhci-pci usbhid hid-generic usb-storage evdev";

/// The same, with those drivers and none for virtio.
pub fn make_without_virtio(folder: &Path) {
    make_with(folder, STANDARD_DRIVERS);
}

/// Makes `disk.qcow2`, which boots that guest under both firmwares.
pub fn make_standard_disk(folder: &Path, more_cmdline: &str) {
    make_without_virtio(folder);
    fs::copy(DEBIAN.get().unwrap().join("vmlinuz"), folder.join("vmlinuz")).unwrap();
    native_sh(
        folder,
        &format!(
            r#"mkdir -p tree/boot/grub; mv vmlinuz tree/boot; cp initrd tree/boot
            printf '%s\n' 'linux /boot/vmlinuz {CMDLINE} {more_cmdline}' 'initrd /boot/initrd' boot >tree/boot/grub/grub.cfg
            "$TESTS/../guest-image/desktop/grub-disk" tree 64 both disk.qcow2; rm -r tree"#
        ),
    );
}

/// Makes `stick.img` from that disk, with the name by which Lacuna knows Tails.
pub const MAKE_STICK: &str =
    "qemu-img convert disk.qcow2 stick.img; sfdisk -q --part-label stick.img 2 Tails";

/// Makes a folder with the files of the guest's home.
pub fn write_files(files: &Path) {
    fs::create_dir(files).unwrap();
    fs::write(files.join("tile"), tile().as_flattened()).unwrap();
    for (name, period) in [("low", LOW), ("high", HIGH)] {
        fs::write(files.join(name), tone(&[period], 48_000 / period * period)).unwrap();
    }
}

fn make_with(folder: &Path, modules: &str) {
    write_files(&folder.join("files"));
    std::os::unix::fs::symlink(DEBIAN.get().unwrap(), folder.join("debian")).unwrap();
    std::os::unix::fs::symlink(release_folder().join("lacuna-lab-probe"), folder.join("probe"))
        .unwrap();
    native_sh(
        folder,
        &format!(r#""$TESTS/images/probe-guest" "$PWD/debian" ./probe {modules}; rm debian probe"#),
    );
}

/// The same, with the starter guest's files on top.
pub fn make_with_agent(folder: &Path) {
    make(folder);
    std::os::unix::fs::symlink(STARTER.get().unwrap(), folder.join("starter")).unwrap();
    native_sh(folder, "cat starter/initrd >>initrd; rm starter");
}

/// Without a blinking cursor, the screen changes only when a test changes it.
pub const CMDLINE: &str = "console=ttyS0 quiet cryptomgr.notests vt.global_cursor_default=0";

/// The command for a lab whose images it is among.
pub fn run_in_lab() -> String {
    run_on("none")
}

/// The same, with this value of `--net`.
pub fn run_on(net: &str) -> String {
    format!(
        "lacuna run --net {net} --memory 192 --cpus 1 --kernel $STARTER/kernel --initrd /images/initrd --cmdline '{CMDLINE}'"
    )
}

/// Loads the sound driver, with room for a buffer that carries programs over the emulator's stalls.
pub const LOAD_SOUND: &str = "modprobe virtio_snd pcm_buffer_ms=2000 pcm_period_ms_max=200";
/// The options of `aplay` and `arecord`.
pub const PCM: &str = "-q -t raw -f dat -B 2000000 -F 125000";

/// Starts a player or a recorder, and again if it gives up, as it does when a busy emulator stalls.
pub fn keep_running(command: &str) -> String {
    format!("while :; do {command}; done 2>/dev/null &")
}
