//! Assigning the lab's devices. The lab has the IOMMU of [`usb::add`](crate::usb::add).

use crate::Lab;

/// Prepares a device for `tester`, gives `case` its address, and releases it.
pub fn with_prepared(lab: &Lab, arguments: &str, case: impl FnOnce(&str)) {
    let address = lab.sh(&format!(
        "/emulated/busybox modprobe -a vfio-pci vfio_iommu_type1; lacuna vfio prepare --user tester {arguments}"
    ));
    case(&address);
    lab.sh(&format!("lacuna vfio release {address}"));
}
