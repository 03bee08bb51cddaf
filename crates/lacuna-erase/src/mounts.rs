//! Makes a process's mounts read-only, so that its reads update no access time, whoever owns the file.
#![expect(unsafe_code, reason = "mount_setattr has no safe wrapper")]

use std::io;

use libc::{AT_FDCWD, AT_RECURSIVE, SYS_mount_setattr};
use nix::sched::{CloneFlags, unshare};

/// Moves this process, which has one thread, into a namespace where every mount is read-only. What the
/// host unmounts goes there too. It fails where the user may not make namespaces, and allocates nothing.
pub fn make_read_only() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)
        .or_else(|_| unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS))?;
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: libc::MS_SLAVE,
        userns_fd: 0,
    };
    let size = size_of_val(&change);
    let root = c"/".as_ptr();
    // SAFETY: the kernel only reads the path and the structure.
    match unsafe {
        libc::syscall(SYS_mount_setattr, AT_FDCWD, root, AT_RECURSIVE, &raw const change, size)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
