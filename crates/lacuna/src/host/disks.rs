//! Whether the host is using a disk that is attached through some device.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::{entries, read};

/// Says how the host uses such a disk, and how to end that. `device` is a folder in sysfs, with no link in its path.
pub fn usage_under(device: &Path) -> Option<String> {
    let disks = entries("/sys/class/block").filter_map(|link| fs::canonicalize(link).ok());
    let (mounts, swaps) = (read("/proc/self/mountinfo"), read("/proc/swaps"));
    disks.filter(|disk| disk.starts_with(device)).find_map(|disk| {
        let node = format!("/dev/{}", disk.file_name()?.display());
        let number = read(disk.join("dev"));
        if is_mounted(&mounts, number.trim(), &node) {
            Some(format!("{node} is mounted; eject it, or run `sudo umount {node}`"))
        } else if swaps.lines().any(|line| line.split(' ').next() == Some(&node)) {
            Some(format!("{node} is swap; run `sudo swapoff {node}`"))
        } else {
            is_busy(&disk, &node).then(|| format!("{node} is being written to, unlocked, or part of a volume; wait, or close that (`lsblk {node}` shows it)"))
        }
    })
}

/// A mount leaves the list before its last writes end. An exclusive open would show that, but few users may
/// open the node.
fn is_busy(disk: &Path, node: &str) -> bool {
    let is_claimed =
        || File::options().read(true).custom_flags(libc::O_EXCL | libc::O_NONBLOCK).open(node);
    entries(disk.join("holders")).next().is_some()
        || read(disk.join("inflight")).split_whitespace().nth(1).is_some_and(|writes| writes != "0")
        || is_claimed().is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
}

/// btrfs and FUSE have numbers of their own, but name the node as their source.
fn is_mounted(mounts: &str, number: &str, node: &str) -> bool {
    mounts.lines().any(|line| {
        let source = line.split_once(" - ").and_then(|(_, rest)| rest.split(' ').nth(1));
        line.split(' ').nth(2) == Some(number) || source == Some(node)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mount_is_found_by_its_number_or_its_source() {
        let mounts = "36 1 8:17 / /media/a\\040b rw shared:1 - vfat /dev/disk/by-label/A rw
37 1 0:45 / /media/c rw - btrfs /dev/sdc1 rw";
        let disks = [("8:17", "/dev/sdb1"), ("8:33", "/dev/sdc1"), ("8:1", "/dev/sdc")];
        assert_eq!(
            disks.map(|(number, node)| super::is_mounted(mounts, number, node)),
            [true, true, false]
        );
    }
}
