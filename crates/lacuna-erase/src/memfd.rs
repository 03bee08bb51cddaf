//! Private memory on a stock kernel: a memfd, which a process has to overwrite.

use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{
    FallocateFlags, MemfdFlags, SealFlags, SeekFrom, fallocate, fcntl_add_seals, memfd_create, seek,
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

/// Overwrites every page that exists in `range` with zeros, and only then frees them. That is quicker through
/// `filled`, a mapping whose page tables exist already.
pub fn wipe(file: BorrowedFd, filled: Option<&Mapping>, range: Range<u64>) -> io::Result<()> {
    overwrite(file, filled, range.clone())?;
    free(file, range)
}

pub fn free(file: BorrowedFd, range: Range<u64>) -> io::Result<()> {
    if !range.is_empty() {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        retry_on_intr(|| fallocate(file, punch, range.start, range.end - range.start))?;
    }
    Ok(())
}

/// Where the first page in `range` lies.
pub fn first_page(file: BorrowedFd, range: Range<u64>) -> io::Result<Option<u64>> {
    match seek(file, SeekFrom::Data(range.start)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?).filter(|start| *start < range.end)),
    }
}

/// The first part of `range` that has pages.
pub fn next_data(file: BorrowedFd, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
    let Some(start) = first_page(file, range.clone())? else { return Ok(None) };
    Ok(Some(start..range.end.min(seek(file, SeekFrom::Hole(start))?)))
}

fn overwrite(file: BorrowedFd, filled: Option<&Mapping>, range: Range<u64>) -> io::Result<()> {
    let mut position = range.start;
    while let Some(data) = next_data(file, position..range.end)? {
        position = data.start;
        while position < data.end {
            position = overwrite_from(file, filled, position, data.end)?;
        }
    }
    Ok(())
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
        overwrite(file.as_fd(), Some(&mapping), 0..64 << 20).unwrap();
        assert_eq!(file.metadata().unwrap().blocks(), blocks);
        let mut contents = vec![1; 64 << 20];
        file.read_exact_at(&mut contents, 0).unwrap();
        assert!(contents.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn a_wipe_frees_every_page() {
        let (file, mapping) = with_marks(&[PAGE as u64]);
        assert_ne!(file.metadata().unwrap().blocks(), 0);
        wipe(file.as_fd(), Some(&mapping), 0..64 << 20).unwrap();
        assert_eq!(file.metadata().unwrap().blocks(), 0);
    }

    #[test]
    fn nobody_can_shrink_it() {
        let (file, _mapping) = with_marks(&[]);
        assert_eq!(file.set_len(0).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
