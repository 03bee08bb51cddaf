//! A shared file's extended attributes.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use rustix::fs::{fgetxattr, flistxattr};
use rustix::io::{Errno, Result};
use zerocopy::IntoBytes;

use crate::fuse;

/// Linux's limit for a value, and for a list of names.
const MAX_LEN: usize = 64 << 10;

/// The others describe the host's own overlays, labels and users, and would mislead the guest's kernel.
fn is_shown(name: &[u8]) -> bool {
    name.starts_with(b"user.") || name == b"security.capability\0"
}

/// Each name ends in a zero byte. A file that cannot be opened has none.
fn names(file: &OwnedFd) -> Vec<Vec<u8>> {
    let mut all = vec![0; MAX_LEN];
    let len = flistxattr(file, &mut all[..]).unwrap_or(0);
    all[..len]
        .split_inclusive(|byte| *byte == 0)
        .filter(|it| is_shown(it))
        .map(Into::into)
        .collect()
}

/// A request with no room asks for the length.
fn put(reply: &mut Vec<u8>, room: u32, bytes: &[u8]) -> Result<()> {
    match u32::try_from(bytes.len()).or(Err(Errno::RANGE))? {
        len if room == 0 => reply.extend([len, 0].as_bytes()),
        len if len <= room => reply.extend(bytes),
        _ => return Err(Errno::RANGE),
    }
    Ok(())
}

pub fn list(file: Option<OwnedFd>, mut request: &[u8], reply: &mut Vec<u8>) -> Result<()> {
    let [room, _]: [u32; 2] = fuse::take(&mut request)?;
    put(reply, room, &file.as_ref().map(names).unwrap_or_default().concat())
}

/// The name is the guest's, so the host's kernel gets it only if it has listed that name itself.
pub fn get(
    open: impl FnOnce() -> Option<OwnedFd>,
    mut request: &[u8],
    reply: &mut Vec<u8>,
) -> Result<()> {
    let [room, _]: [u32; 2] = fuse::take(&mut request)?;
    let name = CStr::from_bytes_until_nul(request).or(Err(Errno::INVAL))?;
    let file = is_shown(name.to_bytes_with_nul()).then(open).flatten();
    let file = file.filter(|file| names(file).iter().any(|it| it == name.to_bytes_with_nul()));
    let (file, mut value) = (file.ok_or(Errno::NODATA)?, vec![0; MAX_LEN]);
    let len = fgetxattr(file, name, &mut value[..])?;
    put(reply, room, &value[..len])
}
