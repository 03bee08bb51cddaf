//! The structures of Linux's `include/uapi/linux/fuse.h`, version 7.31, with its names. Those of requests end with
//! the last field that is used here.

use rustix::fs::Statx;
use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const LOOKUP: u32 = 1;
pub const FORGET: u32 = 2;
pub const GETATTR: u32 = 3;
pub const READLINK: u32 = 5;
pub const READ: u32 = 15;
pub const STATFS: u32 = 17;
pub const GETXATTR: u32 = 22;
pub const LISTXATTR: u32 = 23;
pub const INIT: u32 = 26;
pub const READDIR: u32 = 28;
pub const DESTROY: u32 = 38;
pub const IOCTL: u32 = 39;
pub const BATCH_FORGET: u32 = 42;
pub const READDIRPLUS: u32 = 44;
pub const LSEEK: u32 = 46;
/// The requests that would change something, from `SETATTR` to `TMPFILE`.
pub const CHANGES: [u32; 16] = [4, 6, 8, 9, 10, 11, 12, 13, 16, 21, 24, 35, 43, 45, 47, 51];

const ASYNC_READ: u32 = 1;
const AUTO_INVAL_DATA: u32 = 1 << 12;
const DO_READDIRPLUS: u32 = 1 << 13;
const PARALLEL_DIROPS: u32 = 1 << 18;
const MAX_PAGES: u32 = 1 << 22;
const CACHE_SYMLINKS: u32 = 1 << 23;

pub const ROOT: u64 = 1;
pub const REPLY_HEADER: usize = size_of::<OutHeader>();
const BLOCK: u32 = 4096;
const PAGES_IN_A_READ: u16 = 64;

