//! The rules of `/dev/lacuna`, one by one, as any user may try them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::{Barrier, mpsc};
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use kvm_ioctls::Kvm;
use lacuna_erase::{MemoryBacking, PAGE, PrivateMemory, module, thread};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::MapFlags;

use crate::session::{
    ATTACH_CARD, CAN_SWAP, DESTROY_CONTEXT, END, JOIN, KEEP_IN_RAM, MAX_MEMORY, OPENS, PLAY,
    RECORD, SEALS, START_SOUND, Seal, Session, ioctl,
};

const KEY: [u8; 32] = [7; 32];
const HUGE_PAGE: usize = 2 << 20;

pub fn check(name: &str) {
    match name {
        "apart" => sessions_share_neither_pages_nor_keys(),
        "refusals" => what_would_leak_or_makes_no_sense_is_refused(),
        "cipher" => a_context_is_aes_gcm_with_its_own_counter(),
        "bounds" => counts_are_bounded(),
        "charge" => memory_is_charged_to_the_cgroup(),
        "pin" => a_pinned_page_is_zeroed_at_the_close(),
        "stacks" => a_thread_is_joined_wherever_its_stack_lies(),
        "copies" => crate::bases::a_write_stays_in_its_session(),
        "frozen" => crate::bases::what_could_change_a_base_is_refused(),
        "untouched" => crate::bases::a_base_does_not_show_which_pages_a_session_read(),
        "sound" => sound_is_for_members_and_within_bounds(),
        "network" => crate::ports::a_port_sends_only_from_its_own_address(),
        "usb" => crate::usb_claims::a_claim_is_its_sessions_alone(),
        _ => panic!("unknown rule"),
    }
    println!("{name} holds");
    // A session that closes kills its members, so they leave it open.
    std::process::exit(0);
}

pub fn joined() -> &'static Session {
    let session = Box::leak(Box::new(Session::create(0).unwrap()));
    session.join().unwrap();
    session
}

fn sessions_share_neither_pages_nor_keys() {
    let (first, second) = (joined(), joined());
    first.map(0, PAGE).write(0, 42);
    assert_eq!([first, second].map(|session| session.map(0, PAGE).read(0)), [42, 0]);
    let context = first.create_context(&KEY, SEALS).unwrap();
    assert_eq!(second.apply(context, &mut [0], Seal::default()).err(), Some(Errno::NOENT));
    assert_eq!(second.call(DESTROY_CONTEXT, context.into()), Err(Errno::NOENT));
    assert!(File::open(format!("/proc/self/fd/{}", first.0.as_raw_fd())).is_err());
}

fn what_would_leak_or_makes_no_sense_is_refused() {
    assert_eq!(Session::create(4).err(), Some(Errno::INVAL));
    let session = Session::create(KEEP_IN_RAM).unwrap();
    assert_eq!(session.call(CAN_SWAP, 0), Ok(0));
    assert_eq!(session.map_as(0, PAGE, MapFlags::PRIVATE).err(), Some(Errno::INVAL));
    assert_eq!(session.map_as(MAX_MEMORY, PAGE, MapFlags::SHARED).err(), Some(Errno::INVAL));
    assert_eq!(session.call(JOIN, 0), Err(Errno::PERM));
    assert_eq!(session.create_context(&KEY, SEALS), Err(Errno::PERM));
    assert_eq!(session.call(0xe7ff, 0), Err(Errno::NOTTY));

    let vm = Kvm::new().unwrap().create_vm().unwrap();
    assert_eq!(session.adopt(&vm), Err(Errno::PERM));
    assert_eq!(session.call(END, 0), Ok(1));
    assert_eq!(session.join(), Err(Errno::SHUTDOWN));

    let session = joined();
    assert_eq!(session.adopt(&vm.create_vcpu(0).unwrap()), Err(Errno::BADF));
    assert_eq!(session.adopt(&session.0), Err(Errno::BADF));
    assert_eq!(session.adopt(&vm), Ok(0));
    assert_eq!(joined().adopt(&vm), Err(Errno::EXIST));
}

fn a_context_is_aes_gcm_with_its_own_counter() {
    let session = joined();
    let [sealer, opener] = [SEALS, OPENS].map(|way| session.create_context(&KEY, way).unwrap());
    let oracle = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &KEY).unwrap());
    for (counter, length) in [1, 33, PAGE].into_iter().enumerate() {
        let [mut record, mut expected] = [(); 2].map(|()| vec![0x5a; length]);
        let seal = session.apply(sealer, &mut record, Seal::default()).unwrap();
        let nonce = Nonce::try_assume_unique_for_key(&(counter as u128).to_be_bytes()[4..]);
        let tag = oracle.seal_in_place_separate_tag(nonce.unwrap(), Aad::empty(), &mut expected);
        assert_eq!((seal.counter, &seal.tag[..]), (counter as u64, tag.unwrap().as_ref()));
        assert_eq!(record, expected);

        let replayed = Seal { counter: seal.counter + 1, ..seal };
        assert_eq!(session.apply(opener, &mut record, replayed).err(), Some(Errno::BADMSG));
        assert_eq!(record, expected, "a refused record was shown");
        session.apply(opener, &mut record, seal).unwrap();
        assert_eq!(record, vec![0x5a; length]);
    }
    let too_long = session.apply(sealer, &mut [0; PAGE + 1], Seal::default());
    assert_eq!(too_long.err(), Some(Errno::INVAL));
}

