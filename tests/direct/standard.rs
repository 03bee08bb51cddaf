//! The residue test and the checkpoint of standard hardware.

use lacuna_lab::experiment::{FILL, UNTIL_ERASED};
use lacuna_lab::probe_guest::{self, MAKE_STICK, PCM, STANDARD_DRIVERS, keep_running};
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};
use lacuna_lab::saved::{lacuna, provide, wake};
use lacuna_lab::seat::{self, LOAD_MODULES, START_CONSOLE, search_pixels};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Plan, Process, SharedLab, card, native_sh};

use crate::console::kill_all;
use crate::{HOST, show_marker};

static LAB: SharedLab = SharedLab::new(Plan {
    name: "direct-standard",
    modules: "virtio-gpu evdev psmouse snd-hda-codec-generic snd-hda-intel",
    make_images: |folder| {
        probe_guest::make_standard_disk(folder, "");
        native_sh(folder, &format!("{MAKE_STICK}; truncate -s 8M blank.img"));
    },
    equip: |qemu, state| {
        seat::add_virtio_gpu(qemu, state);
        card::add(qemu, state);
    },
    ..HOST
});

const MACHINE: &str =
    "/images/stick.img --disk /images/blank.img --hardware standard --memory 256 --cpus 1";
/// With an empty password, as the owner.
const AS_OWNER: &str = "00000009 40000009 0000 00 0000";

/// Sends the TPM these bytes in hexadecimal, and then what the command `more` prints. The response is in `/tmp/response`.
fn ask_tpm(guest: &mut Process, digits: &str, more: &str) {
    guest.ask(&format!(
        "{{ echo {digits} | xxd -r -p; {more}; }} >/tmp/command; exec 4<>/dev/tpm0; dd if=/tmp/command bs=4k >&4 2>&-;
        dd bs=4k count=1 of=/tmp/response <&4 2>&-; exec 4>&-"
    ));
    assert_eq!(guest.ask("xxd -p -s 6 -l 4 /tmp/response"), "00000000", "{digits}");
}

fn store_in_tpm(guest: &mut Process, marker: &str) {
    let index = "0000 000e 01000001 000b 00020002 0000 0010";
    ask_tpm(guest, &format!("8002 0000002d 0000012a 40000001 {AS_OWNER} {index}"), ":");
    let write = format!("8002 00000033 00000137 40000001 01000001 {AS_OWNER} 0010");
    ask_tpm(guest, &write, &format!("printf %s {marker}; echo 0000 | xxd -r -p"));
    ask_tpm(guest, &format!("8002 00000023 0000014e 40000001 01000001 {AS_OWNER} 0010 0000"), ":");
    guest.ask(&format!("grep -q {marker} /tmp/response"));
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_kill_leaves_nothing_of_what_went_through_any_standard_device() {
    LAB.with(|lab| {
        lab.sh(&format!("{START_CONSOLE}; {LOAD_MODULES}"));
        card::with_module(lab, || {
            let mut guest = lab.spawn(&format!(
                "{}; exec lacuna run {MACHINE} --net nat --net-only --net-allow 192.0.2.9 --display direct --audio out --console",
                in_cgroup("standard", 600)
            ));
            guest.enter_guest();
            guest.ask(&format!("{FILL}; modprobe -a {STANDARD_DRIVERS}"));
            guest.ask("until [ -e /dev/sdb ] && [ -e /dev/snd/pcmC0D0p ] && [ -e /dev/fb0 ]; do sleep 1; done");
            let seeds = ["one-disk", "other-disk", "e1000e", "hd-audio", "tpm"];
            let [first, second, frame, sample, stored] = seeds.map(marker_in_guest);
            // One is on AHCI, and the other is the stick.
            for (marker, disk) in [(first, "/dev/sda"), (second, "/dev/sdb")] {
                guest.ask(&format!("(fill {marker} 64 | dd of={disk} conv=fsync 2>&-)"));
                guest.ask(&format!("echo 3 >/proc/sys/vm/drop_caches; head -c 256k {disk} >>/tmp/read"));
                guest.ask(&format!("grep -q {marker} /tmp/read"));
            }
            // The NAT refuses it, so it gets no further than the monitor.
            guest.ask(&format!("until ip route | grep -q default; do sleep 1; done; timeout 3 tftp -g -r {frame} 192.0.2.1 2>&- || :"));
            guest.ask(&keep_running(&format!("fill {sample} 99999 | aplay {PCM}")));
            card::wait_for_bytes(lab, "the marker is played", &marker("hd-audio"));
            store_in_tpm(&mut guest, &stored);
            show_marker(lab, &mut guest, "vga");

            let markers = seeds.map(marker);
            let left = || {
                let others = search(lab, markers.each_ref().map(Vec::as_slice));
                [&others[..], &search_pixels(lab, "vga")].concat()
            };
            assert!(left().iter().all(|it| it.ram > 0), "the control: {:?}", left());
            kill_all(lab, "standard", guest);
            lab.sh(UNTIL_ERASED);
            assert_eq!(left(), [Copies::NONE; 7]);
        });
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn standard_devices_go_on_from_a_checkpoint_and_each_session_has_its_own_tpm() {
    // The digest of a key that the endorsement seed alone determines.
    const CREATE_PRIMARY: &str = "8002 00000039 00000131 4000000b 00000009 40000009 0000 00 0000 0004 0000 0000 \
        0010 0008 000b 00040072 0000 0005 000b 0000 0000 00000000";
    LAB.with(|lab| {
        lab.sh(LOAD_MODULES);
        let run = format!("modprobe -a {STANDARD_DRIVERS}; sleep 20; ip link set eth0 up; exec sh");
        let kernel = format!(r#"--kernel $STARTER/kernel --initrd /images/initrd --cmdline 'console=ttyS0 quiet run=\"{run}\"'"#);
        let devices = "--hardware standard --disk /images/blank.img --net nat --net-only --net-allow 192.0.2.9 --audio out";
        provide(lab, "standard", &format!("{kernel} {devices} --memory 256 --cpus 1 --until ':~# '"));
        let keys = [(); 2].map(|()| {
            let mut guest = wake(lab.spawn(&lacuna("run --from standard --net nat --net-only --net-allow 192.0.2.9 --audio none")));
            guest.ask("dd if=tile of=/dev/sda conv=fsync 2>&-; echo 3 >/proc/sys/vm/drop_caches; head -c 262084 /dev/sda | cmp - tile");
            guest.ask("lacuna-join-network; until ping -c 1 10.213.77.1; do sleep 1; done");
            guest.ask(&format!("aplay {PCM} low"));
            ask_tpm(&mut guest, CREATE_PRIMARY, ":");
            let key = guest.ask("head -c 68 /tmp/response | md5sum");
            guest.power_off();
            key
        });
        assert_ne!(keys[0], keys[1]);
    });
}
