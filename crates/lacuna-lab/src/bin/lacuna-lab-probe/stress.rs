//! Workers use `/dev/lacuna` at random, well and badly, until they are killed or end themselves. The
//! test runs them in a small cgroup, so reclaim goes on throughout.
#![expect(unsafe_code, reason = "gives KVM raw memory")]

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::{Kvm, VcpuExit};
use lacuna_erase::PAGE;
use parking_lot::Mutex;
use rustix::mm::Advice;

use crate::session::{
    ADOPT_BASE, ADOPT_VM, APPLY_CONTEXT, Base, CAN_SWAP, CHUNK_PAGES, CREATE_CONTEXT,
    DESTROY_CONTEXT, DISCARD, END, FREEZE, GUEST_AREA, KEEP_IN_RAM, PUBLIC, Pages, Seal, Session,
};

const WORKERS: u64 = 2;
const BYTES_PER_THREAD: usize = 12 << 20;
/// The base has one page in so many.
const BASE_STRIDE: usize = 16;

/// KVM logs a complaint if a machine gets the descriptor number of one that still exists.
static ONE_MACHINE: Mutex<()> = Mutex::new(());

pub fn run(seed: u64, rounds: u32) {
    std::thread::scope(|scope| {
        for worker in 0..WORKERS {
            let mut random = Rng::with_seed(seed * WORKERS + worker);
            scope.spawn(move || (0..rounds).for_each(|_| run_and_kill(&mut random)));
        }
    });
}

fn run_and_kill(random: &mut Rng) {
    let seed = random.u64(..).to_string();
    let mut worker =
        Command::new("lacuna-lab-probe").args(["stress-worker", &seed]).spawn().unwrap();
    std::thread::sleep(Duration::from_millis(random.u64(..80).pow(2)));
    worker.kill().unwrap();
    let status = worker.wait().unwrap();
    // An ended session's memory gives SIGBUS.
    let was_ended = matches!(status.signal(), Some(libc::SIGKILL | libc::SIGBUS));
    assert!(was_ended, "the worker with seed {seed} had {status}");
}

pub fn work(seed: u64) {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    let base = Base::counting((0..BYTES_PER_THREAD / PAGE).step_by(BASE_STRIDE), 0);
    let (mut random, session) = (Rng::with_seed(seed), &Session::over(&base, 0).unwrap());
    std::thread::scope(|scope| {
        for offset in [0, BYTES_PER_THREAD as u64, GUEST_AREA] {
            let random = random.fork();
            scope.spawn(move || act(session, offset, random));
        }
    });
}

/// It checks that its own range always holds what it wrote last.
fn act(session: &Session, offset: u64, mut random: Rng) {
    let mut pages = session.map(offset, BYTES_PER_THREAD);
    let is_in_base = |index: usize| offset == GUEST_AREA && index.is_multiple_of(BASE_STRIDE);
    let first_word = |index| if is_in_base(index) { index as u64 + 1 } else { 0 };
    let mut written: Vec<_> = (0..pages.count).map(first_word).collect();
    let mut pins = Vec::new();
    loop {
        let at = random.usize(..pages.count);
        match random.u32(..400) {
            0 if random.u8(..8) == 0 => drop(session.call(END, 0)),
            0..4 => pages = session.map(offset, BYTES_PER_THREAD),
            4..10 => drop(session.join()),
            10..14 => std::thread::scope(|scope| drop(scope.spawn(|| session.join()))),
            14..20 => drop(
                Session::create(random.u64(..=KEEP_IN_RAM)).map(|new| new.map(0, PAGE).write(0, 1)),
            ),
            20..28 => {
                if let Some(byte) = run_guest(session, &pages, at) {
                    assert_eq!(byte, written[at].to_le_bytes()[0], "a guest read page {at} wrong");
                    println!("a guest ran");
                }
            }
            28..40 => {
                pins.truncate(random.usize(..16));
                pins.extend(pages.pin(at));
            }
            40..80 => drop(pages.advise(at, random.usize(..600), any_advice(&mut random))),
            80..160 => abuse_ioctls(session, &mut random),
            160..164 => {
                let first = at - at % CHUNK_PAGES;
                if session.discard(offset + (first * PAGE) as u64, CHUNK_PAGES * PAGE).is_ok() {
                    written[first..][..CHUNK_PAGES].fill(0);
                }
            }
            164..168 => drop(fork(at)),
            _ => {
                for (index, word) in
                    written.iter_mut().enumerate().skip(at).take(random.usize(..200))
                {
                    assert_eq!(pages.read(index), *word, "page {index} changed");
                    *word = if random.u8(..8) == 0 { 0 } else { random.u64(..) };
                    pages.write(index, *word);
                }
            }
        }
    }
}

