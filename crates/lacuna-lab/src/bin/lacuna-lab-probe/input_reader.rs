//! A reader of `lacuna_input` that a test steers line by line, and the rules of that module's ioctls.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use lacuna_channel::CipherContext;
use lacuna_erase::module::input::{self, NODE, READ};
use lacuna_erase::module::record::{KeyRole, Seal, create_context, transfer};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::rules::joined;
use crate::session::{Session, ioctl};

const EVIOCREVOKE: u64 = 0x4004_4591;
const NAMES: [&str; 6] = ["taken", "gone", "refused", "dropped", "holding", "let-go"];

/// It answers each command with one line. `read` gives the presses, and the module's own events with their values.
pub fn serve(is_window: bool, accepted_doubts: u32) {
    let session = joined().0.as_fd();
    let node = is_window.then(|| File::open(NODE).unwrap());
    let reader = input::open(session, node.as_ref().map(File::as_fd), accepted_doubts).unwrap();
    let (ours, kernels) =
        CipherContext::generate_shared(|key| create_context(session, KeyRole::Seals, key)).unwrap();
    let mut evdev = None;
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let done =
            |outcome: Result<(), Errno>| outcome.map_or_else(|it| it.to_string(), |()| "ok".into());
        let answer = match line.split_once(' ').unwrap_or((&line, "")) {
            ("attach", path) => {
                done(input::attach(session, File::as_fd(evdev.insert(File::open(path).unwrap()))))
            }
            ("revoke", _) => done(ioctl(evdev.as_ref().unwrap(), EVIOCREVOKE, 0).map(drop)),
            ("want", _) => done(input::want(session)),
            ("release", _) => done(input::release(session)),
            ("read", _) => {
                let mut bytes = [0; 4080];
                let (count, seal) =
                    transfer(session, READ, kernels, &mut bytes, Seal::default()).unwrap();
                assert!(count == 0 || ours.open(&seal, &mut bytes[..count]).is_ok());
                let describe = |&[.., k0, k1, code, _, value, _, _, _]: &[u8; 12]| match [k0, k1] {
                    [0, 1] => Some(format!("{}:{value}", NAMES[usize::from(code)])),
                    [1, 0] if value == 1 => Some(code.to_string()),
                    _ => None,
                };
                Vec::from_iter(bytes[..count].as_chunks().0.iter().filter_map(describe)).join(" ")
            }
            _ => panic!("unknown command"),
        };
        println!("{answer}.");
    }
    drop(reader);
    std::process::exit(0);
}

fn errno<T>(result: std::io::Result<T>) -> Option<Errno> {
    result.err().as_ref().and_then(Errno::from_io_error)
}

/// The user may open the node and the `keyboard`.
pub fn a_reader_gets_only_what_its_files_allow(keyboard: &str) {
    let (ours, other, outsider) =
        (joined().0.as_fd(), joined().0.as_fd(), Session::create(0).unwrap());
    let open = |path: &str, flags| rustix::fs::open(path, flags, Mode::empty()).unwrap();
    let [evdev, null, node] = [keyboard, "/dev/null", NODE].map(|it| open(it, OFlags::RDONLY));
    assert!(!input::describe_all(outsider.0.as_fd()).unwrap().is_empty());
    assert_eq!(errno(input::open(outsider.0.as_fd(), None, 0)), Some(Errno::PERM));
    assert_eq!(input::want(ours), Err(Errno::NODEV));
    assert_eq!(errno(input::open(ours, None, input::doubt::GRABBED)), Some(Errno::INVAL));
    assert_eq!(errno(input::open(ours, Some(null.as_fd()), 0)), Some(Errno::INVAL));
    assert_eq!(
        errno(input::open(ours, Some(open(NODE, OFlags::PATH).as_fd()), 0)),
        Some(Errno::BADF)
    );

    let window = input::open(other, Some(node.as_fd()), 0).unwrap();
    assert_eq!(input::attach(other, evdev.as_fd()), Err(Errno::INVAL));
    drop(window);
    let _readers = [ours, other].map(|session| input::open(session, None, 0).unwrap());
    assert_eq!(errno(input::open(ours, None, 0)), Some(Errno::EXIST));
    let attach = |flags| input::attach(ours, open(keyboard, flags).as_fd());
    assert_eq!([OFlags::PATH, OFlags::WRONLY].map(attach), [Err(Errno::BADF), Err(Errno::ACCESS)]);
    assert_eq!([&null, &node].map(|it| input::attach(ours, it.as_fd())), [Err(Errno::INVAL); 2]);
    assert_eq!(
        [ours, other].map(|it| input::attach(it, evdev.as_fd())),
        [Ok(()), Err(Errno::BUSY)]
    );
    ioctl(&evdev, EVIOCREVOKE, 0).unwrap();
    assert_eq!(input::attach(other, evdev.as_fd()), Err(Errno::NXIO));

    let context = create_context(ours, KeyRole::Seals, &[7; 32]).unwrap();
    let read = |len| errno(transfer(ours, READ, context, &mut vec![0; len], Seal::default()));
    assert_eq!([11, 4097, 12].map(read), [Some(Errno::INVAL), Some(Errno::INVAL), None]);
    for request in input::IOCTLS {
        let _any_outcome = ioctl(ours, request, u64::from(null.as_raw_fd().unsigned_abs()) << 40);
    }
    println!("input holds");
    std::process::exit(0);
}
