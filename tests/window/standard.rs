//! Standard hardware, under a Linux that has no driver for virtio's devices.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

use lacuna_images::recipe::DEBIAN;
use lacuna_lab::desk::{Button, Desk, PANIC_KEY};
use lacuna_lab::probe_guest::{self, CMDLINE, STANDARD_DRIVERS};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_sh, native_spawn, pulse};

use crate::in_turn;
use crate::sound::tone_is_heard;

/// Makes `disk.qcow2`, which boots the probe guest under both firmwares, and `data.iso`.
fn make_images(folder: &Path, more_cmdline: &str) {
    probe_guest::make_without_virtio(folder);
    std::fs::copy(DEBIAN.get().unwrap().join("vmlinuz"), folder.join("vmlinuz")).unwrap();
    native_sh(
        folder,
        &format!(
            r#"mkdir -p tree/boot/grub data; mv vmlinuz initrd tree/boot
            printf '%s\n' 'linux /boot/vmlinuz {CMDLINE} {more_cmdline}' 'initrd /boot/initrd' boot >tree/boot/grub/grub.cfg
            "$TESTS/../guest-image/desktop/grub-disk" tree 64 both disk.qcow2
            seq 200000 >data/numbers; xorriso -as mkisofs -quiet -o data.iso data"#
        ),
    );
}

fn boot(desk: &X11, options: &str) -> Process<'static> {
    let usual = "run --emulate --console --memory 384 --cpus 1";
    let mut guest = native_spawn(desk.lacuna().args(usual.split(' ').chain(options.split(' '))));
    guest.enter_guest();
    guest.ask(&format!("modprobe -a {STANDARD_DRIVERS}; until [ -e /dev/sda3 ]; do sleep 1; done"));
    guest
}

fn disk_keeps_a_write(guest: &mut Process) {
    guest.ask(
        "dd if=/root/tile of=/dev/sda3 bs=4k seek=12000 conv=fsync 2>&-; echo 3 >/proc/sys/vm/drop_caches;
        dd if=/dev/sda3 bs=4k skip=12000 count=64 2>&- | head -c 262084 | cmp - /root/tile",
    );
}

/// The server sends back what it gets.
fn network_carries_a_file(guest: &mut Process, server: TcpListener) {
    let port = server.local_addr().unwrap().port();
    let echo = std::thread::spawn(move || {
        let (mut stream, mut bytes) = (server.accept().unwrap().0, Vec::new());
        stream.read_to_end(&mut bytes).unwrap();
        stream.write_all(&bytes).unwrap();
    });
    guest.ask("until ip route | grep -q default; do sleep 1; done");
    guest.ask(&format!("nc 10.213.77.1 {port} </root/tile | cmp - /root/tile"));
    echo.join().unwrap();
}

fn window_works(desk: &mut X11, guest: &mut Process) {
    guest.ask("until [ -e /sys/class/drm/card0 ]; do sleep 1; done; printf '\\033[41m\\033[2J' >/dev/tty1");
    eventually("the screen is red", || desk.screenshot().count([0xaa, 0, 0]) > 100_000);
    desk.screenshot().keep("standard-hardware");
    guest.ask(
        "cd /sys/class/input; until grep -q Tablet event*/device/name; do sleep 1; done;
        exec 3</dev/input/$(grep -l Tablet event*/device/name | cut -d / -f 1); cd; cat <&3 >/tmp/pointer &",
    );
    desk.click(Button::Left, [400, 300]);
    let pressed = "od -An -v -w24 -tu2 /tmp/pointer | awk '$9 == 1 { print $10, $11 }'";
    eventually("the click has come", || guest.ask(pressed) == "272 1\n272 0");
}

fn every_device_works(folder: &Path, firmware: &str, more_cmdline: &str) {
    make_images(folder, more_cmdline);
    // The format alone chooses standard hardware.
    native_sh(folder, "qemu-img convert -O vmdk -o subformat=streamOptimized disk.qcow2 disk.vmdk");
    let (_sound, mut desk) = (pulse::start(folder), X11::start(folder));
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let network = "--net nat --net-only --net-allow 127.0.0.1";
    let mut guest =
        boot(&desk, &format!("disk.vmdk --cdrom data.iso --firmware {firmware} {network}"));
    assert_eq!(
        guest.ask("cat /sys/class/dmi/id/sys_vendor; dmesg | grep -E 'ACPI.*(Error|Warning)' || :"),
        "Lacuna"
    );
    guest.ask("grep -qw hpet /sys/devices/system/clocksource/*/available_clocksource");
    disk_keeps_a_write(&mut guest);
    guest.ask("until [ -e /dev/sr0 ]; do sleep 1; done; mkdir /mnt; mount -r -t iso9660 /dev/sr0 /mnt; seq 200000 | cmp - /mnt/numbers");
    network_carries_a_file(&mut guest, server);
    window_works(&mut desk, &mut guest);
    guest.ask("until [ -e /dev/snd/pcmC0D0p ]; do sleep 1; done");
    tone_is_heard(folder, &mut guest);
    assert_eq!(guest.ask("dmesg | grep -iE 'ata[0-9].*(exception|failed)|nobody cared|azx.*timeout|unit hang' || :"), "");
    guest.power_off();
}

#[test]
#[ignore = "`make soak` runs it"]
fn every_device_works_under_seabios_through_the_pic() {
    in_turn(|folder| every_device_works(folder, "bios", "noapic pci=nomsi"));
}

#[test]
#[ignore = "`make soak` runs it"]
fn every_device_works_under_ovmf_with_msi() {
    in_turn(|folder| every_device_works(folder, "uefi", ""));
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_image_of_tails_layout_boots_from_a_removable_stick() {
    in_turn(|folder| {
        make_images(folder, "");
        native_sh(
            folder,
            "qemu-img convert disk.qcow2 stick.img; sfdisk -q --part-label stick.img 2 Tails",
        );
        let mut guest = boot(&X11::start(folder), "stick.img --net none --display none");
        assert_eq!(
            guest.ask("cat /sys/block/sda/removable; readlink /sys/block/sda | grep -c usb"),
            "1\n1"
        );
        disk_keeps_a_write(&mut guest);
        guest.power_off();
    });
}

#[test]
fn what_a_boot_sector_writes_to_text_memory_shows_on_either_hardware() {
    const FILL: &str = r"
        .intel_syntax noprefix; .code16
        mov ax, 0xb800; mov es, ax; xor di, di; mov ax, 0x2f41; mov cx, 800; rep stosw; cli; hlt
        .org 510; .word 0xaa55; .org 0x100000
    ";
    in_turn(|folder| {
        std::fs::write(folder.join("fill.s"), FILL).unwrap();
        native_sh(folder, "as fill.s; objcopy -O binary -j .text a.out fill");
        let mut desk = X11::start(folder);
        for hardware in ["virtio", "standard"] {
            let options =
                ["run", "fill", "--emulate", "--net=none", "--memory=256", "--hardware", hardware];
            let mut session = native_spawn(desk.lacuna().args(options));
            eventually("ten green rows show", || desk.screenshot().count([0, 0xaa, 0]) > 50_000);
            desk.screenshot().keep(&format!("text-on-{hardware}"));
            desk.chord(&PANIC_KEY);
            assert_eq!(session.wait(), 0);
        }
    });
}
