//! A network for the lab: an e1000e card, whose cable leads to a second lab that `world.sh` describes.
//! So no server runs in the host that is searched. The lab needs the probe guest among its images.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::stress::in_cgroup;
use crate::{Lab, Plan, Process, SharedLab, probe_guest};

pub const SERVERS: [&str; 2] = ["203.0.113.1", "2001:db8:5::1"];
/// Values of `--net`.
pub const NAT: &str = "nat";
pub const TUNNEL: &str = "wireguard:/tmp/tunnel.conf";
pub const BRIDGE: &str = "bridge:eth0";

pub const HOST: Plan = Plan {
    with_lacuna_modules: true,
    modules: "e1000e",
    make_images: probe_guest::make,
    equip: add_card,
    ..Plan::named("wire")
};

const CABLE: &str = "stream,id=cable,addr.type=unix,addr.path=cable";

static WORLD: SharedLab = SharedLab::new(Plan {
    memory_mib: 512,
    modules: "virtio_net wireguard sch_netem ifb sch_ingress cls_matchall act_mirred",
    equip: |qemu, state| {
        qemu.current_dir(state).arg("-netdev").arg(format!("{CABLE},server=on"));
        // Both cards would get QEMU's default address, and one would lose its link-local one.
        qemu.args(["-device", "virtio-net-pci,netdev=cable,romfile=,mac=52:54:00:00:00:01"]);
    },
    ..Plan::named("world")
});

/// For [`Plan::equip`].
pub fn add_card(qemu: &mut Command, state: &Path) {
    add_cable(qemu, state, "e1000e");
}

/// A socket's own path could be too long for its address.
pub(crate) fn add_cable(qemu: &mut Command, state: &Path, card: &str) {
    std::os::unix::fs::symlink("../../world/state/cable", state.join("cable")).unwrap();
    qemu.current_dir(state).args([
        "-netdev",
        CABLE,
        "-device",
        &format!("{card},netdev=cable,romfile="),
    ]);
}

/// Gives `case` a host that is on the wire and has Lacuna's modules, and then the world.
pub fn with<T>(host: &SharedLab, case: impl Fn(&Lab, &Lab) -> T) -> T {
    WORLD.with(|world| {
        if !world.state().join("tunnel.conf").exists() {
            world.sh(include_str!("world.sh"));
        }
        host.with(|lab| {
            let file = "tunnel.conf";
            fs::write(lab.state().join(file), fs::read(world.state().join(file)).unwrap()).unwrap();
            lab.sh("install -m 644 $STATE/tunnel.conf /tmp/
                [ -e /dev/lacuna ] || load-modules
                [ -e /dev/lacuna-net ] || /emulated/busybox insmod $STATE/lacuna/lacuna_net.ko
                chgrp tester /dev/lacuna-net; chmod 660 /dev/lacuna-net; dmesg -C
                ! ip address | grep -q 192.168.7.2/ || exit 0
                /emulated/busybox modprobe -q igb || {
                    /emulated/busybox modprobe e1000e; echo 0 >/sys/module/e1000e/parameters/copybreak; }
                sysctl -q net.ipv6.conf.eth0.accept_ra=0 net.ipv4.ping_group_range='0 65535'
                ip link set lo up; ip link set eth0 up
                ip address add 192.168.7.2/24 dev eth0; ip route add default via 192.168.7.1
                ip address add 2001:db8:7::2/64 dev eth0 nodad; ip route add default via 2001:db8:7::1
                rm -f /etc/resolv.conf; echo nameserver 192.168.7.1 >/etc/resolv.conf
                until /emulated/busybox ping -c 1 -W 1 2001:db8:5::1; do sleep 0.2; done");
            let result = case(lab, world);
            lab.sh("! dmesg | grep -e WARNING -e BUG");
            result
        })
    })
}

/// The probe guest of an ordinary user, in a new cgroup, once it has its addresses.
pub fn boot<'a>(lab: &'a Lab, cgroup: &str, net: &str) -> Process<'a> {
    let command = probe_guest::run_on(net);
    enter(lab.spawn(&format!("{}; as-tester \"{command}\"", in_cgroup(cgroup, 500))))
}

pub fn enter(mut guest: Process) -> Process {
    guest.enter_guest();
    guest.ask("until [ -e /etc/resolv.conf ] && ip address | grep global | grep inet6 | grep -qv tentative; do sleep 0.2; done");
    guest
}

/// It has the host's card in place of a back end, through a tap and the kernel's own bridge.
pub fn with_qemu<T>(lab: &Lab, case: impl FnOnce(Process) -> T) -> T {
    lab.sh("/emulated/busybox modprobe -a tun bridge; ip tuntap add tap0 mode tap
        ip link add br0 type bridge; until ip link set eth0 master br0; do sleep 1; done
        ip link set tap0 master br0 up; ip link set br0 up");
    let result = case(enter(lab.spawn(&format!(
        "qemu-system-x86_64 -enable-kvm -cpu host -m 192 -nodefaults -display none -serial stdio \
        -netdev tap,id=tap,ifname=tap0,script=no,downscript=no \
        -device virtio-net-pci,netdev=tap,romfile=,mac=52:54:00:00:00:02 \
        -kernel $STARTER/kernel -initrd /images/initrd -append '{}'",
        probe_guest::CMDLINE
    ))));
    lab.sh("ip link del br0; ip link del tap0");
    result
}
