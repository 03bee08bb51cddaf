//! Each test runs again as a process of its own, which enters the sandbox in a home folder that the test has made.
#![expect(unsafe_code, reason = "makes raw system calls")]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use lacuna_protocol::{DesktopNeeds, DisplayServer};
use libc::*;

use super::{PendingSandbox, allowed_sockets, calls, connector};

crate::install_connect_hook!();

const WINDOW: DesktopNeeds = DesktopNeeds { display: Some(DisplayServer::Wayland), sound: false };
const ALL: DesktopNeeds = DesktopNeeds { display: Some(DisplayServer::X11), sound: true };

/// In the test itself, runs the copy and returns `None`. In the copy, returns the home folder.
fn in_own_process(allowed: impl FnOnce(&Path) -> Vec<PathBuf>) -> Option<PathBuf> {
    if std::env::var_os("SANDBOX_CASE").is_some() {
        return std::env::home_dir();
    }
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path();
    for name in ["letter", ".ssh/key", ".Xauthority", ".config/pulse/cookie", ".icons/a", "a.so"] {
        fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
        fs::write(home.join(name), "text").unwrap();
    }
    let (link, serve) = connector::create(allowed(home)).unwrap();
    std::thread::spawn(serve);
    let mut copy = Command::new(std::env::current_exe().unwrap());
    copy.args(["--exact", std::thread::current().name().unwrap()]).env_clear();
    for variable in ["SANDBOX_CASE", "HOME", "XDG_RUNTIME_DIR", "LD_LIBRARY_PATH", "XCURSOR_PATH"] {
        copy.env(variable, home);
    }
    copy.env("WAYLAND_DISPLAY", "compositor").env("DISPLAY", ":4321");
    let run = copy.stdin(Stdio::from(link.into_file().unwrap())).output().unwrap();
    let report = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success() && report.contains("1 passed"), "{report}");
    None
}

fn begin(needs: DesktopNeeds) -> PendingSandbox {
    let link = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned().unwrap();
    PendingSandbox::begin(needs, link).unwrap()
}

fn readable(home: &Path) -> Vec<&'static str> {
    let names = ["letter", ".ssh/key", ".Xauthority", ".config/pulse/cookie", ".icons/a", "a.so"];
    names.into_iter().filter(|name| fs::read(home.join(name)).is_ok()).collect()
}

#[test]
fn of_the_users_files_only_the_needed_settings_are_readable() {
    let Some(home) = in_own_process(|_| Vec::new()) else { return };
    assert_eq!(readable(&home).len(), 6);
    let _first = begin(ALL);
    assert_eq!(readable(&home), [".Xauthority", ".config/pulse/cookie", ".icons/a", "a.so"]);
    begin(WINDOW).complete().unwrap();
    assert!(readable(&home).starts_with(&[".icons/a"]));
    let parent = std::os::unix::process::parent_id();
    for path in ["/etc/shadow", &format!("/proc/{parent}/cmdline")] {
        assert_eq!(File::open(path).unwrap_err().kind(), ErrorKind::PermissionDenied, "{path}");
    }
    assert!(
        [&*home, "/tmp".as_ref(), "/dev/shm".as_ref()].map(fs::read_dir).iter().all(Result::is_err)
    );
    for path in ["/proc/self/maps", "/proc/cpuinfo", "/etc/ld.so.cache", "/usr/bin/env"] {
        fs::read(path).unwrap();
    }
}

fn changes(home: &Path) -> [io::Result<()>; 9] {
    let [file, new] = [".icons/a", ".icons/new"].map(|name| home.join(name));
    let truncating = rustix::fs::open(&file, rustix::fs::OFlags::TRUNC, rustix::fs::Mode::empty());
    [
        truncating.map(drop).map_err(Into::into),
        fs::write(&new, ""),
        fs::create_dir(&new),
        fs::rename(&file, &new),
        fs::hard_link(&file, &new),
        std::os::unix::fs::symlink(&file, &new),
        fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o777)),
        fs::remove_file(&file),
        Command::new("/usr/bin/true").status().map(drop),
    ]
}

#[test]
fn no_file_changes_and_no_program_runs() {
    let Some(home) = in_own_process(|_| Vec::new()) else { return };
    begin(ALL).complete().unwrap();
    assert_eq!(changes(&home).map(|it| it.is_err()), [true; 9]);
    assert!(File::options().write(true).open(home.join(".icons/a")).is_err());
    assert_eq!(fs::read(home.join(".icons/a")).unwrap(), b"text");
    assert_eq!(fs::create_dir(home.join("pulse")).unwrap_err().kind(), ErrorKind::AlreadyExists);
}

#[test]
fn seccomp_alone_makes_and_removes_no_file() {
    let Some(home) = in_own_process(|_| Vec::new()) else { return };
    calls::restrict(ALL, false).unwrap();
    assert_eq!(changes(&home).map(|it| it.is_err()), [true; 9]);
}

