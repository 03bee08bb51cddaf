//! QEMU's image locks, which `qemu-img` and libvirt's guests use too. Each user of an image puts a shared lock
//! on one byte for each thing that it does, and on another for each that it forbids to others.
#![expect(unsafe_code, reason = "locks of an open file description have no safe wrapper")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// The first byte of each kind, as in QEMU's block/file-posix.c.
const DOES: i64 = 100;
const FORBIDS: i64 = 200;
/// What follows that, by the bits of `BLK_PERM_*`.
const READ: i64 = 0;
const WRITE: i64 = 1;
const RESIZE: i64 = 3;

/// Returns the kind of lock that `command` reports.
fn control(file: &File, command: i32, kind: i32, byte: i64) -> io::Result<i32> {
    let l_type = kind.try_into().map_err(io::Error::other)?;
    let mut lock = libc::flock { l_type, l_whence: 0, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: both commands take a `struct flock`, which outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Keeps writers out while this file or a copy of it is open. Returns false if one has the image already.
/// A file system without locks has none to honour.
pub fn share_with_readers(file: &File) -> bool {
    let is_refused = |byte| {
        let taken = control(file, libc::F_OFD_SETLK, libc::F_RDLCK, byte);
        taken.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    let is_anothers = |byte| {
        control(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte).is_ok_and(|it| it != libc::F_UNLCK)
    };
    // Locking comes first, so that of two who start together at least one sees the other.
    ![DOES + READ, FORBIDS + WRITE, FORBIDS + RESIZE].into_iter().any(is_refused)
        && ![FORBIDS + READ, DOES + WRITE, DOES + RESIZE].into_iter().any(is_anothers)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn qemu_can_read_a_locked_image_and_cannot_write_it_until_it_is_closed() {
        let image = tempfile::NamedTempFile::new().unwrap();
        let qemu = |program: &str, options: &str| {
            let run = Command::new(program).args(options.split(' ')).arg(image.path()).output();
            run.unwrap().status.success()
        };
        assert!(qemu("qemu-img", "create -fqcow2 -osize=1M"));
        let files = [(); 2].map(|()| File::open(&image).unwrap());
        assert!(files.iter().all(share_with_readers));
        assert_eq!([qemu("qemu-io", "-r -cquit"), qemu("qemu-io", "-cquit")], [true, false]);
        drop(files);
        assert!(qemu("qemu-io", "-cquit"));
    }
}
