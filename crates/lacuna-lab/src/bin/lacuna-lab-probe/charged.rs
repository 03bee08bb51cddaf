//! Counts exactly the pages that the kernel allocated for a cgroup, as Lacuna's modules do.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// `KPF_LRU` and `KPF_UPTODATE`: the page cache and programs' own memory.
const NOT_THE_KERNELS: u64 = 1 << 5 | 1 << 3;

pub fn print_kernel_pages(cgroup: &str) {
    let id = fs::metadata(cgroup).unwrap().ino();
    let [owners, flags] = ["/proc/kpagecgroup", "/proc/kpageflags"].map(|file| {
        let bytes = fs::read(file).unwrap();
        bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect::<Vec<_>>()
    });
    let pages = owners.into_iter().zip(flags);
    println!(
        "{}",
        pages.filter(|(owner, flags)| *owner == id && flags & NOT_THE_KERNELS == 0).count()
    );
}
