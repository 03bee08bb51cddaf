//! Reads files past the host's page cache, whose pages would show what the guest has read.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use lacuna_erase::{PAGE, PageBuffer, to_usize};
use rustix::fs::{Advice, OFlags, Statx, fadvise};
use rustix::io::{Errno, Result, pread, retry_on_intr};

use crate::fuse::REPLY_HEADER;
use crate::stat::is_file;

const KEPT_OPEN: usize = 16;

/// A FIFO that has taken a file's place must not make us wait.
pub const FLAGS: OFlags = OFlags::DIRECT.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

#[derive(Default)]
pub struct Reader {
    /// The files that were last read, by node, the newest last.
    open: VecDeque<(u64, OwnedFd, Statx)>,
    buffer: PageBuffer,
}

impl Reader {
    pub fn close(&mut self, node: u64) {
        self.open.retain(|it| it.0 != node);
    }

    /// Returns room for a reply's header, and the bytes after it.
    pub fn read(
        &mut self,
        node: u64,
        (offset, size): (u64, usize),
        open: impl FnOnce() -> Result<(OwnedFd, Statx)>,
    ) -> Result<&mut [u8]> {
        let kept =
            self.open.iter().position(|it| it.0 == node).and_then(|index| self.open.remove(index));
        let (file, status) = kept.map_or_else(open, |(_, file, status)| Ok((file, status)))?;
        if !is_file(&status) {
            return Err(Errno::INVAL);
        }
        let skip = to_usize(offset) % PAGE;
        let buffer = self.buffer.at_least(PAGE + (skip + size).next_multiple_of(PAGE));
        let mut done = 0;
        // A count that is not whole pages is the file's end.
        while done < skip + size && done % PAGE == 0 {
            let start = offset - skip as u64 + done as u64;
            match retry_on_intr(|| pread(&file, &mut buffer[PAGE + done..], start))? {
                0 => break,
                count => done += count,
            }
        }
        // This file system may have used the cache, and read ahead.
        if status.stx_dio_offset_align == 0 {
            let _ = fadvise(&file, 0, None, Advice::DontNeed);
        }
        if self.open.len() == KEPT_OPEN {
            self.open.pop_front();
        }
        self.open.push_back((node, file, status));
        Ok(&mut buffer[PAGE + skip - REPLY_HEADER..PAGE + done.clamp(skip, skip + size)])
    }
}
