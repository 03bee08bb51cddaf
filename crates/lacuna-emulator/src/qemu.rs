//! The emulator's command line. Files reach it as descriptors, so no path needs quoting.
#![expect(unsafe_code, reason = "prepares the child between fork and exec")]

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use lacuna_protocol::packages::{self, advice};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::full_disk::{CONTROL, OnFullDisk};
use lacuna_base::text::hex;
use lacuna_images::recipe::EMULATED_HOST;

pub const QEMU: &str = "qemu-system-x86_64";
/// With 7.2, nested guests hang.
const OLDEST_QEMU: u32 = 10;

pub type AddHardware = Box<dyn FnOnce(&mut Command) + Send>;

#[derive(Default)]
pub struct EmulatorConfig {
    /// The `lacuna` binary, which has the agent.
    pub agent: PathBuf,
    /// A folder with a `kernel` and an `initrd`, in place of the recipe's.
    pub system: Option<PathBuf>,
    pub memory_mib: u64,
    /// Holds the emulated host's RAM, for the lab to search.
    pub ram_file: Option<File>,
    /// `/dev/vda` and onwards. The first is an ext4 file system, and is mounted as the scratch disk.
    pub drives: Vec<EmulatedDrive>,
    /// With it, a write to a drive waits for space on the real disk, and it is called as that begins.
    pub on_full_disk: Option<OnFullDisk>,
    /// A folder to share, writable. If it has a program `init`, that becomes the first process, and
    /// must run its argument with `emulated-agent`.
    pub state: Option<PathBuf>,
    pub kernel_options: String,
    /// Sockets, each with the name under which [`open_port`](crate::agent::open_port) finds it inside.
    pub streams: Vec<(String, OwnedFd)>,
    /// Adds hardware that a test needs to QEMU's command.
    pub equip: Option<AddHardware>,
}

pub struct EmulatedDrive {
    pub file: File,
    pub sector_size: u32,
}

pub fn check_qemu() -> Result<()> {
    let install = advice(&[packages::QEMU]) + " (on Debian 12, add `-t bookworm-backports`)";
    let output = Command::new(QEMU).arg("--version").output().ok();
    let output = output.with_context(|| format!("the emulated host needs QEMU; {install}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let major = text
        .split_once("version ")
        .and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    ensure!(
        major >= Some(OLDEST_QEMU),
        "the emulated host needs QEMU {OLDEST_QEMU} or later; {install}"
    );
    Ok(())
}

/// QEMU dies with the thread that spawns the result. `log` gets its messages and the kernel's.
pub fn command(
    config: EmulatorConfig,
    ports: Vec<(String, OwnedFd)>,
    log: &File,
) -> Result<Command> {
    let system = config.system.map_or_else(|| EMULATED_HOST.get(), Ok)?;
    let writes_files = config.state.is_some();
    let mut inherited = Vec::new();
    let mut pass = |fd: OwnedFd| {
        let number = fd.as_raw_fd();
        inherited.push(fd);
        number
    };
    let mut qemu = Command::new(QEMU);
    qemu.args([
        "-nodefaults",
        "-no-user-config",
        "-no-reboot",
        "-display",
        "none",
        "-serial",
        "stdio",
    ]);
    // Whenever any of QEMU's processors restores its FPU, it rewrites the first one's flags without a
    // lock, and can undo that one's entry to a guest or its exit. So programs run on the other two.
    let (processors, spare_first) = ("3", "isolcpus=0");
    qemu.args(["-machine", "q35", "-accel", "tcg", "-smp", processors]);
    // With "fast" string instructions, systems copy and clear with ones that QEMU runs byte by byte.
    qemu.args(["-cpu", "max,la57=off,erms=off,fsrm=off,fsrs=off,fzrm=off,fsrc=off"]);
    qemu.arg("-m").arg(config.memory_mib.to_string());
    qemu.arg("-kernel").arg(system.join("kernel")).arg("-initrd").arg(system.join("initrd"));
    let agent = hex(config.agent.as_os_str().as_bytes());
    let options = "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests";
    qemu.arg("-append")
        .arg(format!("{options} {spare_first} {} agent={agent}", config.kernel_options));

    if let Some(file) = config.ram_file {
        let (fd, size) = (pass(file.into()), config.memory_mib);
        let backend =
            format!("memory-backend-file,id=ram,size={size}M,mem-path=/proc/self/fd/{fd},share=on");
        qemu.args(["-object", &backend, "-machine", "memory-backend=ram"]);
    }
    qemu.args([
        "-virtfs",
        "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap",
    ]);
    if let Some(state) = config.state {
        let path = state
            .as_os_str()
            .as_bytes()
            .split(|&byte| byte == b',')
            .collect::<Vec<_>>()
            .join(&b",,"[..]);
        let share = [&b"local,mount_tag=state,security_model=none,path="[..], &path].concat();
        qemu.arg("-virtfs").arg(OsString::from_vec(share));
    }
    let on_error = if ports.iter().any(|(name, _)| name == CONTROL) { "enospc" } else { "report" };
    for (index, EmulatedDrive { file, sector_size }) in config.drives.into_iter().enumerate() {
        let fd = pass(file.into());
        let drive = format!(
            "if=none,id=drive{index},format=raw,cache=unsafe,werror={on_error},file=/proc/self/fd/{fd}"
        );
        let device = format!(
            "virtio-blk-pci,drive=drive{index},logical_block_size={sector_size},physical_block_size={sector_size}"
        );
        qemu.args(["-drive", &drive, "-device", &device]);
    }
    qemu.args(["-device", "virtio-serial-pci"]);
    if let Some(equip) = config.equip {
        equip(&mut qemu);
    }
    for (name, socket) in ports.into_iter().chain(config.streams) {
        qemu.arg("-chardev").arg(format!("socket,id={name},fd={}", pass(socket)));
        if name == CONTROL {
            qemu.arg("-mon").arg(format!("chardev={name},mode=control"));
        } else {
            qemu.arg("-device").arg(format!("virtserialport,chardev={name},name={name}"));
        }
    }

    qemu.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).process_group(0);
    let prepare = move || {
        if !writes_files {
            // QEMU's file server ignores `O_NOATIME`.
            let _forbidden = lacuna_erase::mounts::make_read_only();
        }
        set_parent_process_death_signal(Some(Signal::KILL))?;
        Ok(inherited.iter().try_for_each(|fd| fcntl_setfd(fd.as_fd(), FdFlags::empty()))?)
    };
    // SAFETY: the closure only makes system calls, which is safe after a fork.
    unsafe { qemu.pre_exec(prepare) };
    Ok(qemu)
}
