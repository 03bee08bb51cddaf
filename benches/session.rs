//! Whole sessions, beside QEMU/KVM with the same kernel, memory and devices.

use std::path::Path;

use lacuna::STARTER_OPTIONS;
use lacuna_lab::{Lab, Plan, SharedLab, native_sh};

use crate::measure::Aim::{AtMost, Under};
use crate::measure::{Row, compare, seconds, work};
use crate::site;

const GUEST_KIB: f64 = 256.0 * 1024.0;

/// The starter guest, with this much memory.
pub fn qemu_with(mib: u32) -> String {
    format!(
        "qemu-system-x86_64 -enable-kvm -cpu host -m {mib} -nodefaults -display none -serial stdio \
        -device virtio-rng-pci -kernel $STARTER/kernel -initrd $STARTER/initrd"
    )
}

/// Each has an L2 table for every 512 MiB, as a full image would.
fn make_images(folder: &Path) {
    native_sh(
        folder,
        r#"for size in 1 1024; do
            qemu-img create -qf qcow2 $size.qcow2 ${size}G
            seq 0 512 $((size * 1024 - 1)) | sed 's/.*/write -q &M 512/' | qemu-io -t unsafe $size.qcow2 >/dev/null
        done"#,
    );
}

pub fn start() -> Vec<Row> {
    site::with(Plan { memory_mib: 2048, ..Plan::named("bench") }, |site| {
        let time = |command: &str| [seconds(|| assert!(site.sh(command).contains("Power down")))];
        let (ours, peer) = (
            "lacuna run --net none --cmdline run=true",
            format!("{} -append 'console=ttyS0 {STARTER_OPTIONS} run=true'", qemu_with(256)),
        );
        // Once each, to fill the caches.
        let _ = [ours, &peer].map(time);
        let row = work("start to power-off of the starter guest", "s").aim(AtMost(0.6));
        let mut rows = compare(7, [row], || time(ours), || time(&peer));

        let time_to_end = |command: &str| {
            let mut guest = site.spawn(command);
            guest.enter_guest();
            guest.ask("mount -t tmpfs none /mnt; dd if=/dev/zero of=/mnt/used bs=1M count=128");
            guest.send("poweroff -f\n");
            guest.expect("Power down");
            [seconds(|| assert_eq!(guest.wait(), 0))]
        };
        let ours = "lacuna run --net none --memory 1024 --cpus 1";
        let peer = format!("{} -append 'console=ttyS0 {STARTER_OPTIONS}'", qemu_with(1024));
        let row = work("from the power-off of 1 GiB to the prompt", "s");
        rows.extend(compare(3, [row], || time_to_end(ours), || time_to_end(&peer)));
        rows
    })
}

pub fn memory() -> Vec<Row> {
    const SIZES: [(u32, &str); 2] = [(1, "GiB"), (1024, "TiB")];
    SharedLab::new(Plan { make_images, ..Plan::named("bench") }).with(|lab| {
        let rows = SIZES.map(|(gib, name)| {
            let all =
                work(format!("memory beyond guest RAM, 1 {name} image"), "MiB").aim(Under(5.0));
            let works = [all, work("of that, not shared with other sessions", "MiB")];
            compare(1, works, || monitor_mib(lab, gib), || qemu_mib(lab, gib))
        });
        rows.into_iter().flatten().collect()
    })
}

/// Adds up what `script` prints, in KiB, while the guest waits at its shell: with `$field` naming all that is
/// resident, and then only what no file holds.
fn mib_at_shell(lab: &Lab, command: &str, script: &str) -> [f64; 2] {
    let mut guest = lab.spawn(command);
    guest.enter_guest();
    let mib = ["Rss", "Anonymous"].map(|field| {
        let sizes = lab.sh(&format!("field={field}:; {script}"));
        sizes.lines().map(|kib| kib.parse::<f64>().unwrap() / 1024.0).sum()
    });
    guest.power_off();
    mib
}

/// All of its private memory, touched or only pinned, and its resident code and data.
fn monitor_mib(lab: &Lab, image_gib: u32) -> [f64; 2] {
    let command = format!(
        "lacuna run --net none /images/{image_gib}.qcow2 --memory 256 --cpus 2 --kernel $STARTER/kernel --initrd $STARTER/initrd --cmdline 'console=ttyS0 quiet cryptomgr.notests'"
    );
    let script = r"cd /proc/$(pidof lacuna-monitor)
        awk -v field=$field '/^[0-9a-f]+-/ { name = $6 } $1 == field && name !~ /memfd:lacuna/ { print $2 }' smaps
        du -kL $(find fd -lname '/memfd:lacuna *') | cut -f 1";
    mib_at_shell(lab, &command, script).map(|mib| mib - GUEST_KIB / 1024.0)
}

/// Its resident memory, but for the mapping of the guest's RAM.
fn qemu_mib(lab: &Lab, image_gib: u32) -> [f64; 2] {
    let command = format!(
        "{} -smp 2 -append 'console=ttyS0 quiet cryptomgr.notests' -snapshot -drive file=/images/{image_gib}.qcow2,if=virtio",
        qemu_with(256)
    );
    let script = format!(
        "awk -v field=$field '/^Size/ {{ size = $2 }} $1 == field && size != {GUEST_KIB} {{ print $2 }}' /proc/$(pidof qemu-system-x86_64)/smaps"
    );
    mib_at_shell(lab, &command, &script)
}
