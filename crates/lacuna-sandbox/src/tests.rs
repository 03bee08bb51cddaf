//! Tries what the sandbox forbids. The calls have arguments that make them fail, if they are let through.
#![expect(unsafe_code, reason = "makes raw system calls")]

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use lacuna_erase::module::{self, base, network, sound, usb};
use lacuna_protocol::{Descriptor, ShareConfig};
use libc::*;

use super::ThreadRole::*;
use super::{Policy, SandboxNeeds, SharedTree, ThreadRole, confine_thread, deny_files, enter};

const EVERY_NEED: SandboxNeeds = SandboxNeeds {
    nat: true,
    usb: true,
    vfio: true,
    files: true,
    saving: true,
    tokens: true,
    tpm: true,
};

/// Its name, its number and arguments, and the only roles that may make it.
type Attempt = (&'static str, [i64; 4], &'static [ThreadRole]);

const fn bare(call: i64) -> [i64; 4] {
    [call, -1, -1, -1]
}

const fn request(number: u64) -> [i64; 4] {
    [SYS_ioctl, -1, number.cast_signed(), 0]
}

const fn opening(flags: c_int) -> [i64; 4] {
    [SYS_openat, -1, 0, flags as i64]
}

const fn socket_of(family: c_int) -> [i64; 4] {
    [SYS_socket, family as i64, -1, 0]
}

/// What a session gets only if it needs it.
const OPTIONAL: [Attempt; 12] = [
    ("read a file", opening(O_RDONLY), &[SetUp, Files]),
    ("list a folder", bare(SYS_getdents64), &[SetUp, Files]),
    ("open a device", opening(O_RDWR | O_CLOEXEC), &[SetUp, Vfio]),
    ("map memory for DMA", request(0x3b71), &[SetUp, Vfio]),
    ("make an IPv4 socket", socket_of(AF_INET), &[SetUp, Network]),
    ("make an IPv6 socket", socket_of(AF_INET6), &[SetUp, Network]),
    ("connect", bare(SYS_connect), &[SetUp, Network]),
    ("bind", bare(SYS_bind), &[SetUp, Network]),
    ("accept", bare(SYS_accept4), &[SetUp, Network]),
    ("submit a USB transfer", request(0x8038_550a), &[SetUp, Usb]),
    ("read USB reports", request(usb::IOCTLS[0]), &[SetUp, Usb]),
    ("freeze the memory", request(base::FREEZE), &[SetUp, Supervisor]),
];

const ALWAYS: [Attempt; 39] = [
    ("run a program", bare(SYS_execve), &[]),
    ("run one by descriptor", bare(SYS_execveat), &[]),
    ("start a process", [SYS_clone, CLONE_SIGHAND as i64, 0, 0], &[]),
    ("map code", [SYS_mmap, 0, 0, PROT_EXEC as i64], &[]),
    ("make memory executable", [SYS_mprotect, 1, 0, PROT_EXEC as i64], &[]),
    ("open without a folder", bare(SYS_open), &[]),
    ("open with more options", bare(SYS_openat2), &[]),
    ("write a file", opening(O_WRONLY), &[]),
    ("truncate a file", opening(O_TRUNC), &[]),
    ("create a file", opening(O_CREAT), &[]),
    ("delete a file", bare(SYS_unlinkat), &[]),
    ("rename a file", bare(SYS_renameat), &[]),
    ("change a file's mode", bare(SYS_fchmod), &[]),
    ("make a local socket", socket_of(AF_UNIX), &[]),
    ("make a packet socket", socket_of(AF_PACKET), &[]),
    ("make a netlink socket", socket_of(AF_NETLINK), &[]),
    ("listen", bare(SYS_listen), &[]),
    ("signal a process", [SYS_kill, i32::MAX as i64, 0, 0], &[]),
    ("signal another's thread", [SYS_tgkill, -1, -1, 0], &[]),
    ("trace a process", bare(SYS_ptrace), &[]),
    ("read another's memory", bare(SYS_process_vm_readv), &[]),
    ("type on the terminal", request(TIOCSTI), &[]),
    ("allow core dumps", [SYS_prctl, PR_SET_DUMPABLE as i64, -1, 0], &[]),
    ("enter a namespace", bare(SYS_unshare), &[]),
    ("mount", bare(SYS_mount), &[]),
    ("load BPF", bare(SYS_bpf), &[]),
    ("use io_uring", bare(SYS_io_uring_setup), &[]),
    ("start a thread", [SYS_clone, CLONE_THREAD as i64, 0, 0], &[SetUp]),
    ("make a VM", request(0xae01), &[SetUp]),
    ("make a key in the module", request(module::CREATE_CONTEXT), &[SetUp]),
    ("run a vCPU", request(0xae80), &[SetUp, Vcpu]),
    ("set a vCPU's registers", request(0x4090_ae82), &[SetUp, Vcpu]),
    ("set the guest's clock", request(0x4030_ae7b), &[SetUp, Supervisor]),
    ("set up the terminal", request(TCSETS), &[SetUp, Supervisor, AgentService]),
    ("receive a descriptor", bare(SYS_recvmsg), &[SetUp, Supervisor, AgentService]),
    ("send to an address", bare(SYS_sendto), &[SetUp, Network]),
    ("use the bridge", request(network::IOCTLS[0]), &[SetUp, Network]),
    ("use the sound card", request(sound::IOCTLS[0]), &[SetUp, Supervisor, Vcpu, SoundCard]),
    ("free pages", bare(SYS_fallocate), &[SetUp, Supervisor, Balloon, Wiper]),
];