#[derive(FromBytes)]
#[repr(C)]
pub struct InHeader {
    _len: u32,
    pub opcode: u32,
    unique: u64,
    pub nodeid: u64,
    _caller: [u32; 4],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct OutHeader {
    len: u32,
    error: i32,
    unique: u64,
}

#[derive(FromBytes)]
#[repr(C, packed)]
struct ReadIn {
    _fh: u64,
    offset: u64,
    size: u32,
}

/// The fields that `fuse_init_in` and `fuse_init_out` both begin with.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Init {
    major: u32,
    minor: u32,
    max_readahead: u32,
    flags: u32,
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct InitOut {
    init: Init,
    background_limits: [u16; 2],
    max_write: u32,
    time_gran: u32,
    max_pages: u16,
    unused: [u16; 17],
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Attr {
    ino: u64,
    size: u64,
    blocks: u64,
    /// The times of the last access, modification and change.
    seconds: [i64; 3],
    nanoseconds: [u32; 3],
    mode: u32,
    nlink: u32,
    uid: u32,
    gid: u32,
    rdev: u32,
    blksize: u32,
    flags: u32,
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct AttrOut {
    pub attr_valid: u64,
    pub nanoseconds_and_dummy: [u32; 2],
    pub attr: Attr,
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct EntryOut {
    nodeid: u64,
    generation: u64,
    /// How long the guest may cache the entry, and its attributes.
    valid_seconds: [u64; 2],
    valid_nanoseconds: [u32; 2],
    attr: Attr,
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Kstatfs {
    pub blocks: u64,
    pub free_blocks: [u64; 2],
    pub files: u64,
    pub ffree: u64,
    pub bsize: u32,
    pub namelen: u32,
    pub frsize: u32,
    pub spare: [u32; 7],
}

/// The name follows, padded to 8 bytes.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Dirent {
    ino: u64,
    off: u64,
    namelen: u32,
    kind: u32,
}

/// Takes a structure off the start of a request.
pub fn take<T: FromBytes>(request: &mut &[u8]) -> Result<T> {
    let (value, rest) = T::read_from_prefix(request).or(Err(Errno::INVAL))?;
    *request = rest;
    Ok(value)
}

/// The offset and the size that a read or a listing asks for.
pub fn range(mut request: &[u8]) -> Result<(u64, usize)> {
    let ReadIn { offset, size, .. } = take(&mut request)?;
    let fits = size <= u32::from(PAGES_IN_A_READ) * BLOCK && i64::try_from(offset).is_ok();
    fits.then_some((offset, size as usize)).ok_or(Errno::INVAL)
}

impl InHeader {
    /// Fills in the header of this request's reply.
    pub fn answer(&self, reply: &mut [u8], error: Option<Errno>) {
        let len = u32::try_from(reply.len()).unwrap_or_default();
        let error = error.map_or(0, |it| -it.raw_os_error());
        let header = OutHeader { len, error, unique: self.unique };
        reply[..REPLY_HEADER].copy_from_slice(header.as_bytes());
    }
}

pub fn put_init(reply: &mut Vec<u8>, mut request: &[u8], caches_links: bool) -> Result<()> {
    let Init { major: 7, minor: 23.., max_readahead, flags } = take(&mut request)? else {
        return Err(Errno::PROTO);
    };
    let wanted = ASYNC_READ | AUTO_INVAL_DATA | DO_READDIRPLUS | PARALLEL_DIROPS | MAX_PAGES;
    let flags = flags & (wanted | if caches_links { CACHE_SYMLINKS } else { 0 });
    let init = Init { major: 7, minor: 31, max_readahead, flags };
    let max_pages = PAGES_IN_A_READ;
    let out = InitOut { init, max_write: BLOCK, time_gran: 1, max_pages, ..InitOut::new_zeroed() };
    reply.extend(out.as_bytes());
    Ok(())
}

impl Attr {
    /// The host's access time stays hidden: the guest gets the time of the last modification in its place.
    pub fn of(status: &Statx) -> Self {
        let times = [status.stx_mtime, status.stx_mtime, status.stx_ctime];
        Self {
            ino: status.stx_ino,
            size: status.stx_size,
            blocks: status.stx_blocks,
            seconds: times.map(|it| it.tv_sec),
            nanoseconds: times.map(|it| it.tv_nsec),
            mode: status.stx_mode.into(),
            nlink: status.stx_nlink,
            uid: status.stx_uid,
            gid: status.stx_gid,
            blksize: BLOCK,
            ..Self::new_zeroed()
        }
    }
}

impl EntryOut {
    /// Without a node and its status, it says that there is no such entry.
    pub fn new(found: Option<(u64, Statx)>, valid_seconds: u64) -> Self {
        let absent = Self { valid_seconds: [valid_seconds; 2], ..Self::new_zeroed() };
        let Some((nodeid, status)) = found else { return absent };
        Self { nodeid, attr: Attr::of(&status), ..absent }
    }
}

pub fn dirent_len(name: &[u8]) -> usize {
    (size_of::<Dirent>() + name.len()).next_multiple_of(8)
}

pub fn put_dirent(reply: &mut Vec<u8>, name: &[u8], status: &Statx, next_offset: u64) {
    let end = reply.len() + dirent_len(name);
    let namelen = name.len().try_into().unwrap_or_default();
    let kind = (status.stx_mode >> 12).into();
    reply.extend(Dirent { ino: status.stx_ino, off: next_offset, namelen, kind }.as_bytes());
    reply.extend(name);
    reply.resize(end, 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_structures_are_as_large_as_in_fuse_h() {
        let headers = [size_of::<InHeader>(), size_of::<OutHeader>(), size_of::<Dirent>()];
        assert_eq!(headers, [40, 16, 24]);
        let attributes = [size_of::<Attr>(), size_of::<AttrOut>(), size_of::<EntryOut>()];
        assert_eq!((attributes, size_of::<Kstatfs>()), ([88, 104, 128], 80));
    }

    #[test]
    fn the_reply_to_init_has_its_fields_where_linux_reads_them() {
        let mut reply = Vec::new();
        put_init(&mut reply, [7, 40, 999, u32::MAX].as_bytes(), false).unwrap();
        let start = [7_u32, 31, 999, 0x44_3001, 0, 4096, 1, 64];
        assert_eq!(reply, [start, [0; 8]].as_bytes());
    }
}
