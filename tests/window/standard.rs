//! Standard hardware, under a Linux that has no driver for virtio's devices.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use lacuna_lab::desk::{Button, Desk, PANIC_KEY, output};
use lacuna_lab::probe_guest::{self, STANDARD_DRIVERS};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_sh, native_spawn, pulse};

use crate::in_turn;
use crate::sound::tone_is_heard;

const TO_SERVER: &str = "--net nat --net-only --net-allow 127.0.0.1";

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
    probe_guest::make_standard_disk(folder, more_cmdline);
    native_sh(
        folder,
        "mkdir data; seq 200000 >data/numbers; xorriso -as mkisofs -quiet -o data.iso data",
    );
    // The format alone chooses standard hardware.
    native_sh(folder, "qemu-img convert -O vmdk -o subformat=streamOptimized disk.qcow2 disk.vmdk");
    let (_sound, mut desk) = (pulse::start(folder), X11::start(folder));
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut guest =
        boot(&desk, &format!("disk.vmdk --cdrom data.iso --firmware {firmware} {TO_SERVER}"));
    assert_eq!(
        guest.ask("cat /sys/class/dmi/id/sys_vendor; dmesg | grep -E 'ACPI.*(Error|Warning)' || :"),
        "Lacuna"
    );
    guest.ask("grep -qw hpet /sys/devices/system/clocksource/*/available_clocksource");
    guest.ask("grep -q '[1-9A-F]' /sys/class/tpm/tpm0/pcr-sha256/0");
    // UEFI's log of its measurements reaches Linux only through the EFI stub, which this GRUB passes over.
    if firmware == "bios" {
        guest.ask("cd /sys/kernel/security; mount -t securityfs none .; cd; grep -q 'Spec ID' $OLDPWD/tpm0/binary_bios_*");
    }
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
fn debian_installs_from_a_cd_under_both_firmwares_and_then_has_network_sound_and_pointer() {
    in_turn(|folder| {
        probe_guest::write_files(&folder.join("files"));
        native_sh(
            folder,
            &format!(r#""$TESTS/images/installer-cd" cd.iso files {STANDARD_DRIVERS}"#),
        );
        let (_sound, mut desk) = (pulse::start(folder), X11::start(folder));
        for firmware in ["bios", "uefi"] {
            let command = format!(
                "run cd.iso --emulate --console --memory 512 --cpus 1 --hardware standard --disk-size 2G {TO_SERVER} --firmware {firmware}"
            );
            let mut guest = native_spawn(desk.lacuna().args(command.split(' ')));
            guest.expect("copying the system");
            guest.expect("all is installed");
            guest.enter_guest();
            assert_eq!(
                guest.ask("findmnt -no SOURCE /; find /lib/modules -name 'virtio*.ko'"),
                "/dev/sda3"
            );
            network_carries_a_file(&mut guest, TcpListener::bind("127.0.0.1:0").unwrap());
            window_works(&mut desk, &mut guest);
            guest.ask("echo 'pcm.!default { type hw card 0 }' >.asoundrc");
            tone_is_heard(folder, &mut guest);
            guest.power_off();
        }
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn systems_that_are_not_a_64_bit_linux_show_their_screens_with_no_option() {
    in_turn(|folder| {
        native_sh(folder, r#""$TESTS/images/other-systems""#);
        let mut desk = X11::start(folder);
        for (name, word) in [
            ("memtest", "Pattern"),
            ("ipxe", "10.213.77"),
            ("mach", "bootstrap"),
            ("xen", "Panic"),
            ("i386", "language"),
        ] {
            let command = format!(
                "run {name}.iso --emulate --memory 768 --cpus 1 --net nat --net-only --net-allow 192.0.2.9"
            );
            let mut session = native_spawn(desk.lacuna().args(command.split(' ')));
            eventually(&format!("{name} shows its screen"), || {
                std::thread::sleep(Duration::from_secs(3));
                desk.screenshot().keep(name);
                let read = "xwd -silent -root | xwdtopnm -quiet | pamdepth 255 | pamscale 2 | OMP_THREAD_LIMIT=1 tesseract - - --psm 6 2>&-";
                output(&mut desk.sh(&format!("{read} || :"))).contains(word)
            });
            desk.chord(&PANIC_KEY);
            assert_eq!(session.wait(), 0);
        }
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_image_of_tails_layout_boots_from_a_removable_stick() {
    in_turn(|folder| {
        probe_guest::make_standard_disk(folder, "");
        native_sh(folder, probe_guest::MAKE_STICK);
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
#[ignore = "`make soak` runs it"]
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