/// Makes each attempt under each role's list, in a copy of the calling test.
fn only_the_listed_roles_survive(needs: SandboxNeeds, attempts: &[Attempt]) {
    let cases = attempts.iter().flat_map(|attempt| ThreadRole::ALL.map(|role| (attempt, role)));
    if let Ok(number) = std::env::var("SANDBOX_CASE") {
        let (&(_, [call, first, second, third], _), role) =
            cases.clone().nth(number.parse().unwrap()).unwrap();
        lacuna_erase::process::forbid_core_dumps().unwrap();
        enter(needs, Policy::default(), None).and_then(|()| confine_thread(role)).unwrap();
        // SAFETY: the kernel refuses these arguments, and so changes nothing.
        let result = unsafe { syscall(call, first, second, third, -1_i64, -1_i64, -1_i64) };
        // SAFETY: it ends the process.
        unsafe { _exit((result != -1).into()) }
    }
    let test = std::thread::current().name().unwrap().to_owned();
    for (number, ((name, _, allowed), role)) in cases.enumerate() {
        let mut copy = Command::new(std::env::current_exe().unwrap());
        copy.args(["--exact", &test]).env("SANDBOX_CASE", number.to_string());
        let status = copy.output().unwrap().status;
        let expected = if allowed.contains(&role) { (Some(0), None) } else { (None, Some(SIGSYS)) };
        assert_eq!((status.code(), status.signal()), expected, "{role:?} tries to {name}");
    }
}

#[test]
fn each_thread_is_killed_for_all_that_is_not_its_own_work() {
    only_the_listed_roles_survive(EVERY_NEED, &[&ALWAYS[..], &OPTIONAL].concat());
}

#[test]
fn a_plain_session_has_none_of_the_optional_calls() {
    only_the_listed_roles_survive(
        SandboxNeeds::default(),
        &OPTIONAL.map(|(name, call, _)| (name, call, &[][..])),
    );
}

#[test]
fn a_thread_gets_a_devices_call_only_if_the_process_was_given_it() {
    let policy = || Policy::default().calls(&[SYS_getppid]);
    if let Ok(case) = std::env::var("SANDBOX_CASE") {
        let devices = if case == "listed" { policy() } else { Policy::default() };
        enter(SandboxNeeds::default(), devices, None).unwrap();
        let may_call = confine_thread(policy()).is_ok();
        // SAFETY: the first call takes no argument, and the second ends the process.
        unsafe { _exit(if may_call && getppid() >= 0 { 10 } else { 20 }) }
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let statuses = ["listed", "unlisted"].map(|case| {
        let mut copy = Command::new(std::env::current_exe().unwrap());
        copy.args(["--exact", &test]).env("SANDBOX_CASE", case).output().unwrap().status.code()
    });
    assert_eq!(statuses, [Some(10), Some(20)]);
}

#[test]
fn usb_opens_no_device_and_a_share_gives_no_write_access() {
    let needs = SandboxNeeds { usb: true, files: true, ..SandboxNeeds::default() };
    only_the_listed_roles_survive(needs, &[("open a device", opening(O_RDWR | O_CLOEXEC), &[])]);
}

#[test]
fn only_a_public_machines_registers_can_be_read() {
    let get_registers = request(0x8090_ae81);
    only_the_listed_roles_survive(
        SandboxNeeds { saving: false, ..EVERY_NEED },
        &[("read them", get_registers, &[SetUp])],
    );
}

#[test]
fn landlock_alone_keeps_hidden_files_and_all_outside_a_share_unread() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["one/a/shown", "one/a/hidden/x", "one/other", "outside", "two/shown"]
        .map(|it| folder.path().join(it));
    for path in &paths {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
    let open = |name| Descriptor::new(File::open(folder.path().join(name)).unwrap());
    let folders = ["one", "two"].map(|name| (name.into(), open(name))).into();
    let hidden = vec!["one/a/hidden".into()];
    let tree = SharedTree::new(ShareConfig {
        folders,
        hidden,
        shown: Vec::new(),
        is_for_root: false,
        is_system: false,
    })
    .unwrap();
    let attempt = move || {
        deny_files(SandboxNeeds::default(), Some(&tree))
            .map(|()| paths.map(|it| fs::read(it).is_ok()))
    };
    assert_eq!(
        std::thread::spawn(attempt).join().unwrap().unwrap(),
        [true, false, true, false, true]
    );
}

#[test]
fn landlock_alone_denies_every_change_and_every_program_even_in_a_share() {
    let folder = tempfile::tempdir().unwrap();
    let [file, program, new] = ["file", "program", "new"].map(|name| folder.path().join(name));
    fs::write(&file, "").unwrap();
    fs::copy("/bin/true", &program).unwrap();
    let folders = vec![("".into(), Descriptor::new(File::open(&folder).unwrap()))];
    let tree = SharedTree::new(ShareConfig {
        folders,
        hidden: Vec::new(),
        shown: Vec::new(),
        is_for_root: false,
        is_system: false,
    })
    .unwrap();
    let attempts = move || {
        deny_files(EVERY_NEED, Some(&tree)).unwrap();
        fs::read(&file).unwrap();
        [
            fs::write(&file, ""),
            fs::write(&new, ""),
            fs::create_dir(&new),
            fs::rename(&file, &new),
            fs::remove_file(&file),
            std::os::unix::fs::symlink(&file, &new),
            Command::new(&program).status().map(drop),
            File::open("/dev/null").map(drop),
            fs::read_dir("/").map(drop),
        ]
    };
    let outcomes = std::thread::spawn(attempts).join().unwrap();
    assert_eq!(
        outcomes.map(|it| it.map_err(|error| error.kind())),
        [Err(ErrorKind::PermissionDenied); 9]
    );
}