/// It fails if the user has too many sessions.
fn fork(index: usize) -> rustix::io::Result<()> {
    let primary = Session::create(PUBLIC)?;
    let pages = primary.map(GUEST_AREA, BYTES_PER_THREAD);
    pages.write(index, 1);
    let child = Session::over(&primary.freeze()?, 0)?;
    pages.write(index, 2);
    assert_eq!(child.map(GUEST_AREA, BYTES_PER_THREAD).read(index), 1, "a frozen page changed");
    Ok(())
}

fn any_advice(random: &mut Rng) -> Advice {
    use Advice::*;
    let all = [
        LinuxCold,
        LinuxPageOut,
        LinuxDontNeed,
        LinuxNoHugepage,
        LinuxHugepage,
        LinuxMergeable,
        LinuxPopulateWrite,
    ];
    // The first two fail an assertion of lockdep's on a huge page; docs/testing.md says why.
    let has_lockdep = std::path::Path::new("/proc/lockdep").exists();
    all[random.usize(if has_lockdep { 2 } else { 0 }..all.len())]
}

fn abuse_ioctls(session: &Session, random: &mut Rng) {
    let (small, _turn) = (random.u32(..4), ONE_MACHINE.lock());
    let _ = match random.u8(..4) {
        0 => session.create_context(&[random.u8(..); 32], small).map(drop),
        1 => session.apply(small, &mut vec![1; random.usize(..5000)], Seal::default()).map(drop),
        _ => {
            let requests = [
                CAN_SWAP,
                ADOPT_BASE,
                FREEZE,
                DISCARD,
                ADOPT_VM,
                CREATE_CONTEXT,
                DESTROY_CONTEXT,
                APPLY_CONTEXT,
                0xe7ff,
            ];
            let argument = if random.bool() { random.u64(..12) } else { random.u64(1 << 47..) };
            session.call(random.choice(requests).unwrap(), argument).map(drop)
        }
    };
}

/// Has a new machine read the first byte of a page, which it cannot once the session has ended.
fn run_guest(session: &Session, pages: &Pages, index: usize) -> Option<u8> {
    // mov al, [0x1000]; out 0, al
    let code = Pages::ordinary(PAGE);
    code.write(0, u64::from_le_bytes(*b"\xa0\x00\x10\xe6\x00\0\0\0"));
    let _turn = ONE_MACHINE.lock();
    let mut vm = Some(Kvm::new().unwrap().create_vm().ok()?);
    let adopted = vm.take_if(|vm| session.adopt(vm).is_ok()).map(|vm| &*Box::leak(Box::new(vm)));
    let vm = adopted.or(vm.as_ref())?;
    for (slot, page) in (0..).zip([code.page(0), pages.page(index)]) {
        let region = kvm_userspace_memory_region {
            slot,
            flags: 0,
            guest_phys_addr: u64::from(slot) * PAGE as u64,
            memory_size: PAGE as u64,
            userspace_addr: page.addr() as u64,
        };
        // SAFETY: both pages stay mapped while the machine runs.
        unsafe { vm.set_user_memory_region(region) }.ok()?;
    }
    let mut vcpu = vm.create_vcpu(0).ok()?;
    let mut special = vcpu.get_sregs().ok()?;
    (special.cs.base, special.cs.selector) = (0, 0);
    vcpu.set_sregs(&special).ok()?;
    vcpu.set_regs(&kvm_bindings::kvm_regs { rflags: 2, ..Default::default() }).ok()?;
    match vcpu.run() {
        Ok(VcpuExit::IoOut(0, &[byte])) => Some(byte),
        _ => None,
    }
}
