//! The first process: it mounts the host's files under a writable layer, and collects orphans.

use std::ffi::CStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, chroot, symlink};
use std::path::Path;
use std::process::Command;

use lacuna_guest::layout::{self, AWAITS_CHECKPOINT, DriverGroup, FILES_TAG, REMOVABLE_DRIVES};
use rustix::mount::{MountFlags, mount_bind, mount_move};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, setrlimit, wait};
use rustix::system::{RebootCommand, reboot};

use super::{AGENT, KIT, LOWER, SERVE, UPPER, WORK, drivers, link_to_kit};
use crate::during;
use crate::monitor::Monitor;

const ROOT: &str = "/root";

pub fn run() -> io::Result<()> {
    let _ = supervise().inspect_err(crate::report_error);
    let _ = rustix::termios::tcdrain(io::stderr());
    Ok(reboot(RebootCommand::PowerOff)?)
}

fn supervise() -> io::Result<()> {
    reboot(RebootCommand::CadOff)?;
    // These are the limits that programs get under systemd.
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(512 << 10) })?;
    enter_root()?;
    let agent = Pid::from_raw(Command::new(AGENT).arg(SERVE).spawn()?.id().cast_signed());
    while wait(WaitOptions::empty())?.map(|(pid, _)| pid) != agent {}
    Ok(())
}

fn mount(kind: &str, from: &str, to: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(to)?;
    rustix::mount::mount(from, to, kind, flags, options).map_err(during(format!("mounting {kind}")))
}

/// Waits to be saved, and returns in each session that starts from the checkpoint. Nothing is mounted yet, so the
/// checkpoint holds none of the host's files.
fn await_checkpoint() -> io::Result<()> {
    let monitor = Monitor::listen()?;
    monitor.connect()?;
    writeln!(io::stderr(), "{}", layout::READY)?;
    while monitor.next_command().is_ok() {}
    Ok(())
}

fn enter_root() -> io::Result<()> {
    let (kit, plain) = (format!("/{}", layout::KIT), MountFlags::NOSUID);
    drivers::load(&kit, DriverGroup::Base)?;
    if std::env::var_os(AWAITS_CHECKPOINT).is_some() {
        await_checkpoint()?;
    }
    drivers::load(&kit, DriverGroup::Disk)?;
    mount("devtmpfs", "devtmpfs", "/dev", plain, c"")?;
    mount("tmpfs", "tmpfs", "/run", plain, c"mode=755")?;
    let [scratch, work] = ["", WORK].map(|name| Path::new(UPPER).with_file_name(name));
    mount("virtiofs", FILES_TAG, LOWER, MountFlags::RDONLY, c"")?;
    let lazy = c"noinit_itable,no_prefetch_block_bitmaps,nobarrier,noauto_da_alloc";
    mount("ext4", "/dev/vda", &scratch.to_string_lossy(), MountFlags::NOATIME, lazy)?;
    fs::set_permissions(Path::new(LOWER).with_file_name(""), Permissions::from_mode(0o700))?;
    [Path::new(UPPER), &work, Path::new(KIT)].into_iter().try_for_each(fs::create_dir)?;
    mount_bind(&kit, KIT)?;
    // The index keeps hard links together, and xino puts files on the same device as their folders. No write outlives the session, so none needs to be synced.
    let layers = format!(
        "lowerdir={LOWER},upperdir={UPPER},workdir={},redirect_dir=on,index=on,xino=on,volatile",
        work.display()
    );
    mount("overlay", "overlay", ROOT, MountFlags::NOATIME, &std::ffi::CString::new(layers)?)?;

    let drives = format!("{ROOT}{REMOVABLE_DRIVES}");
    if Path::new(&drives).is_dir() {
        fs::create_dir(REMOVABLE_DRIVES)?;
        mount_bind(drives, REMOVABLE_DRIVES)?;
    }
    std::env::set_current_dir(ROOT)?;
    for folder in ["dev", "run"] {
        fs::create_dir_all(folder)?;
        mount_move(format!("/{folder}"), folder)?;
    }
    // After a plain chroot, the kernel would refuse user namespaces, which browsers' sandboxes need.
    mount_move(".", "/")?;
    chroot(".")?;
    mount("proc", "proc", "/proc", plain, c"")?;
    mount("sysfs", "sysfs", "/sys", plain, c"")?;
    mount("devpts", "devpts", "/dev/pts", plain, c"gid=5,mode=620")?;
    mount("tmpfs", "tmpfs", "/dev/shm", plain, c"")?;
    for (name, number) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{number}"), format!("/dev/{name}"))?;
    }
    for folder in ["/tmp", "/tmp/.X11-unix", "/var/tmp", "/run/lock"] {
        if !Path::new(folder).exists() {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o1777))?;
        }
    }
    // udev and systemd open these two to all users on the host.
    fs::set_permissions("/dev/fuse", Permissions::from_mode(0o666))?;
    fs::write("/proc/sys/net/ipv4/ping_group_range", "0 2147483647")?;
    // `--untrusted` hides the host's.
    fs::create_dir_all("/var/log")?;
    link_to_kit(layout::AGENT, AGENT)
}
