//! A file that replaces another, or is kept beside it, takes that one's permissions and attributes.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use lacuna_protocol::guest::ModeChange;
use rustix::fs::{Statx, XattrFlags, fchmod, fremovexattr, fsetxattr, lgetxattr, llistxattr};

use crate::stat::is_folder;

const ACL: &[u8] = b"system.posix_acl_access";
/// Linux's limit for a value, and for the list of names.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// Applies the guest's change of mode to the host's, but lets nobody new read. Returns whether it left such a
/// change out.
pub fn changed_mode(old: &Statx, ModeChange { before, now }: ModeChange) -> (u32, bool) {
    let before = before.unwrap_or(now);
    let (old, is_folder) = (u32::from(old.stx_mode), is_folder(old));
    let readers = old & 0o044;
    // To enter a folder is to read what is in it. A file never keeps its set-ID bits.
    let (allowed, kept) =
        if is_folder { (readers >> 1, 0o7777) } else { (readers >> 1 | readers >> 2, 0o777) };
    let (added, removed) = (now & !before & 0o777, before & !now & 0o777);
    let withheld = added & !old & !allowed & if is_folder { 0o055 } else { 0o044 };
    (old & kept & !removed | added & (0o700 | allowed), withheld != 0)
}

/// A path that leads through an open folder, for the calls that take none.
pub fn path_in(folder: &OwnedFd, name: &OsStr) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)
}

/// Returns whether the access list, if there is one, came across.
fn copy_attributes(old: &Path, new: &File) -> io::Result<bool> {
    // The folder's default list could let in users whom the old file kept out.
    let _none = fremovexattr(new, ACL);
    let [mut names, mut value] = [(); 2].map(|()| vec![0; MAX_ATTRIBUTE]);
    let mut has_acl = true;
    let len = llistxattr(old, &mut names[..]).unwrap_or(0);
    // A write takes a file's capabilities away.
    let is_kept = |name: &&[u8]| !name.is_empty() && *name != b"security.capability";
    for name in names[..len].split(|byte| *byte == 0).filter(is_kept) {
        let copied = lgetxattr(old, name, &mut value[..])
            .and_then(|len| fsetxattr(new, name, &value[..len], XattrFlags::empty()));
        match copied {
            Err(error) if name.starts_with(b"user.") => return Err(error.into()),
            // Labels and the like are the system's to give.
            _ => has_acl &= copied.is_ok() || name != ACL,
        }
    }
    Ok(has_acl)
}

pub fn inherit((path, old): (&Path, &Statx), new: &File, mode: ModeChange) -> io::Result<()> {
    use std::os::unix::fs::fchown;
    let has_group = fchown(new, Some(old.stx_uid), Some(old.stx_gid))
        .or_else(|_| fchown(new, None, Some(old.stx_gid)))
        .is_ok();
    let has_acl = copy_attributes(path, new)?;
    let (mut mode, _) = changed_mode(old, mode);
    if !has_acl {
        mode &= 0o700;
    } else if !has_group {
        // The old group's members are now among the others.
        mode &= 0o700 | mode >> 3 & 0o7;
    }
    // Some file systems have no modes, and the file then stays as it was made: for the user alone.
    let _ = fchmod(new, rustix::fs::Mode::from_raw_mode(mode));
    Ok(())
}
