//! Cached pages of an image would show which programs a guest ran, so it is read with `O_DIRECT`.
//! Several file systems accept that flag and use the cache all the same.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lacuna_base::extents;
use rustix::fs::{
    AtFlags, Dev, FileType, OFlags, StatxAttributes, StatxFlags, fcntl_getfl, fcntl_setfl, fstatfs,
    major, makedev, minor, statx,
};

const UNKNOWN: &str = "is on a file system that is not known to bypass it";

/// Turns on direct reads. The error ends the sentence "…because FILE", and the file is still usable.
pub fn enable(file: &File) -> Result<(), &'static str> {
    let status = statx(
        file,
        "",
        AtFlags::EMPTY_PATH,
        StatxFlags::TYPE | StatxFlags::DIOALIGN | StatxFlags::MNT_ID,
    )
    .map_err(|_| UNKNOWN)?;
    if status.stx_dio_offset_align.max(status.stx_dio_mem_align) as usize > lacuna_erase::PAGE {
        return Err("is on a disk with sectors larger than 4 KiB");
    }
    fcntl_getfl(file)
        .and_then(|flags| fcntl_setfl(file, flags | OFlags::DIRECT))
        .map_err(|_| "is on a file system without O_DIRECT")?;

    let is_device = FileType::from_raw_mode(status.stx_mode.into()) == FileType::BlockDevice;
    let devices = if is_device {
        device_folder(makedev(status.stx_rdev_major, status.stx_rdev_minor)).map(|one| vec![one])
    } else if status.stx_dev_major != 0 {
        device_folder(makedev(status.stx_dev_major, status.stx_dev_minor)).map(|one| vec![one])
    } else {
        mounted_device(status.stx_mnt_id).and_then(|device| btrfs_devices(&device))
    };
    if devices.iter().flatten().any(|device| rests_on_a_loop(device)) {
        return Err("is on a loop device, which reads another file");
    }
    let has = |attribute| status.stx_attributes.contains(attribute);
    match fstatfs(file).map_err(|_| UNKNOWN)?.f_type {
        _ if is_device => Ok(()),
        libc::EXT4_SUPER_MAGIC | libc::XFS_SUPER_MAGIC if status.stx_dio_offset_align != 0 => {
            Ok(())
        }
        libc::TMPFS_MAGIC => Err("is on a tmpfs"),
        _ if has(StatxAttributes::ENCRYPTED) => Err("is encrypted with fscrypt"),
        libc::BTRFS_SUPER_MAGIC if !has(StatxAttributes::VERITY) => check_btrfs_extents(file),
        _ => Err(UNKNOWN),
    }?;
    devices.map(drop).ok_or("is on a device that cannot be found, and may be a loop")
}

fn device_folder(device: Dev) -> Option<PathBuf> {
    fs::canonicalize(format!("/sys/dev/block/{}:{}", major(device), minor(device))).ok()
}

/// btrfs gives its files a device number that belongs to no disk.
fn mounted_device(mount: u64) -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let line = mounts.lines().find(|line| line.starts_with(&format!("{mount} ")))?;
    let source = line.split_once(" - ")?.1.split(' ').nth(1)?;
    device_folder(fs::metadata(source).ok()?.rdev())
}

/// All the devices of the btrfs that has `one`.
fn btrfs_devices(one: &Path) -> Option<Vec<PathBuf>> {
    fs::read_dir("/sys/fs/btrfs").ok()?.flatten().find_map(|volume| {
        let links = fs::read_dir(volume.path().join("devices")).ok()?;
        let devices: Vec<_> =
            links.map(|link| fs::canonicalize(link.ok()?.path()).ok()).collect::<Option<_>>()?;
        devices.iter().any(|device| device == one).then_some(devices)
    })
}

/// Looks through partitions, LUKS, LVM and RAID.
fn rests_on_a_loop(device: &Path) -> bool {
    let disk = if device.join("partition").exists() { device.join("..") } else { device.into() };
    let mut below = fs::read_dir(disk.join("slaves")).into_iter().flatten().flatten();
    disk.join("loop").exists() || below.any(|entry| rests_on_a_loop(&entry.path()))
}

fn check_btrfs_extents(file: &File) -> Result<(), &'static str> {
    const ENCODED_OR_INLINE: u32 = 0x008 | 0x200;
    match extents::any(file, |extent| extent.flags & ENCODED_OR_INLINE != 0) {
        Ok(false) => Ok(()),
        Ok(true) => Err("is compressed by btrfs"),
        Err(_) => Err(UNKNOWN),
    }
}
