//! An emulated host whose RAM, disk and swap are files that can be searched from outside.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, ensure};
use lacuna_emulator::{
    EmulatedDrive, EmulatedHost, EmulatorConfig, JobCommand, JobEvent, JobInput, LANES, STATE,
};
use lacuna_images::format_ext4;
use lacuna_images::recipe::{DEBIAN, STARTER};
use memchr::memmem;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::diagnosis::Diagnosis;
use crate::process::ProcessInput;
use crate::scanner::keys::{AesKey, keys_in_file};
use crate::scanner::{Copies, count};
use crate::{DrivenProcess, wait_until};

/// The first script that a host runs. It says what the host then contains.
pub const SET_UP: &str = include_str!("set-up.sh");
const DISK_SIZE: u64 = 1 << 30;

pub struct HostPlan<'a> {
    /// The folder of `lacuna` and its two companions.
    pub programs: &'a Path,
    /// Has `state/`, which becomes `$STATE`, and `images/`, which becomes `/images`.
    pub folder: &'a Path,
    /// A folder with a `kernel` and an `initrd`, in place of Debian's.
    pub system: Option<PathBuf>,
    pub memory_mib: u64,
    pub kernel_options: &'a str,
    /// Adds hardware to QEMU's command. It gets the folder that is `$STATE`.
    pub equip: fn(&mut Command, &Path),
    /// Hears of each script and each input.
    pub trace: fn(&str),
}

pub struct SearchableHost {
    emulated: EmulatedHost,
    free_lanes: Arc<Mutex<Vec<usize>>>,
    state: PathBuf,
    trace: fn(&str),
    pub(crate) next_trial: AtomicU64,
    pub ram: File,
    pub disk: File,
    pub swap: File,
}

/// Turns the folder into an unnamed disk.
fn pack(images: &Path) -> Result<File> {
    let disk = tempfile::tempfile_in(images.with_file_name(""))?;
    let mut command = Command::new("/sbin/mke2fs");
    command.args(["-qF", "-t", "ext4", "-b", "4096", "-d"]).arg(images);
    let output = command.args(["/proc/self/fd/0", "4G"]).stdin(disk.try_clone()?).output()?;
    ensure!(output.status.success(), "mke2fs: {}", String::from_utf8_lossy(&output.stderr));
    fs::remove_dir_all(images)?;
    Ok(disk)
}

impl SearchableHost {
    pub fn boot(plan: HostPlan) -> Result<Self> {
        let (state, programs) = (plan.folder.join("state"), plan.programs);
        symlink(programs, state.join("release"))?;
        symlink(STARTER.get()?, state.join("starter"))?;
        symlink(DEBIAN.get()?, state.join("debian"))?;
        let ram = File::from(memfd_create("lab-ram", MemfdFlags::CLOEXEC)?);
        let (disk, swap) =
            (tempfile::tempfile_in(plan.folder)?, tempfile::tempfile_in(plan.folder)?);
        format_ext4(&disk, DISK_SIZE, 4096)?;
        swap.set_len(DISK_SIZE)?;
        let drives = vec![
            EmulatedDrive { file: disk.try_clone()?, sector_size: 512 },
            EmulatedDrive { file: swap.try_clone()?, sector_size: 512 },
            EmulatedDrive { file: pack(&plan.folder.join("images"))?, sector_size: 4096 },
        ];
        let (equip, shared) = (plan.equip, state.clone());
        let emulated = EmulatedHost::start(EmulatorConfig {
            agent: programs.join("lacuna"),
            system: plan.system,
            memory_mib: plan.memory_mib,
            ram_file: Some(ram.try_clone()?),
            drives,
            on_full_disk: None,
            state: Some(state.clone()),
            // Otherwise the kernel would hide some of what Lacuna missed.
            kernel_options: format!("init_on_alloc=0 {}", plan.kernel_options),
            streams: Vec::new(),
            equip: Some(Box::new(move |qemu| equip(qemu, &shared))),
        })?;
        let (free_lanes, next_trial) =
            (Arc::new(Mutex::new((0..LANES).collect())), AtomicU64::new(0));
        Ok(Self { emulated, free_lanes, state, trace: plan.trace, next_trial, ram, disk, swap })
    }

    /// A folder that is `$STATE` inside.
    pub fn state(&self) -> &Path {
        &self.state
    }

