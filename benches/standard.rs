//! AHCI and e1000e, beside QEMU's models of the same devices.

use lacuna_lab::probe_guest::{self, CMDLINE};
use lacuna_lab::{Plan, Process, SharedLab, native_sh};

use crate::exec::{KEY, LUKS};
use crate::measure::Aim::AtLeast;
use crate::measure::{Row, compare, seconds, work};

const HOST: Plan = Plan {
    make_images: |folder| {
        probe_guest::make_without_virtio(folder);
        let overlay = format!(
            "qemu-img create -q {KEY} -f qcow2 {LUKS} -u -b /images/disk.img -F raw luks.qcow2 64M"
        );
        native_sh(folder, &format!("head -c 64M /dev/urandom >disk.img; {overlay}"));
    },
    ..Plan::named("bench-standard")
};
/// Each with the operands of `dd`, and the number of requests.
const DISK_WORK: [(&str, &str, u32); 3] = [
    ("AHCI, 64 KiB reads", "if=/dev/sda of=/dev/null iflag=direct bs=64k", 512),
    ("AHCI, 4 KiB reads", "if=/dev/sda of=/dev/null iflag=direct bs=4k", 1024),
    ("AHCI, 64 KiB writes", "if=/tmp/data of=/dev/sda oflag=direct bs=64k", 512),
];

const NETWORK_WORK: [(&str, &str, &str, f64); 3] = [
    ("e1000e, sending", "Mbit/s", "send 65536", 8e-6),
    ("e1000e, receiving", "Mbit/s", "receive 65536", 8e-6),
    ("e1000e, requests and responses", "a second", "ask 1", 1.0),
];

fn use_disk(mut guest: Process) -> (Process, [f64; 3]) {
    guest.enter_guest();
    guest.ask("modprobe -a ahci sd_mod; until [ -e /dev/sda ] && ip route | grep -q default; do sleep 1; done");
    guest.ask("while cat tile; do :; done 2>&- | head -c 32m >/tmp/data");
    let rates = DISK_WORK.map(|(_, operands, count)| {
        f64::from(count) / seconds(|| drop(guest.ask(&format!("dd {operands} count={count} 2>&-"))))
    });
    (guest, rates)
}

/// `server` is the guest's name for the lab's own loopback.
fn use_both(guest: Process, server: &str) -> Vec<f64> {
    let (mut guest, disk) = use_disk(guest);
    let network = NETWORK_WORK.map(|(_, _, test, unit)| {
        unit * guest.ask(&format!("probe speed {server} {test}")).parse::<f64>().unwrap()
    });
    guest.power_off();
    [disk, network].concat()
}

pub fn run() -> Vec<Row> {
    SharedLab::new(HOST).with(|lab| {
        lab.sh("ip link set lo up; setsid lacuna-lab-probe serve </dev/null >/dev/null 2>&1 &");
        let ours = || {
            let run = probe_guest::run_on("nat");
            let guest = lab.spawn(&format!("{run} --net-only --net-allow 127.0.0.1 --hardware standard --disk /images/disk.img"));
            let rates = use_both(guest, "10.213.77.1");
            [&rates[..], &rates[..3]].concat().try_into().unwrap()
        };
        let qemu = |drive: &str| {
            lab.spawn(&format!(
                "qemu-system-x86_64 -enable-kvm -cpu host -machine q35 -m 192 -nodefaults -display none -serial stdio \
                -kernel $STARTER/kernel -initrd /images/initrd -append '{CMDLINE}' -nic user,model=e1000e {drive}"
            ))
        };
        let peers = || {
            let plain = use_both(qemu("-snapshot -drive file=/images/disk.img,format=raw"), "10.0.2.2");
            lab.sh("cp /images/luks.qcow2 /var/tmp/");
            let (guest, encrypted) = use_disk(qemu(&format!(
                "{KEY} -drive file=/var/tmp/luks.qcow2,cache=unsafe,encrypt.key-secret=key,backing.file.cache.direct=on"
            )));
            guest.power_off();
            [plain, encrypted.into()].concat().try_into().unwrap()
        };
        let disk = |end: &str| DISK_WORK.map(|it| (format!("{}{end}", it.0), "a second"));
        let rows = [disk(""), NETWORK_WORK.map(|it| (it.0.into(), it.1)), disk(", beside the private QEMU")].concat();
        compare::<9>(3, std::array::from_fn(|at| work(&rows[at].0, rows[at].1).aim(AtLeast(1.0))), ours, peers)
    })
}
