//! The layouts of Linux's `fuse.h`, version 7.31.

use rustix::fs::Statx;
use rustix::io::{Errno, Result};

pub const LOOKUP: u32 = 1;
pub const FORGET: u32 = 2;
pub const GETATTR: u32 = 3;
pub const READLINK: u32 = 5;
pub const READ: u32 = 15;
pub const STATFS: u32 = 17;
pub const INIT: u32 = 26;
pub const READDIR: u32 = 28;
pub const DESTROY: u32 = 38;
pub const IOCTL: u32 = 39;
pub const BATCH_FORGET: u32 = 42;
pub const READDIRPLUS: u32 = 44;
/// Each request that would change something.
pub const CHANGES: [u32; 16] = [4, 6, 8, 9, 10, 11, 12, 13, 16, 21, 24, 35, 43, 45, 47, 51];

pub const ROOT: u64 = 1;
pub const REPLY_HEADER: usize = 16;
pub const ENTRY: usize = 128;
const MAX_PAGES: u32 = 64;
const MAX_READ: usize = MAX_PAGES as usize * 4096;

/// What is left of a request.
pub struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Errno::INVAL)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn word(&mut self) -> Result<u32> {
        self.take().map(u32::from_le_bytes)
    }

    pub fn long(&mut self) -> Result<u64> {
        self.take().map(u64::from_le_bytes)
    }

    /// The offset and the size of a read.
    pub fn range(&mut self) -> Result<(u64, usize)> {
        let (_handle, offset, size) = (self.long()?, self.long()?, self.word()? as usize);
        (size <= MAX_READ && i64::try_from(offset).is_ok())
            .then_some((offset, size))
            .ok_or(Errno::INVAL)
    }
}

pub struct Header {
    pub operation: u32,
    unique: u64,
    pub node: u64,
}

impl Header {
    pub fn parse(fields: &mut Fields) -> Result<Self> {
        let (_len, operation, unique, node) =
            (fields.word()?, fields.word()?, fields.long()?, fields.long()?);
        fields.take::<16>().map(|_caller| Self { operation, unique, node })
    }

    /// Fills in the start of its reply.
    pub fn answer(&self, reply: &mut [u8], error: Option<Errno>) {
        let len = u32::try_from(reply.len()).unwrap_or_default();
        reply[..4].copy_from_slice(&len.to_le_bytes());
        reply[4..8].copy_from_slice(&error.map_or(0, |it| -it.raw_os_error()).to_le_bytes());
        reply[8..REPLY_HEADER].copy_from_slice(&self.unique.to_le_bytes());
    }
}

pub fn put(reply: &mut Vec<u8>, longs: &[u64], words: &[u32]) {
    reply.extend(longs.iter().flat_map(|it| it.to_le_bytes()));
    reply.extend(words.iter().flat_map(|it| it.to_le_bytes()));
}

pub fn put_init(reply: &mut Vec<u8>, mut request: Fields, caches_links: bool) -> Result<()> {
    // Reads ahead, notices changes, lists with attributes, and looks up in parallel.
    let wanted = 1 | 1 << 12 | 1 << 13 | 1 << 18 | 1 << 22 | u32::from(caches_links) << 23;
    let (7, 23.., readahead, offered) =
        (request.word()?, request.word()?, request.word()?, request.word()?)
    else {
        return Err(Errno::PROTO);
    };
    put(reply, &[], &[7, 31, readahead, offered & wanted, 0, 4096, 1, MAX_PAGES]);
    put(reply, &[0; 4], &[]);
    Ok(())
}

/// The guest gets the time of the last change for that of the last access.
pub fn put_attributes(reply: &mut Vec<u8>, status: &Statx) {
    let times = [status.stx_mtime, status.stx_mtime, status.stx_ctime];
    put(reply, &[status.stx_ino, status.stx_size, status.stx_blocks], &[]);
    put(reply, &times.map(|it| it.tv_sec.cast_unsigned()), &times.map(|it| it.tv_nsec));
    put(
        reply,
        &[],
        &[status.stx_mode.into(), status.stx_nlink, status.stx_uid, status.stx_gid, 0, 4096, 0],
    );
}

/// Node 0 says that there is no such entry.
pub fn put_entry(reply: &mut Vec<u8>, found: Option<(u64, &Statx)>, valid_seconds: u64) {
    let end = reply.len() + ENTRY;
    put(reply, &[found.map_or(0, |it| it.0), 0, valid_seconds, valid_seconds], &[0; 2]);
    found.into_iter().for_each(|(_, status)| put_attributes(reply, status));
    reply.resize(end, 0);
}

pub fn name_len(name: &[u8]) -> usize {
    (24 + name.len()).next_multiple_of(8)
}

pub fn put_name(reply: &mut Vec<u8>, name: &[u8], status: &Statx, next_offset: u64) {
    let (end, len) = (reply.len() + name_len(name), name.len().try_into().unwrap_or_default());
    put(reply, &[status.stx_ino, next_offset], &[len, (status.stx_mode >> 12).into()]);
    reply.extend(name);
    reply.resize(end, 0);
}
