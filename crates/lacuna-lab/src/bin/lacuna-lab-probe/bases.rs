//! The rules of the pages that sessions share.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use lacuna_erase::PAGE;
use rustix::io::Errno;
use rustix::mm::MapFlags;

use crate::session::{Base, CHUNK_PAGES, END, GUEST_AREA, PUBLIC, Pages, Session};

const CHUNK: usize = CHUNK_PAGES * PAGE;

fn map(session: &Session) -> Pages {
    session.map(GUEST_AREA, 2 * CHUNK)
}

fn first_words(pages: &Pages) -> [u64; 4] {
    std::array::from_fn(|index| pages.read(index))
}

pub fn a_write_stays_in_its_session() {
    let base = Base::counting(0..3, 1);
    let sessions = [&base, &Base::find(1).unwrap()].map(|it| Session::over(it, 0).unwrap());
    let ([ours, theirs], again) = (sessions.each_ref().map(map), map(&sessions[0]));
    assert_eq!([&again, &theirs].map(first_words), [[1, 2, 3, 0]; 2]);
    // One write comes without a read, and one after it.
    ours.write(0, 10);
    ours.write(1, ours.read(1) - 2);
    assert_eq!(
        [&ours, &again, &theirs].map(first_words),
        [[10, 0, 3, 0], [10, 0, 3, 0], [1, 2, 3, 0]]
    );
    assert_eq!(sessions[0].discard(GUEST_AREA, CHUNK), Ok(0));
    assert_eq!([&ours, &theirs].map(first_words), [[0; 4], [1, 2, 3, 0]]);

    let primary = Session::over(&base, PUBLIC).unwrap();
    let pages = map(&primary);
    [0, 3].into_iter().for_each(|index| pages.write(index, 20));
    let _pinned = pages.pin(3);
    let child = Session::over(&primary.freeze().unwrap(), 0).unwrap();
    let childs = map(&child);
    [0, 1, 3].into_iter().for_each(|index| pages.write(index, 30));
    childs.write(2, 40);
    assert_eq!([&pages, &childs].map(first_words), [[30, 30, 3, 30], [20, 2, 40, 20]]);
    assert_eq!(child.freeze().err(), Some(Errno::PERM));
}

pub fn what_could_change_a_base_is_refused() {
    let (base, session) = (Base::create(), Session::create(0).unwrap());
    assert_eq!(
        [0, GUEST_AREA + 1, u64::MAX - 4095].map(|it| base.fill(it, 1)),
        [Err(Errno::INVAL); 3]
    );
    assert_eq!([(); 2].map(|()| base.fill(GUEST_AREA, 1)), [Ok(0), Err(Errno::EXIST)]);
    assert_eq!(session.adopt_base(&base), Err(Errno::BADF));
    assert_eq!([base.seal(2), base.seal(3)], [Ok(0), Err(Errno::ROFS)]);
    assert_eq!(base.fill(GUEST_AREA + PAGE as u64, 1), Err(Errno::ROFS));
    drop(map(&session));
    assert_eq!(session.adopt_base(&base), Err(Errno::EXIST));
    assert_eq!(
        [session.discard(0, CHUNK), session.discard(GUEST_AREA, PAGE)],
        [Err(Errno::INVAL); 2]
    );
    let across = session.map_as(GUEST_AREA - PAGE as u64, 2 * PAGE, MapFlags::SHARED);
    assert_eq!(across.err(), Some(Errno::INVAL));
    drop(base);
    assert_eq!(Base::find(2).err(), Some(Errno::NOENT));
}

fn word_of(file: &str, index: u64) -> u64 {
    let mut word = [0; 8];
    File::open(file).unwrap().read_exact_at(&mut word, 8 * index).unwrap();
    u64::from_le_bytes(word)
}

/// It needs root.
pub fn a_base_does_not_show_which_pages_a_session_read() {
    const FRAME: u64 = (1 << 55) - 1;
    let base = Base::counting(0..4, 4);
    let [lasting, passing] = [(); 2].map(|()| Session::over(&base, 0).unwrap());
    let (all, some) = (map(&lasting), map(&passing));
    assert_eq!((first_words(&all), some.read(1)), ([1, 2, 3, 4], 2));
    drop(some);
    let frames = [0, 1]
        .map(|index| word_of("/proc/self/pagemap", (all.page(index).addr() / PAGE) as u64) & FRAME);
    let flags = || frames.map(|frame| word_of("/proc/kpageflags", frame));
    assert_ne!(flags()[0], flags()[1], "the control");
    assert_eq!(passing.call(END, 0), Ok(1));
    assert_eq!(flags()[0], flags()[1]);

    let devices_group = std::fs::metadata("/dev/lacuna").unwrap().gid();
    rustix::thread::set_thread_gid(rustix::process::Gid::from_raw(devices_group)).unwrap();
    rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(4242)).unwrap();
    assert_eq!(Base::find(4).err(), Some(Errno::NOENT), "another user found it");
}
