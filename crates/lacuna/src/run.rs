//! `lacuna run`: checks everything that can be checked, and then starts the session.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use lacuna_emulator::recipe::{EMULATED_HOST, STARTER, STARTER_CMDLINE};
use lacuna_erase::module::Refusal;
use lacuna_monitor::console::{SavedTerminal, undo_guest_modes};
use lacuna_protocol::{Boot, Descriptor, ImageFacts, Machine};
use rustix::fs::{Mode, OFlags};

use crate::host::capacity::Capacity;
use crate::host::protection::Protection;
use crate::host::{firmware, kvm, modules};
use crate::image::{Chain, open_file};
use crate::levels::{self, Conditions, Finding};
use crate::message::say;
use crate::options::{Firmware, RunOptions};
use crate::scratch::Scratch;
use crate::sessions::{Announcement, Details};
use crate::size::Size;
use crate::warden::Warden;

const STARTER_MEMORY: Size = Size { mib: 256 };

pub fn run(options: &RunOptions) -> Result<u8> {
    let emulating = options.emulate && !options.in_emulated_host;
    let protection = (!options.emulate).then(|| Protection::take(options.keep_in_ram));
    let safeguards = protection.as_ref().map(|protection| protection.safeguards);
    match protection.as_ref().map(|protection| &protection.module) {
        None | Some(Ok(_) | Err(Refusal::NotLoaded)) => {}
        Some(Err(refusal)) => {
            say(&format!("going on without the kernel modules: {}", modules::explain(refusal)))
        }
    }
    ensure!(
        !options.keep_in_ram || safeguards.is_some_and(|safeguards| safeguards.stays_in_ram()),
        "not started: --keep-in-ram needs the kernel modules, /dev/udmabuf or a systemd user session, and cannot go with --emulate; see `lacuna doctor`"
    );
    let in_ram = Capacity::of_host();
    let can_swap = safeguards.is_some_and(|safeguards| safeguards.swaps_encrypted());
    let capacity = if can_swap { in_ram.counting_swap() } else { in_ram };
    let details = plan(options, in_ram)?;
    let memory = Size { mib: details.memory_mib };
    capacity.check(memory)?;
    if can_swap {
        capacity.declare_to_oom_killer(memory);
    }

    let warden = Warden::start(protection.as_ref())?;
    let (chain, facts) = warden.open_image(&options.image)?.unzip();

    let findings =
        levels::assess(&Conditions { safeguards, disk: chain.as_ref().map(Chain::cached_because) });
    levels::enforce(&options.require, &findings)?;
    let folder = if options.in_emulated_host {
        Some(Path::new(lacuna_emulator::SCRATCH))
    } else {
        options.scratch.as_deref()
    };
    let is_writable = facts.is_some_and(|facts| !facts.optical);
    let scratch =
        (is_writable || options.scratch.is_some()).then(|| Scratch::create(folder)).transpose()?;

    if emulating {
        drop(warden);
        ensure!(
            !chain.as_ref().is_some_and(Chain::has_block_device),
            "--emulate cannot read a block device; copy it to a file"
        );
        // The emulated host opens these again, but cannot build a guest, and is slow to fail.
        lacuna_emulator::check_qemu()?;
        boot(options, facts)?;
        EMULATED_HOST.get()?;
        introduce(options, &findings, chain.as_ref(), scratch.as_ref());
        return at_console(|terminal| crate::emulate::run(details, scratch, terminal));
    }
    let kvm = Descriptor::new(kvm::open()?);
    let boot = boot(options, facts)?;
    if !options.in_emulated_host {
        introduce(options, &findings, chain.as_ref(), scratch.as_ref());
    }
    let machine = Machine {
        kvm,
        memory_bytes: memory.bytes(),
        cpus: details.cpus,
        boot,
        scratch: scratch.map(|scratch| lacuna_protocol::Scratch {
            file: Descriptor::new(scratch.file),
            capacity: scratch.capacity,
            map_bytes: capacity.for_block_map(memory).bytes(),
        }),
        console_input: console_input()?,
        console_output: Descriptor::copy_of(std::io::stdout())?,
    };
    at_console(|_| warden.run(machine, &Announcement::new(details)?))
}

fn is_starter(options: &RunOptions) -> bool {
    options.image.path.is_none() && options.kernel.is_none()
}

