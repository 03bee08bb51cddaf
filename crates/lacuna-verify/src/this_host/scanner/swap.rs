//! Finds where the host's swap lies.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lacuna_base::extents;
use rustix::fs::{major, minor};

use super::area::Area;

pub struct Swap {
    pub areas: Vec<Area>,
    /// Some swap file's blocks cannot be found.
    pub has_unread_file: bool,
    has_zram: bool,
}

impl Swap {
    pub fn of_host() -> Self {
        let paths = paths_in(&fs::read_to_string("/proc/swaps").unwrap_or_default());
        let areas: Vec<_> = paths.iter().filter_map(|path| area_of(path).ok()).collect();
        Self {
            has_unread_file: areas.len() < paths.len(),
            has_zram: paths.iter().any(|path| path.to_string_lossy().starts_with("/dev/zram")),
            areas,
        }
    }

    pub fn unread(&self) -> impl Iterator<Item = &'static str> {
        let has_zswap =
            fs::read("/sys/module/zswap/parameters/enabled").is_ok_and(|it| it == b"Y\n");
        [
            (self.has_unread_file, "a swap file whose blocks cannot be found, as on btrfs"),
            (self.has_zram, "the compressed pages that zram has freed"),
            (has_zswap, "zswap's compressed pages"),
        ]
        .into_iter()
        .filter_map(|(is_so, what)| is_so.then_some(what))
    }
}

fn paths_in(swaps: &str) -> Vec<PathBuf> {
    let names = swaps.lines().skip(1).filter_map(|line| line.split_whitespace().next());
    names.map(|name| name.replace(r"\040", " ").into()).collect()
}

/// The kernel writes a swap file's blocks behind its file system's back, and that may take them for unwritten and read
/// them as zeros. So they are read from the disk.
fn area_of(path: &Path) -> Result<Area> {
    let mut file = File::open(path)?;
    let status = file.metadata()?;
    if status.file_type().is_block_device() {
        let whole = 0..file.seek(SeekFrom::End(0))?;
        return Ok(Area::on_disk(path.into(), [whole].into()));
    }
    let (major, minor) = (major(status.dev()), minor(status.dev()));
    let about = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/uevent"))?;
    let disk = about.lines().find_map(|line| line.strip_prefix("DEVNAME=")).context("no disk")?;
    let mut ranges = Vec::new();
    extents::any(&file, |extent| {
        ranges.push(extent.physical..extent.physical + extent.length);
        false
    })?;
    Ok(Area::on_disk(Path::new("/dev").join(disk), ranges))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_swap_files_name_may_have_a_space() {
        let swaps = "Filename\t\tType\tSize\n/dev/zram0   partition\t8\n/my\\040swap   file\t9\n";
        assert_eq!(super::paths_in(swaps), ["/dev/zram0", "/my swap"].map(std::path::Path::new));
    }
}
