//! Intel's KVM maps pages of its own into the monitor, and shows them to the guest as RAM: the APIC access page,
//! and without unrestricted guests a TSS and a page table. They are ordinary shared memory, which the host
//! can swap and frees unwiped. No ioctl gives their addresses, so the process's own list of mappings does.
#![expect(unsafe_code, reason = "replaces mappings")]

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::with_exposed_provenance_mut;

use crate::PrivateMemory;

/// The list of this process's mappings. It is opened before the sandbox forbids that.
pub struct KernelMappings(File);

/// The addresses in a line of the list, if it is a writable mapping of anonymous shared memory.
fn anonymous_shared(line: &str) -> Option<Range<usize>> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [addresses, "rw-s", _, _, _, "/dev/zero", "(deleted)"] = fields[..] else { return None };
    let (start, end) = addresses.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

/// Puts private memory in the place of these pages, with the same contents.
///
/// # Safety
/// They are mapped, and nothing writes to them meanwhile.
pub(crate) unsafe fn take_over(pages: Range<usize>, memory: &PrivateMemory) -> io::Result<()> {
    let (old, new) = (with_exposed_provenance_mut(pages.start), memory.map(pages.len())?);
    // SAFETY: both have that size and are mapped. The contents at `old` stay the same.
    unsafe {
        new.as_ptr().copy_from_nonoverlapping(old, pages.len());
        new.map_at(memory.as_fd(), old)
    }
}

impl KernelMappings {
    pub fn open() -> io::Result<Self> {
        File::open("/proc/self/maps").map(Self)
    }

    /// Puts private memory in the place of each, with the same contents. KVM follows, as it does when a page moves.
    ///
    /// # Safety
    /// Nothing writes to or unmaps the process's anonymous shared memory meanwhile.
    pub unsafe fn move_into(self, memory: &PrivateMemory) -> io::Result<()> {
        let mut list = Vec::new();
        // With `take`, it does not ask for the file's size, which the sandbox may not allow.
        self.0.take(u64::MAX).read_to_end(&mut list)?;
        for addresses in String::from_utf8_lossy(&list).lines().filter_map(anonymous_shared) {
            // SAFETY: the caller's.
            unsafe { take_over(addresses, memory) }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

    use super::*;
    use crate::PAGE;

    #[test]
    fn a_mapping_like_kvms_keeps_its_contents_and_its_writes_go_to_private_memory() {
        let (list, memory) = (KernelMappings::open().unwrap(), PrivateMemory::create().unwrap());
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: no other test has such a mapping, and the accesses are within it.
        unsafe {
            let pages = mmap_anonymous(std::ptr::null_mut(), 3 * PAGE, access, MapFlags::SHARED);
            let last = pages.unwrap().cast::<u8>().add(3 * PAGE - 1);
            last.write_volatile(1);
            list.move_into(&memory).unwrap();
            last.sub(1).write_volatile(2);
        }
        let mut stored = [0; 2];
        rustix::io::pread(memory.as_fd(), &mut stored, 3 * PAGE as u64 - 2).unwrap();
        assert_eq!(stored, [2, 1]);
    }

    #[test]
    fn no_other_mapping_is_taken() {
        let find = |rest: &str| anonymous_shared(&format!("ff1000000000-ff1000001000 {rest}"));
        assert!(find("rw-s 00000000 00:01 1027    /dev/zero (deleted)").is_some());
        for other in [
            "rw-p 00000000 00:00 0",
            "rw-s 00000000 00:10 58    anon_inode:kvm-vcpu:0",
            "rw-s 00000000 00:01 1028    /memfd:lacuna (deleted)",
            "rw-s 00000000 08:01 12    /a /dev/zero (deleted)",
        ] {
            assert_eq!(find(other), None, "{other}");
        }
    }
}