/// Fills in the defaults, and refuses what cannot work.
fn plan(options: &RunOptions, in_ram: Capacity) -> Result<Details> {
    let uses_firmware = options.image.path.is_some() && options.kernel.is_none();
    ensure!(
        uses_firmware || options.firmware == Firmware::Auto,
        "--firmware needs an image, and cannot go with --kernel"
    );
    ensure!(
        !uses_firmware || options.cmdline.is_none(),
        "--cmdline needs --kernel; an image's own boot loader sets its command line"
    );

    let (memory, cpus) = if is_starter(options) {
        (STARTER_MEMORY, 1)
    } else {
        let usual = if options.emulate { 1024 } else { 2048 };
        let spare = (in_ram.obtainable.mib / 2).max(STARTER_MEMORY.mib);
        let several = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        (Size { mib: spare.min(usual) }, 1 + u8::from(several && !options.emulate))
    };
    let memory = options.memory.unwrap_or(memory);
    Ok(Details {
        image: options
            .image
            .path
            .as_ref()
            .or(options.kernel.as_ref())
            .map(|path| path.display().to_string()),
        memory_mib: memory.mib,
        cpus: options.cpus.unwrap_or(cpus),
        emulated: options.emulate,
        uptime_seconds: 0,
    })
}

fn open(path: impl Into<PathBuf>) -> Result<Descriptor> {
    Ok(Descriptor::new(open_file(&path.into())?.0))
}

fn boot(options: &RunOptions, image: Option<ImageFacts>) -> Result<Boot> {
    if let Some(kernel) = &options.kernel {
        let cmdline = options.cmdline.clone().unwrap_or_else(|| "console=ttyS0".into());
        return Ok(Boot::Kernel {
            kernel: open(kernel)?,
            initrd: options.initrd.as_ref().map(open).transpose()?,
            cmdline,
        });
    }
    let (Some(image), Some(path)) = (image, &options.image.path) else {
        let guest = STARTER.get()?;
        let cmdline =
            format!("{STARTER_CMDLINE} {}", options.cmdline.as_deref().unwrap_or_default());
        return Ok(Boot::Kernel {
            kernel: open(guest.join("kernel"))?,
            initrd: Some(open(guest.join("initrd"))?),
            cmdline,
        });
    };
    let uses_bios = match options.firmware {
        Firmware::Bios => true,
        Firmware::Uefi => false,
        // Where both can boot, SeaBIOS is the quicker.
        Firmware::Auto if image.boots_with_bios || image.boots_with_uefi => image.boots_with_bios,
        Firmware::Auto => bail!(
            "{}: the image is not bootable: it has neither boot code nor an EFI partition; start it with --kernel, or insist with --firmware bios or uefi",
            path.display()
        ),
    };
    Ok(if uses_bios {
        Boot::Bios(open(firmware::bios()?)?)
    } else {
        Boot::Uefi(firmware::uefi()?.iter().map(open).collect::<Result<_>>()?)
    })
}

fn introduce(
    options: &RunOptions,
    findings: &[Finding],
    chain: Option<&Chain>,
    scratch: Option<&Scratch>,
) {
    if let Some(scratch) = scratch.filter(|scratch| scratch.fell_back) {
        say(&format!(
            "no disk is writable, so the guest's writes take RAM, in the tmpfs {}; --scratch DIR chooses a folder",
            scratch.place
        ));
    }
    for path in chain.into_iter().flat_map(Chain::losing_access_time) {
        say(&format!(
            "{} is another user's, so its access time may show that it was used",
            path.display()
        ));
    }
    let summary = levels::summary(findings);
    let escape =
        if std::io::stdin().is_terminal() { " Ctrl-] twice ends the session." } else { "" };
    say(&if options.emulate {
        format!("--emulate gives no privacy: {summary}.{escape}")
    } else {
        format!("not sealed: {summary} (see `lacuna doctor`).{escape}")
    });
}

/// Another program can take a key between the monitor's poll and its read, as in `lacuna run | less`.
/// So a terminal is opened anew, where that is allowed, with a flag that the shell's copy must not get.
fn console_input() -> std::io::Result<Descriptor> {
    let input = std::io::stdin();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let reopen = || rustix::fs::open("/proc/self/fd/0", flags, Mode::empty()).ok();
    input
        .is_terminal()
        .then(reopen)
        .flatten()
        .map_or_else(|| Descriptor::copy_of(input), |own| Ok(Descriptor::new(own)))
}

/// Runs a session, and puts the terminal back however it ends.
fn at_console(session: impl FnOnce(&SavedTerminal) -> Result<u8>) -> Result<u8> {
    let terminal = SavedTerminal::of(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    terminal.wait_for_foreground()?;
    let outcome = session(&terminal);
    drop(terminal);
    undo_guest_modes();
    outcome
}
