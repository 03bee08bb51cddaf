//! Each firmware drives the emulated xHCI controller.

use std::fs;
use std::path::Path;

use lacuna_images::recipe::{DEBIAN, STARTER};
use lacuna_lab::experiment::AS_TESTER;
use lacuna_lab::usb::{self, Plugged, STICK};
use lacuna_lab::{Plan, SharedLab, native_sh};

static LAB: SharedLab = SharedLab::new(Plan { make_images, name: "usb-firmware", ..usb::HOST });

/// Both can boot. A menu waits for a key, and then takes Linux from the stick. GRUB reads the menu of
/// the first disk, which under OVMF is the stick, whichever it started from. SeaBIOS counts the agent's
/// disk before the stick.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn make_images(folder: &Path) {
    fs::create_dir_all(folder.join("tree/boot/grub")).unwrap();
    fs::copy(DEBIAN.get().unwrap().join("vmlinuz"), folder.join("tree/boot/vmlinuz")).unwrap();
    fs::copy(STARTER.get().unwrap().join("initrd"), folder.join("tree/boot/initrd")).unwrap();
    native_sh(
        folder,
        r#"disk() {
            echo "menuentry 'from the $1' --hotkey k {
                linux ($2,gpt3)/boot/vmlinuz console=ttyS0 quiet; initrd ($2,gpt3)/boot/initrd
            }" >tree/boot/grub/grub.cfg
            "$TESTS/../guest-image/desktop/grub-disk" tree 40 both $1.qcow2
        }
        disk stick hd0; qemu-img convert stick.qcow2 ../state/stick
        rm tree/boot/vmlinuz tree/boot/initrd stick.qcow2
        disk image hd2; rm -r tree"#,
    );
}

fn reads_a_keyboard_and_a_stick(firmware: &str, menu: &str) {
    LAB.with(|lab| usb::with(lab, true, || {
        let _devices = [Plugged::keyboard(lab), Plugged::stick(lab)];
        let mut guest = lab.spawn(&format!(
            "exec {AS_TESTER} lacuna run /images/image.qcow2 --net none --memory 512 --cpus 1 --firmware {firmware} --usb 0627:0001 --usb {STICK}"
        ));
        if firmware == "uefi" {
            let before_grub = guest.expect("GRUB");
            assert!(before_grub.contains("Pci(0x8,0x0)"), "{before_grub}");
        }
        guest.expect_on_screen(menu);
        usb::tap(lab, &["k"]);
        guest.enter_guest();
        assert_eq!(guest.ask("[ -d /sys/firmware/efi ] && echo uefi || echo bios"), firmware);
        guest.ask(&format!("{}; until [ -e /dev/sda3 ]; do sleep 0.2; done", usb::until_it_has("Keyboard")));
        guest.power_off();
    }));
}

#[test]
fn seabios_reads_a_keyboard_and_a_stick() {
    reads_a_keyboard_and_a_stick("bios", "*from the image");
}

#[test]
fn ovmf_reads_a_keyboard_and_a_stick() {
    reads_a_keyboard_and_a_stick("uefi", "*from the stick");
}