fn counts_are_bounded() {
    let session = joined();
    let others: Vec<_> = (1..64).map(|_| Session::create(KEEP_IN_RAM).unwrap()).collect();
    assert_eq!(Session::create(0).err(), Some(Errno::USERS));
    drop(others);

    assert!((0..64).all(|_| session.create_context(&KEY, SEALS).is_ok()));
    assert_eq!(session.create_context(&KEY, SEALS), Err(Errno::NOSPC));

    let all_tried = Barrier::new(256);
    let refusals: Vec<_> = std::thread::scope(|scope| {
        let try_to_join = || (session.join().err(), all_tried.wait()).0;
        let threads: Vec<_> = (0..256).map(|_| scope.spawn(try_to_join)).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(refusals, [Errno::NOSPC]);
}

fn memory_is_charged_to_the_cgroup() {
    let group = fs::read_to_string("/proc/self/cgroup").unwrap();
    let file = format!("/sys/fs/cgroup{}/memory.current", group.trim().trim_start_matches("0::"));
    let mib = || fs::read_to_string(&file).unwrap().trim().parse::<u64>().unwrap() >> 20;
    let (session, before) = (Session::create(0).unwrap(), mib());
    let pages = session.map(0, 64 << 20);
    (0..pages.count).for_each(|index| pages.write(index, 1));
    drop(pages);
    assert!((63..=66).contains(&(mib() - before)), "{before} MiB became {}", mib());
    drop(session);
    assert!(mib() <= before + 2);
}

fn a_pinned_page_is_zeroed_at_the_close() {
    let session = Session::create(0).unwrap();
    let pages = session.map(0, PAGE);
    pages.write(0, u64::MAX);
    let (mut pipe, mut half) = (pages.pin(0).unwrap(), [0; PAGE / 2]);
    pipe.read_exact(&mut half).unwrap();
    assert_eq!(half, [0xff; PAGE / 2]);
    drop((pages, session));
    // The eraser comes round again meanwhile, and must leave the page allocated.
    std::thread::sleep(Duration::from_millis(100));
    pipe.read_exact(&mut half).unwrap();
    assert_eq!(half, [0; PAGE / 2]);
}

fn a_thread_is_joined_wherever_its_stack_lies() {
    let session = module::create_session(module::SessionKind::PrivateInRam).unwrap();
    let memory = PrivateMemory::from_parts(session, MemoryBacking::Module);
    let (sender, places) = mpsc::channel();
    // With its header a gap is a page larger than a huge one, and so moves the next stack by that.
    let mut gaps = Vec::new();
    for _ in 0..1024 {
        gaps.push(std::hint::black_box(Vec::<u8>::with_capacity(HUGE_PAGE)));
        let sender = sender.clone();
        let report = move || sender.send((&raw const sender).addr() % HUGE_PAGE / PAGE).unwrap();
        drop(thread::spawn(&memory, HUGE_PAGE, report).unwrap());
    }
    assert_eq!(places.try_iter().collect::<BTreeSet<_>>().len(), HUGE_PAGE / PAGE);
}

fn sound_is_for_members_and_within_bounds() {
    let attach = |session: &Session, path: &str| {
        let node = rustix::fs::open(path, OFlags::PATH, Mode::empty()).unwrap();
        session.call(ATTACH_CARD, node.as_raw_fd().unsigned_abs().into())
    };
    let outsider = Session::create(0).unwrap();
    assert_eq!(attach(&outsider, "/dev/snd/pcmC0D0p"), Ok(0));
    assert_eq!(outsider.call(START_SOUND, 0), Err(Errno::PERM));

    let session = joined();
    assert_eq!(session.call(START_SOUND, 0), Err(Errno::NODEV));
    assert_eq!(session.call(ATTACH_CARD, 999), Err(Errno::BADF));
    for other in ["/", "/dev/null", "/dev/snd/controlC0"] {
        assert_eq!(attach(session, other), Err(Errno::INVAL));
    }
    assert_eq!(attach(session, "/dev/snd/pcmC0D0p"), Ok(0));
    assert_eq!(attach(session, "/dev/snd/pcmC0D0p"), Err(Errno::EXIST));
    assert_eq!(
        [1, 2].map(|direction| session.call(START_SOUND, direction)),
        [Err(Errno::NODEV); 2]
    );

    const FREE_BUFFER: u64 = 0x4112;
    let joiner = File::options().append(true).open("/dev/snd/pcmC0D0p").unwrap();
    assert_eq!(ioctl(joiner, FREE_BUFFER, 0), Err(Errno::BADFD));

    let [sealer, opener] = [SEALS, OPENS].map(|way| session.create_context(&KEY, way).unwrap());
    let mut samples = [1; PAGE];
    let seal = session.apply(sealer, &mut samples, Seal::default()).unwrap();
    let play = |samples: &[u8]| session.pass(PLAY, opener, &mut samples.to_vec(), seal).err();
    assert_eq!(play(&samples), Some(Errno::BADFD));
    assert_eq!(session.call(START_SOUND, 0), Ok(0));
    assert_eq!(play(&samples[4..]), Some(Errno::BADMSG));
    for wrong in [&[][..], &[0; 3], &[0; PAGE + 4]] {
        assert_eq!(play(wrong), Some(Errno::INVAL));
    }
    assert_eq!((0..10_000).find_map(|_| play(&samples)), Some(Errno::AGAIN));
    assert_eq!(session.pass(RECORD, sealer, &mut samples, seal).err(), Some(Errno::NODEV));
}
