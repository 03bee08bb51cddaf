//! Assigning the lab's devices. The lab has the IOMMU of [`usb::add`](crate::usb::add).

use std::path::Path;
use std::process::Command;

use crate::experiment::AS_TESTER;
use crate::stress::in_cgroup;
use crate::{Lab, Plan, Process, probe_guest, usb, world};

/// For [`world::with`]. Its cable ends in an igb, which has virtual functions.
pub const WITH_IGB: Plan = Plan {
    modules: "igb vfio-pci vfio_iommu_type1 tun bridge",
    make_images: probe_guest::make,
    equip: add_igb,
    name: "igb",
    ..usb::HOST
};

fn add_igb(qemu: &mut Command, state: &Path) {
    usb::add(qemu, state);
    qemu.args(["-device", "pcie-root-port,id=slot2,chassis=2"]);
    world::add_cable(qemu, state, "igb,bus=slot2");
}

/// The probe guest of an ordinary user, in a new cgroup, once its virtual function has addresses.
pub fn boot_on_the_wire<'a>(
    lab: &'a Lab,
    cgroup: &str,
    address: &str,
    options: &str,
) -> Process<'a> {
    lab.sh("until /emulated/busybox ping -c 1 -W 1 192.168.7.1; do sleep 0.2; done");
    let command = format!("{} --vfio {address} {options}", probe_guest::run_in_lab());
    world::enter(lab.spawn(&format!(
        "{}; ulimit -l unlimited; exec {AS_TESTER} {command}",
        in_cgroup(cgroup, 500)
    )))
}

/// Prepares a device for `tester`, gives `case` its address, and releases it.
pub fn with_prepared(lab: &Lab, arguments: &str, case: impl FnOnce(&str)) {
    let address = lab.sh(&format!(
        "/emulated/busybox modprobe -a vfio-pci vfio_iommu_type1; lacuna vfio prepare --user tester {arguments}"
    ));
    case(&address);
    lab.sh(&format!("lacuna vfio release {address}"));
}
