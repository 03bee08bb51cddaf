//! Reads an image's file past the host's page cache.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::sync::Arc;

use lacuna_erase::{PAGE, PageBuffer, to_usize};
use parking_lot::Mutex;
use rustix::io::{pread, retry_on_intr};

use crate::{Disk, DiskError, Overlay, Result, SECTOR, clip};

/// A host file that may be open with `O_DIRECT`: every read that reaches it is aligned to 4 KiB in
/// offset, length and memory. As a [`Disk`] it is a raw image.
pub struct ImageFile {
    source: Source,
    /// An archive's member lies within its file.
    start: u64,
    len: u64,
    bounce: PageBuffer,
}

#[derive(Clone)]
enum Source {
    File(Arc<File>),
    Unpacked(Arc<Mutex<Overlay>>),
}

impl ImageFile {
    const MAX_BOUNCE: usize = 128 << 10;

    pub fn new(mut file: File) -> Result<Self> {
        // A block device has no length in its metadata.
        let len = file.seek(SeekFrom::End(0)).map_err(DiskError::Read)?;
        Ok(Self { source: Source::File(file.into()), start: 0, len, bounce: PageBuffer::default() })
    }

    pub fn unpacked(contents: Overlay, len: u64) -> Self {
        Self {
            source: Source::Unpacked(Arc::new(contents.into())),
            start: 0,
            len,
            bounce: PageBuffer::default(),
        }
    }

    /// `what` names it in the error.
    pub fn part(&self, offset: u64, len: u64, what: &'static str) -> Result<Self> {
        self.require(offset, len, what)?;
        Ok(Self {
            source: self.source.clone(),
            start: self.start + offset,
            len,
            bounce: PageBuffer::default(),
        })
    }

    /// The caller limits `len`.
    pub fn read_whole(&mut self, offset: u64, len: u64, what: &'static str) -> Result<Vec<u8>> {
        self.require(offset, len, what)?;
        let mut bytes = vec![0; to_usize(len)];
        self.read_at(offset, &mut bytes).map(|()| bytes)
    }

    pub fn require(&self, offset: u64, len: u64, what: &'static str) -> Result<()> {
        self.holds(offset, len).then_some(()).ok_or(DiskError::Truncated(what))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn holds(&self, offset: u64, len: u64) -> bool {
        offset.checked_add(len).is_some_and(|end| end <= self.len)
    }
}

impl Disk for ImageFile {
    fn size(&self) -> u64 {
        self.len.next_multiple_of(SECTOR)
    }

    fn read_at(&mut self, mut offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut rest = clip(self.len, offset, buffer);
        offset = offset.saturating_add(self.start);
        let file = match &self.source {
            Source::File(file) => file,
            Source::Unpacked(contents) => return contents.lock().read_at(offset, rest),
        };
        while !rest.is_empty() {
            let skip = to_usize(offset) % PAGE;
            let done =
                if skip == 0 && rest.len() >= PAGE && rest.as_ptr().addr().is_multiple_of(PAGE) {
                    let whole = rest.len() - rest.len() % PAGE;
                    read_aligned(file, offset, &mut rest[..whole], whole)?;
                    whole
                } else {
                    let needed = Self::MAX_BOUNCE.min(skip + rest.len());
                    let bounce = self.bounce.at_least(needed.next_multiple_of(PAGE));
                    read_aligned(file, offset - skip as u64, bounce, needed)?;
                    rest[..needed - skip].copy_from_slice(&bounce[skip..needed]);
                    needed - skip
                };
            offset += done as u64;
            rest = &mut rest[done..];
        }
        Ok(())
    }
}

/// Reads until `needed` bytes have come; the file may end within the rest of `buffer`.
fn read_aligned(file: &File, offset: u64, buffer: &mut [u8], needed: usize) -> Result<()> {
    let mut done = 0;
    while done < needed {
        match retry_on_intr(|| pread(file, &mut buffer[done..], offset + done as u64)) {
            Ok(0) => return Err(DiskError::Truncated("data")),
            Ok(count) => done += count,
            Err(error) => return Err(DiskError::Read(error.into())),
        }
    }
    Ok(())
}
