use lacuna_lab::{Lab, Process};

use crate::{LAB, boot};

const WHICH_FIRMWARE: &str = "[ -d /sys/firmware/efi ] && echo uefi || echo bios";

fn boot_disk<'a>(lab: &'a Lab, firmware: &str) -> Process<'a> {
    let mut guest =
        boot(lab, &format!("lacuna run --net none /images/{firmware}.qcow2 --memory 512 --cpus 2"));
    assert_eq!(guest.ask(WHICH_FIRMWARE), firmware);
    assert_eq!(guest.ask("nproc; dmesg | grep -E 'ACPI.*(Error|Warning)' || :"), "2");
    guest
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_bios_disk_gets_seabios_and_keeps_a_write_over_a_reboot() {
    LAB.with(|lab| {
        let mut guest = boot_disk(lab, "bios");
        guest.ask("mount -t ext4 /dev/vda3 /mnt && echo written >/mnt/new && umount /mnt");
        guest.send("reboot\n");
        guest.enter_guest();
        assert_eq!(guest.ask("mount -t ext4 /dev/vda3 /mnt && cat /mnt/new"), "written");
        guest.power_off();
    });
}

/// `tests/soak/debian.rs` reboots under it.
#[test]
#[ignore = "`make soak` runs it"]
fn a_uefi_disk_gets_ovmf() {
    LAB.with(|lab| drop(boot_disk(lab, "uefi").power_off()));
}

fn boots_iso(option: &str, firmware: &str) {
    LAB.with(|lab| {
        let mut guest = boot(lab, &format!("lacuna run --net none /images/live.iso --memory 512 --cpus 1 --firmware {option}"));
        assert_eq!(guest.ask(WHICH_FIRMWARE), firmware);
        let read = "until [ -e /dev/sr0 ]; do sleep 1; done; mount -r -t iso9660 /dev/sr0 /mnt && cat /mnt/greeting";
        assert_eq!(guest.ask(read), "from the image");
        guest.power_off();
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_iso_boots_as_a_cd_rom_under_seabios() {
    boots_iso("auto", "bios");
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_iso_boots_as_a_cd_rom_under_ovmf() {
    boots_iso("uefi", "uefi");
}
