//! Searches all of RAM: through `/proc/kcore`, or where the kernel has closed that, through `lacuna_scan`.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use lacuna_erase::module::scan;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::area::{Area, in_parts, total_len};
use crate::this_host::markers::{Counts, Form, MARKERS};

const KCORE: &str = "/proc/kcore";
const MODULE: &str = "lacuna_scan";

pub struct Ram {
    pub markers: [u64; MARKERS],
    reader: Reader,
}

enum Reader {
    Kcore(Area),
    Module { node: File, ranges: Vec<Range<u64>>, _loaded: Option<LoadedModule> },
}

impl Ram {
    pub fn open() -> Result<Self> {
        if let Ok(kcore) = File::open(KCORE) {
            let mut markers = [0; MARKERS];
            aws_lc_rs::rand::fill(markers.as_mut_bytes()).map_err(|_| anyhow!("no randomness"))?;
            let area = Area::in_kernel(KCORE.into(), ram_in_kcore(&kcore)?);
            return Ok(Self { markers, reader: Reader::Kcore(area) });
        }
        let _loaded = (!Path::new(scan::NODE).exists()).then(LoadedModule::load);
        let node = File::open(scan::NODE).context(
            "this kernel has closed /proc/kcore, so the search needs Lacuna's kernel modules; run `lacuna setup`",
        )?;
        let (markers, ranges) =
            (scan::markers(node.as_fd())?, ram_in(&fs::read_to_string("/proc/iomem")?));
        Ok(Self { markers, reader: Reader::Module { node, ranges, _loaded } })
    }

    pub fn route(&self) -> &'static str {
        match self.reader {
            Reader::Kcore(_) => KCORE,
            Reader::Module { .. } => MODULE,
        }
    }

    pub fn len(&self) -> u64 {
        match &self.reader {
            Reader::Kcore(area) => area.len(),
            Reader::Module { ranges, .. } => total_len(ranges),
        }
    }

    pub fn count(&self, forms: &[Form]) -> Result<Counts> {
        match &self.reader {
            Reader::Kcore(area) => area.count(&self.markers, forms),
            Reader::Module { node, ranges, .. } => {
                let forms = forms.iter().fold(0, |all, form| all | 1 << *form as u8);
                in_parts(ranges, |part| Ok(Counts(scan::count(node.as_fd(), part, forms)?)))
            }
        }
    }
}

/// Dropping it unloads the module.
struct LoadedModule;

impl LoadedModule {
    /// A failure shows as the lack of its node.
    fn load() -> Self {
        let _failed = Command::new("modprobe").arg(MODULE).output();
        Self
    }
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        let _in_use = Command::new("modprobe").args(["-r", MODULE]).output();
    }
}

/// `Elf64_Ehdr`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct ElfHeader {
    identity: [u8; 32],
    segments_offset: u64,
    other: [u8; 16],
    segments: u16,
    sections: [u16; 3],
}

/// `Elf64_Phdr`.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    virtual_address: u64,
    physical_address: u64,
    len: u64,
    other: [u64; 2],
}

/// Returns offsets in the file, from the lowest physical address up.
fn ram_in_kcore(kcore: &File) -> Result<Vec<Range<u64>>> {
    const PT_LOAD: u32 = 1;
    /// From here on, the kernel's own image is mapped a second time.
    const START_KERNEL_MAP: u64 = 0xffff_ffff_8000_0000;
    let mut header = ElfHeader::new_zeroed();
    kcore.read_exact_at(header.as_mut_bytes(), 0)?;
    let mut segments = vec![Segment::new_zeroed(); header.segments.into()];
    kcore.read_exact_at(segments.as_mut_bytes(), header.segments_offset)?;
    segments.retain(|it| {
        it.kind == PT_LOAD
            && it.physical_address != u64::MAX
            && it.virtual_address < START_KERNEL_MAP
    });
    segments.sort_by_key(|it| it.physical_address);
    Ok(segments.iter().map(|it| it.offset..it.offset + it.len).collect())
}

/// The physical addresses that `/proc/iomem` lists as RAM.
fn ram_in(iomem: &str) -> Vec<Range<u64>> {
    let range = |line: &str| {
        let (start, last) = line.trim_start().split_once(" : System RAM")?.0.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(last, 16).ok()? + 1)
    };
    iomem.lines().filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn ram_is_found_at_any_depth_of_iomem() {
        let iomem = "00000000-00000fff : Reserved\n00001000-0009fbff : System RAM\n\
            100000000-27fffffff : System RAM\n  1a0000000-1a0ffffff : Kernel code\n\
            280000000-2ffffffff : dax0.0\n  280000000-2ffffffff : System RAM (kmem)\n";
        let expected =
            [0x1000..0x9fc00, 0x1_0000_0000..0x2_8000_0000, 0x2_8000_0000..0x3_0000_0000];
        assert_eq!(super::ram_in(iomem), expected);
    }
}
