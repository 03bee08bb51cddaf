//! Private memory on a stock kernel: a memfd, which a process has to overwrite.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{
    FallocateFlags, MemfdFlags, SealFlags, SeekFrom, fallocate, fcntl_add_seals, fstat,
    memfd_create, seek,
};
use rustix::io::{Errno, retry_on_intr};

use crate::mapping::HUGE_PAGE;
use crate::{Mapping, to_usize};

pub fn create() -> io::Result<OwnedFd> {
    let file = memfd_create("lacuna", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    // Shrinking would free pages unwiped, and udmabuf insists on this seal.
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

/// Overwrites every page that exists with zeros, and only then frees them. That is quicker through
/// `filled`, a mapping whose page tables exist already.
pub fn wipe(file: BorrowedFd, filled: Option<&Mapping>) -> io::Result<()> {
    overwrite(file, filled)?;
    let size = fstat(file)?.st_size.unsigned_abs();
    if size > 0 {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        retry_on_intr(|| fallocate(file, punch, 0, size))?;
    }
    Ok(())
}

fn overwrite(file: BorrowedFd, filled: Option<&Mapping>) -> io::Result<()> {
    let mut position = 0;
    loop {
        position = match seek(file, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => return Ok(()),
            found => found?,
        };
        let end = seek(file, SeekFrom::Hole(position))?;
        while position < end {
            position = overwrite_from(file, filled, position, end)?;
        }
    }
}

/// Overwrites the start of a range that has no hole, and returns where it stopped.
fn overwrite_from(
    file: BorrowedFd,
    filled: Option<&Mapping>,
    start: u64,
    end: u64,
) -> io::Result<u64> {
    const WINDOW: u64 = 16 << 20;
    let window;
    let mapping = match filled {
        Some(mapping) if mapping.file_range().contains(&start) => mapping,
        _ => {
            let base = start - start % HUGE_PAGE as u64;
            window = Mapping::new(file, base, to_usize(WINDOW.min(end - base)), HUGE_PAGE)?;
            &window
        }
    };
    let end = end.min(mapping.file_range().end);
    mapping.overwrite(start..end);
    Ok(end)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;
    use crate::PAGE;

    /// Its second half is mapped.
    fn with_marks(offsets: &[u64]) -> (File, Mapping) {
        let file = File::from(create().unwrap());
        file.set_len(64 << 20).unwrap();
        let mapping = Mapping::new(file.as_fd(), 32 << 20, 32 << 20, HUGE_PAGE).unwrap();
        mapping.prefer_huge_pages();
        for &offset in offsets {
            file.write_all_at(&[0xa5; 5 * PAGE], offset).unwrap();
        }
        (file, mapping)
    }

    #[test]
    fn overwriting_zeroes_each_page_in_place_and_adds_none() {
        let (file, mapping) =
            with_marks(&[0, 9_000_001, (32 << 20) - 100, (64 << 20) - 5 * PAGE as u64]);
        file.write_all_at(&[1], (21 << 20) - 1).unwrap();
        let blocks = file.metadata().unwrap().blocks();
        overwrite(file.as_fd(), Some(&mapping)).unwrap();
        assert_eq!(file.metadata().unwrap().blocks(), blocks);
        let mut contents = vec![1; 64 << 20];
        file.read_exact_at(&mut contents, 0).unwrap();
        assert!(contents.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn a_wipe_frees_every_page() {
        let (file, mapping) = with_marks(&[PAGE as u64]);
        assert_ne!(file.metadata().unwrap().blocks(), 0);
        wipe(file.as_fd(), Some(&mapping)).unwrap();
        assert_eq!(file.metadata().unwrap().blocks(), 0);
    }

    #[test]
    fn nobody_can_shrink_it() {
        let (file, _mapping) = with_marks(&[]);
        assert_eq!(file.set_len(0).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
