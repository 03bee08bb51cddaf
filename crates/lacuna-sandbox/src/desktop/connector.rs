//! Connects the desktop process's sockets for it. On most kernels, neither seccomp nor Landlock can tell one local
//! socket from another, and the session bus would be a way out. So that process cannot connect at all: its binary
//! replaces libc's `connect` with one that passes the socket to a thread of the warden's.
#![expect(unsafe_code, reason = "takes the place of a C function")]

use std::ffi::{OsStr, c_int, c_void};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use lacuna_protocol::{Descriptor, Link};
use rustix::io::Errno;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use rustix::process::Uid;

/// A socket, and the bytes of a `sockaddr`. The answer is an error's number, or zero.
type Request = (Descriptor, Vec<u8>);

static CONNECTOR: OnceLock<Mutex<Link<Request, c_int>>> = OnceLock::new();

/// Returns the desktop process's end of the link, and the work for a thread. That ends when the process does.
pub fn create(allowed: Vec<PathBuf>) -> io::Result<(Descriptor, impl FnOnce() + Send)> {
    let (link, theirs) = Link::<c_int, Request>::pair()?;
    let serve = move || {
        while let Ok(Some((socket, address))) = link.receive() {
            let error = connect_if_allowed(socket, &address, &allowed).err();
            if link.send(&error.map_or(0, Errno::raw_os_error)).is_err() {
                break;
            }
        }
    };
    Ok((Descriptor::new(theirs), serve))
}

fn connect_if_allowed(
    socket: Descriptor,
    address: &[u8],
    allowed: &[PathBuf],
) -> Result<(), Errno> {
    let name = local_name(address).ok_or(Errno::ACCESS)?;
    let known = allowed.iter().find(|it| *it == name).ok_or(Errno::ACCESS)?;
    rustix::net::connect(socket.into_file().or(Err(Errno::BADF))?, &address_of(known)?)
}

fn address_of(name: &Path) -> Result<SocketAddrUnix, Errno> {
    match name.as_os_str().as_bytes() {
        [0, name @ ..] => SocketAddrUnix::new_abstract_name(name),
        _ => SocketAddrUnix::new(name),
    }
}

/// The user whose server listens there, if one does.
pub fn owner_of(name: &Path) -> Option<Uid> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    rustix::net::connect(&socket, &address_of(name).ok()?).ok()?;
    socket_peercred(socket).ok().map(|peer| peer.uid)
}

fn local_name(address: &[u8]) -> Option<&Path> {
    let (family, name) = address.split_first_chunk()?;
    let end = name.iter().skip(1).position(|byte| *byte == 0).map_or(name.len(), |it| it + 1);
    let is_local = c_int::from(u16::from_ne_bytes(*family)) == libc::AF_UNIX;
    is_local.then(|| OsStr::from_bytes(&name[..end]).as_ref())
}

pub(super) fn use_for_this_process(connector: OwnedFd) {
    CONNECTOR.get_or_init(|| Link::new(connector).into());
}

/// What [`install_connect_hook`](crate::install_connect_hook) calls.
///
/// # Safety
///
/// The arguments are those of a valid call of `connect`.
pub unsafe fn connect(socket: c_int, address: *const c_void, len: u32) -> c_int {
    let is_valid = socket >= 0 && !address.is_null();
    let Some(link) = CONNECTOR.get().filter(|_| is_valid) else {
        // SAFETY: the caller's arguments go to the call that they were meant for.
        return -c_int::from(unsafe { libc::syscall(libc::SYS_connect, socket, address, len) } < 0);
    };
    // SAFETY: the caller keeps the socket open and the address readable during the call.
    let (socket, address) = unsafe {
        (BorrowedFd::borrow_raw(socket), std::slice::from_raw_parts(address.cast(), len as usize))
    };
    let link = link.lock().unwrap_or_else(PoisonError::into_inner);
    let sent = Descriptor::copy_of(socket).and_then(|it| link.send(&(it, address.into())));
    match sent.and_then(|()| link.receive()).ok().flatten().unwrap_or(libc::EACCES) {
        0 => 0,
        error => {
            // SAFETY: the pointer is to this thread's `errno`.
            unsafe { *libc::__errno_location() = error };
            -1
        }
    }
}

/// Defines `connect` in the calling binary, where it takes precedence over libc's.
#[macro_export]
macro_rules! install_connect_hook {
    () => {
        #[allow(unsafe_code, reason = "exports a C function")]
        mod connect_hook {
            use std::ffi::{c_int, c_void};

            #[unsafe(no_mangle)]
            unsafe extern "C" fn connect(socket: c_int, address: *const c_void, len: u32) -> c_int {
                // SAFETY: it has the same contract.
                unsafe { $crate::desktop::connector::connect(socket, address, len) }
            }
        }
    };
}
