//! Each firmware drives the emulated xHCI controller.

use std::fs;
use std::path::Path;

use lacuna_emulator::recipe::{DEBIAN, STARTER};
use lacuna_lab::usb::{self, AS_TESTER, Plugged, STICK};
use lacuna_lab::{Plan, SharedLab, native_sh};

static LAB: SharedLab = SharedLab::new(Plan { make_images, name: "usb-firmware", ..usb::HOST });

/// Both can boot. The image's menu waits for a key, and then takes Linux from the stick.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn make_images(folder: &Path) {
    fs::create_dir_all(folder.join("tree/boot/grub")).unwrap();
    fs::copy(DEBIAN.get().unwrap().join("vmlinuz"), folder.join("tree/boot/vmlinuz")).unwrap();
    fs::copy(STARTER.get().unwrap().join("initrd"), folder.join("tree/boot/initrd")).unwrap();
    native_sh(
        folder,
        r#"disk() { "$TESTS/../guest-image/desktop/grub-disk" tree 40 both "$1"; }
        echo 'echo the stick booted' >tree/boot/grub/grub.cfg
        disk stick.qcow2; qemu-img convert stick.qcow2 ../state/stick
        rm tree/boot/vmlinuz tree/boot/initrd
        echo 'menuentry typed --hotkey k {
            for disk in hd0 hd1; do
                linux ($disk,gpt3)/boot/vmlinuz console=ttyS0 quiet; initrd ($disk,gpt3)/boot/initrd
            done
        }' >tree/boot/grub/grub.cfg
        disk menu.qcow2; rm -r tree stick.qcow2"#,
    );
}

fn reads_a_keyboard_and_a_stick(firmware: &str) {
    LAB.with(|lab| usb::with(lab, true, || {
        let _devices = [Plugged::keyboard(lab), Plugged::stick(lab)];
        let mut guest = lab.spawn(&format!(
            "exec {AS_TESTER} lacuna run /images/menu.qcow2 --net none --memory 512 --cpus 1 --firmware {firmware} --usb 0627:0001 --usb {STICK}"
        ));
        guest.expect("typed");
        usb::tap(lab, &["k"]);
        guest.enter_guest();
        assert_eq!(guest.ask("[ -d /sys/firmware/efi ] && echo uefi || echo bios"), firmware);
        guest.ask(&format!("{}; until [ -e /dev/sda3 ]; do sleep 0.2; done", usb::until_it_has("Keyboard")));
        guest.power_off();
    }));
}

#[test]
fn seabios_reads_a_keyboard_and_a_stick() {
    reads_a_keyboard_and_a_stick("bios");
}

#[test]
fn ovmf_reads_a_keyboard_and_a_stick() {
    reads_a_keyboard_and_a_stick("uefi");
}