#[test]
fn only_the_displays_and_the_sounds_sockets_are_reached() {
    let name = |home: &Path, kind| format!("{}/{kind}", home.display());
    let allowed =
        |home: &Path| vec![home.join("compositor"), format!("\0{}", name(home, "x")).into()];
    let Some(home) = in_own_process(allowed) else { return };
    assert_eq!(allowed_sockets(WINDOW), [home.join("compositor")]);
    let with_sound = allowed_sockets(ALL);
    assert!(["pulse/native", "pipewire-0"].iter().all(|it| with_sound.contains(&home.join(it))));
    assert!(["bus", "compositor"].iter().all(|it| !with_sound.contains(&home.join(it))));

    let named = ["compositor", "bus"].map(|it| SocketAddr::from_pathname(home.join(it)).unwrap());
    let unnamed = ["x", "bus"].map(|it| SocketAddr::from_abstract_name(name(&home, it)).unwrap());
    let addresses = [named, unnamed].concat();
    let _servers = Vec::from_iter(addresses.iter().map(|it| UnixListener::bind_addr(it).unwrap()));
    let reached =
        || Vec::from_iter(addresses.iter().map(|it| UnixStream::connect_addr(it).is_ok()));
    assert_eq!(reached(), [true; 4]);
    begin(WINDOW).complete().unwrap();
    assert_eq!(reached(), [true, false, true, false]);
    assert!(UnixDatagram::unbound().is_err() && UnixDatagram::pair().is_err());
}

/// The calls have arguments that make them fail with another error, if they are let through.
#[test]
fn a_forbidden_call_fails_on_a_thread_that_was_already_running() {
    let Some(_) = in_own_process(|_| Vec::new()) else { return };
    let null = File::open("/dev/null").unwrap();
    let (file, nobody) = (i64::from(null.as_raw_fd()), i64::from(i32::MAX));
    let request = |number: u64| [SYS_ioctl, file, number.cast_signed(), 0];
    let socket_of = |family: c_int| [SYS_socket, family.into(), SOCK_STREAM.into(), -1];
    let attempts = [
        ("run a program", [SYS_execve, 0, 0, 0]),
        ("run one by descriptor", [SYS_execveat, -1, 0, 0]),
        ("start a process", [SYS_clone, CLONE_SIGHAND.into(), 0, 0]),
        ("start one with more options", [SYS_clone3, 0, 0, 0]),
        ("open with more options", [SYS_openat2, -1, 0, 0]),
        ("open only for ioctls", [SYS_openat, -1, 0, O_ACCMODE.into()]),
        ("truncate a file", [SYS_truncate, 0, 0, 0]),
        ("set a file's attribute", [SYS_fsetxattr, -1, 0, 0]),
        ("set a file's flags", request(FS_IOC_SETFLAGS)),
        ("watch a folder", [SYS_inotify_add_watch, -1, 0, 0]),
        ("make an IPv4 socket", socket_of(AF_INET)),
        ("make an IPv6 socket", socket_of(AF_INET6)),
        ("make a netlink socket", socket_of(AF_NETLINK)),
        ("make a vsock socket", socket_of(AF_VSOCK)),
        ("connect", [SYS_connect, -1, 0, 0]),
        ("bind", [SYS_bind, -1, 0, 0]),
        ("set up an interface", request(SIOCSIFFLAGS)),
        ("signal a process", [SYS_kill, nobody, 0, 0]),
        ("signal another's thread", [SYS_tgkill, nobody, nobody, 0]),
        ("signal by descriptor", [SYS_pidfd_send_signal, -1, 0, 0]),
        ("have a descriptor signal", [SYS_fcntl, file, F_SETOWN.into(), nobody]),
        ("limit a process", [SYS_prlimit64, nobody, 0, 0]),
        ("trace a process", [SYS_ptrace, PTRACE_PEEKDATA.into(), nobody, 0]),
        ("read another's memory", [SYS_process_vm_readv, nobody, 0, 0]),
        ("type on the terminal", request(TIOCSTI)),
        ("allow core dumps", [SYS_prctl, PR_SET_DUMPABLE.into(), -1, 0]),
        ("enter a namespace", [SYS_unshare, -1, 0, 0]),
        ("use System V's memory", [SYS_shmat, -1, 0, 0]),
    ];
    let is_refused = |[call, first, second, third]: [i64; 4]| {
        // SAFETY: the kernel refuses these arguments, and so changes nothing.
        let result = unsafe { syscall(call, first, second, third, -1_i64, -1_i64, -1_i64) };
        assert_eq!(result, -1);
        matches!(io::Error::last_os_error().raw_os_error(), Some(ENOSYS | EACCES))
    };
    let sandbox = begin(WINDOW);
    let (entered, has_entered) = mpsc::channel();
    for (name, attempt) in attempts {
        assert!(!is_refused(attempt), "the control cannot {name}");
    }
    let earlier = std::thread::spawn(move || {
        has_entered.recv().unwrap();
        Vec::from_iter(attempts.iter().filter(|it| !is_refused(it.1)).map(|it| it.0))
    });
    sandbox.complete().unwrap();
    entered.send(()).unwrap();
    assert_eq!(earlier.join().unwrap(), [""; 0]);
    std::thread::spawn(|| {}).join().unwrap();
}
