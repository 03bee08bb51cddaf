//! This test binary runs on the private heap, as the monitor does.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::fs::{self, File};
use std::hint::black_box;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::{LazyLock, mpsc};

use lacuna_erase::{PrivateMemory, SecretMemory, heap, process, thread};

lacuna_erase::install_private_heap!();

static MEMORY: LazyLock<&PrivateMemory> =
    LazyLock::new(|| heap::adopt(PrivateMemory::create().unwrap(), SecretMemory::create().ok()));

/// The name of the file behind an address.
fn backing_of<T>(pointer: *const T) -> String {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let holds_it = |line: &&str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|bound| usize::from_str_radix(bound, 16).unwrap());
        (start..end).contains(&pointer.addr())
    };
    let line = maps.lines().find(holds_it).unwrap();
    line.split_whitespace().nth(5).unwrap_or("anonymous").to_owned()
}

#[test]
fn blocks_of_any_size_and_alignment_are_private() {
    #[repr(align(4096))]
    struct Aligned(#[expect(dead_code, reason = "only its address matters")] u8);
    LazyLock::force(&MEMORY);
    let (small, large, aligned) = (vec![1_u8; 3], vec![1_u8; 9 << 20], Box::new(Aligned(1)));
    assert_eq!(backing_of(small.as_ptr()), "/memfd:lacuna");
    assert_eq!(backing_of(large.as_ptr()), "/memfd:lacuna");
    assert_eq!(backing_of(&raw const *aligned), "/memfd:lacuna");
    assert_eq!(black_box(&raw const *aligned).addr() % 4096, 0);
}

#[test]
#[expect(unsafe_code, reason = "calls into libc")]
fn what_libc_allocates_for_itself_is_private() {
    LazyLock::force(&MEMORY);
    // SAFETY: the argument is a C string.
    let copy = unsafe { libc::strdup(black_box(c"text").as_ptr()) };
    assert_eq!(backing_of(copy), "/memfd:lacuna");
}

#[test]
fn keys_go_to_secret_memory_where_the_kernel_has_it() {
    LazyLock::force(&MEMORY);
    let expected = if SecretMemory::create().is_ok() { "/secretmem" } else { "/memfd:lacuna" };
    let key = heap::make_key(|| Box::new([7_u8; 32]));
    assert_eq!(backing_of(key.as_ptr()), expected);
    assert_eq!(backing_of(vec![1_u8; 32].as_ptr()), "/memfd:lacuna");
}

#[test]
fn a_freed_or_outgrown_block_is_zeroed() {
    let file = File::from(MEMORY.as_fd().try_clone_to_owned().unwrap());
    let copies = || {
        // On the stack, which is not private here, so that the search does not find itself.
        let mut page = [0; 4096];
        let pages = (0..file.metadata().unwrap().len()).step_by(4096);
        pages
            .filter(|&at| file.read_exact_at(&mut page, at).is_ok() && page == [0xc3; 4096])
            .count()
    };
    let mut block = black_box(vec![0xc3_u8; 8192]);
    assert_ne!(copies(), 0);
    block.reserve(1 << 20);
    drop(black_box(block));
    assert_eq!(copies(), 0);
}

#[test]
fn a_threads_stack_and_local_storage_are_private() {
    thread_local!(static LOCAL: u8 = const { 0 });
    let (sender, receiver) = mpsc::channel();
    let body = move || {
        let on_stack = 0_u8;
        let local = LOCAL.with(|local| backing_of(local));
        sender.send([backing_of(&raw const on_stack), local]).unwrap();
    };
    drop(thread::spawn(&MEMORY, 128 << 10, body).unwrap());
    assert_eq!(receiver.recv().unwrap(), ["/memfd:lacuna"; 2]);
}

#[test]
fn a_panic_aborts_and_keeps_its_message_to_itself() {
    use std::os::unix::process::ExitStatusExt;
    if let Ok(secret) = std::env::var("PANIC_WITH") {
        process::forbid_core_dumps().unwrap();
        process::abort_on_panic();
        panic!("{secret}");
    }
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["a_panic_aborts", "--nocapture"])
        .env("PANIC_WITH", "session data")
        .output()
        .unwrap();
    let errors = String::from_utf8(child.stderr).unwrap();
    assert_eq!(child.status.signal(), Some(libc::SIGABRT));
    assert!(!child.status.core_dumped());
    assert!(errors.contains("internal error at") && !errors.contains("session data"), "{errors}");
}