    /// Whether the heartbeat stopped. The fault is then the emulator's.
    pub fn is_frozen(&self) -> bool {
        self.emulated.is_frozen()
    }

    /// Whether the emulator has exited, as it does once the host has hibernated.
    fn is_off(&self) -> bool {
        self.emulated.has_ended() && !self.is_frozen()
    }

    /// Runs a script that turns the host off. Its RAM, disk and swap can still be searched.
    pub fn turn_off(&self, script: &str) -> Result<()> {
        let _running = self.spawn(script)?;
        wait_until("the host is off", || {
            ensure!(!self.is_frozen(), "the host's heartbeat stopped");
            Ok(self.is_off())
        })
        .with_context(|| self.emulated.log())
    }

    /// Starts a script, as root.
    pub fn spawn(&self, script: &str) -> Result<DrivenProcess<'_>> {
        (self.trace)(script);
        let environment = [
            ("PATH", "/lab/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
            ("STATE", STATE),
            ("XDG_CACHE_HOME", "/var/tmp/cache"),
            ("STARTER", "/var/tmp/starter"),
        ];
        let task = JobCommand {
            program: "/bin/sh".into(),
            arguments: vec!["-ec".into(), script.into()],
            folder: None,
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
        };
        let lane = self.free_lanes.lock().pop().context("too many scripts are running")?;
        let job = self.emulated.run(lane, task)?;
        let (events, free_lanes) = (job.events()?, self.free_lanes.clone());
        let script = Script { host: self, input: job.input()? };
        Ok(DrivenProcess::new(script, Arc::default(), move |send| {
            for event in events {
                if let JobEvent::Exited(_) = event {
                    free_lanes.lock().push(lane);
                    return send(event);
                }
                send(event);
            }
        }))
    }

    /// Starts a session with a serial console, and waits for its guest's shell.
    pub fn enter(&self, script: &str) -> Result<DrivenProcess<'_>> {
        let mut guest = self.spawn(script)?;
        guest.enter_guest()?;
        Ok(guest)
    }

    /// Runs a script that must succeed, and returns its output without the last line end.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.spawn(script)?.finish()?.into_output(script)
    }

    /// Searches from outside, so the search puts nothing into the host. RAM comes first, before any
    /// command can reuse its pages.
    pub fn search<const N: usize>(&self, needles: [&[u8]; N]) -> Result<[Copies; N]> {
        let ram = count(&self.ram, needles)?;
        let log = if self.is_off() { String::new() } else { self.sh("sync; dmesg")? };
        let (disk, swap) = (count(&self.disk, needles)?, count(&self.swap, needles)?);
        Ok(std::array::from_fn(|index| Copies {
            ram: ram[index],
            disk: disk[index],
            swap: swap[index],
            log: memmem::find_iter(log.as_bytes(), needles[index]).count(),
        }))
    }

    /// Every AES-256 key in its RAM, swap or disk.
    pub fn keys(&self) -> Result<BTreeSet<AesKey>> {
        let mut keys = BTreeSet::new();
        for file in [&self.ram, &self.swap, &self.disk] {
            keys.append(&mut keys_in_file(file)?);
        }
        Ok(keys)
    }

    /// The copies of each half of each key.
    pub fn search_keys(&self, keys: impl IntoIterator<Item = AesKey>) -> Result<Copies> {
        let halves =
            |key: AesKey| Ok(self.search([&key[..16], &key[16..]])?.into_iter().sum::<Copies>());
        keys.into_iter().map(halves).sum()
    }

    /// Runs a `doctor` command that has `--json`.
    pub fn diagnose(&self, doctor: &str) -> Result<Diagnosis> {
        Diagnosis::parse(self.sh(doctor)?.as_bytes())
    }
}

struct Script<'a> {
    host: &'a SearchableHost,
    input: JobInput,
}

impl ProcessInput for Script<'_> {
    fn send(&self, input: &str) -> Result<()> {
        (self.host.trace)(input);
        Ok(self.input.send(input.as_bytes())?)
    }

    fn diagnostics(&self) -> String {
        let emulated = &self.host.emulated;
        let end = emulated.has_ended().then(|| emulated.failure().to_string());
        format!("--- the host's log\n{}\n{}", emulated.log(), end.unwrap_or_default())
    }
}
