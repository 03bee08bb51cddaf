//! The rules of `lacuna_usb`, on the lab's keyboard, which the host's driver has.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};

use lacuna_erase::module::record::{KeyRole, create_context};
use lacuna_erase::module::usb::{EndpointReader, borrow};
use rustix::io::Errno;

use crate::rules::joined;
use crate::session::Session;

fn errno<T>(result: std::io::Result<T>) -> Option<Errno> {
    result.err().as_ref().and_then(Errno::from_io_error)
}

pub fn a_claim_is_its_sessions_alone() {
    let number = fs::read_to_string("/sys/bus/usb/devices/1-1/devnum").unwrap();
    let open = |path: &str, writes| File::options().read(true).write(writes).open(path).unwrap();
    let (node, ours) = (format!("/dev/bus/usb/001/{:0>3}", number.trim()), joined().0.as_fd());
    let lend = |session, file: File| borrow(session, file.as_fd(), false);
    assert_eq!(errno(lend(ours, open("/dev/null", true))), Some(Errno::INVAL));
    assert_eq!(errno(lend(ours, open("/dev/bus/usb/001/001", true))), Some(Errno::INVAL));
    assert_eq!(errno(lend(ours, open(&node, false))), Some(Errno::ACCESS));
    let claim = lend(ours, open(&node, true)).unwrap();
    let (other, outsider) = (joined().0.as_fd(), Session::create(0).unwrap());
    assert_eq!(errno(lend(other, open(&node, true))), Some(Errno::BUSY));

    let context = create_context(ours, KeyRole::Seals, &[7; 32]).unwrap();
    let read = |session: BorrowedFd, claim: BorrowedFd, endpoint, len| {
        errno(EndpointReader { session, context, claim, endpoint }.read(&mut vec![0; len]))
    };
    assert_eq!(read(outsider.0.as_fd(), claim.as_fd(), 1, 8), Some(Errno::PERM));
    assert_eq!([read(other, claim.as_fd(), 1, 8), read(ours, other, 1, 8)], [Some(Errno::BADF); 2]);
    assert_eq!([0, 4097].map(|len| read(ours, claim.as_fd(), 1, len)), [Some(Errno::INVAL); 2]);
    assert_eq!(
        [0, 2].map(|endpoint| read(ours, claim.as_fd(), endpoint, 8)),
        [Some(Errno::NOENT); 2]
    );
    assert_eq!(read(ours, claim.as_fd(), 1, 8), Some(Errno::BUSY));
}
