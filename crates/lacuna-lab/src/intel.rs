//! An emulated Intel host. QEMU emulates only AMD-V, so this one runs in Bochs, which has VMX.
//! `tests/images/intel-host` says what it contains.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::Result;
use lacuna_base::text::hex;
use lacuna_base::wait::{PollFlags, is_ready};
use lacuna_emulator::frame::{self, JobRequest};
use lacuna_emulator::{JobCommand, JobEvent, LANES};
use lacuna_images::recipe::{DEBIAN, MODULES, STARTER};
use lacuna_testkit::trace;
use lacuna_verify::{DrivenProcess, ProcessInput};
use memchr::memmem;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::kernel::lasting_folder;
use crate::residue::Copies;
use crate::{Host, Process, native_sh, release_folder};

/// As in `bochsrc`.
const RAM_BYTES: u64 = 1 << 30;

/// Dropping it kills the emulator.
pub struct IntelHost {
    bochs: Child,
    folder: PathBuf,
    /// Each is a pseudo-terminal whose other end is a serial port of the lab's agent.
    free_lanes: Arc<Mutex<Vec<Arc<File>>>>,
}

struct Script<'a> {
    host: &'a IntelHost,
    lane: Arc<File>,
}

fn open_lane(link: &Path) -> File {
    let lane = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&lane).unwrap();
    let name = ptsname(&lane, Vec::new()).unwrap();
    symlink(std::ffi::OsStr::from_bytes(name.as_bytes()), link).unwrap();
    lane.into()
}

impl IntelHost {
    /// `other_kernel` is a folder as `kernel.rs` describes, with a `vmlinuz` too.
    pub fn boot(name: &str, other_kernel: Option<&Path>) -> Self {
        let emulator = lasting_folder("bochs");
        native_sh(&emulator, r#""$TESTS/images/bochs" ."#);
        let folder = release_folder().join("lab").join(name);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        let [kernel, modules] = match other_kernel {
            Some(kernel) => [kernel.to_owned(), kernel.to_owned()],
            None => [DEBIAN.get().unwrap(), MODULES.get().unwrap()],
        };
        let parts = [
            ("kernel", kernel),
            ("modules", modules.join("lacuna")),
            ("programs", release_folder().into()),
            ("starter", STARTER.get().unwrap()),
            ("vmlinuz", DEBIAN.get().unwrap().join("vmlinuz")),
        ];
        for (name, target) in parts {
            symlink(target, folder.join(name)).unwrap();
        }
        native_sh(&folder, r#""$TESTS/images/intel-host" kernel modules programs starter vmlinuz"#);

        trace("Bochs starts");
        let lanes = (0..LANES).map(|lane| open_lane(&folder.join(format!("lane{lane}"))).into());
        let free_lanes = Arc::new(Mutex::new(lanes.collect()));
        // Bochs dies with this thread.
        let mut bochs = Command::new("setpriv");
        bochs.arg("--pdeathsig=KILL").arg(emulator.join("bochs")).args(["-q", "-f", "bochsrc"]);
        let output = File::create(folder.join("output.log")).unwrap();
        bochs.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let host = Self { bochs: bochs.current_dir(&folder).spawn().unwrap(), folder, free_lanes };
        host.wait_for_agent();
        host
    }

    fn wait_for_agent(&self) {
        for lane in self.free_lanes.lock().iter() {
            crate::eventually("the Intel host's agent answers", || {
                let has_exited = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
                let exit = waitid(WaitId::Pid(self.pid()), has_exited | WaitIdOptions::NOWAIT);
                let logs = self.logs();
                assert!(exit.unwrap().is_none() && !logs.contains("Kernel panic"), "{logs}");
                is_ready(&**lane, PollFlags::IN)
            });
            (&**lane).read_exact(&mut [0]).unwrap();
        }
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.bochs)
    }

    /// The last that the emulator and its kernel printed.
    fn logs(&self) -> String {
        let tail = |name| {
            let log = fs::read(self.folder.join(name)).unwrap_or_default();
            format!(
                "--- {name}\n{}\n",
                String::from_utf8_lossy(&log[log.len().saturating_sub(4096)..])
            )
        };
        ["output.log", "bochs.log", "console.log"].map(tail).concat()
    }

    /// Bochs has no RAM file, but keeps the RAM in one mapping, in blocks of 128 KiB.
    fn read_ram(&self) -> Vec<u8> {
        let process = PathBuf::from(format!("/proc/{}", self.bochs.id()));
        let maps = fs::read_to_string(process.join("maps")).unwrap();
        let mappings = maps.lines().map(|line| {
            let mut ends = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
            ends.next().unwrap()..ends.next().unwrap()
        });
        let large: Vec<_> = mappings.filter(|it| it.end - it.start >= RAM_BYTES).collect();
        let [mapping] = &large[..] else { panic!("Bochs has its RAM elsewhere: {maps}") };

        let mut ram = vec![0; lacuna_erase::to_usize(mapping.end - mapping.start)];
        kill_process(self.pid(), Signal::STOP).unwrap();
        waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED).unwrap();
        File::open(process.join("mem")).unwrap().read_exact_at(&mut ram, mapping.start).unwrap();
        kill_process(self.pid(), Signal::CONT).unwrap();
        ram
    }
}

impl Host for IntelHost {
    fn spawn(&self, script: &str) -> Process<'_> {
        trace(script);
        let environment = [
            ("PATH", "/bin:/sbin"),
            ("HOME", "/root"),
            ("STATE", "/state"),
            ("STARTER", "/starter"),
        ];
        let job = JobCommand {
            program: "/bin/sh".into(),
            arguments: vec!["-ec".into(), script.into()],
            folder: None,
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
        };
        let lane = self.free_lanes.lock().pop().unwrap();
        frame::send(&*lane, &JobRequest::Start(job)).unwrap();
        let (script, free_lanes) =
            (Script { host: self, lane: lane.clone() }, self.free_lanes.clone());
        Process(DrivenProcess::new(script, Arc::default(), move |send| {
            while let Ok(event) = frame::receive(&*lane, frame::LIMIT) {
                if let JobEvent::Exited(_) = event {
                    free_lanes.lock().push(lane);
                    return send(event);
                }
                send(event);
            }
        }))
    }

    fn put(&self, name: &str, contents: &[u8]) {
        let mut writer = self.spawn(&format!("head -n 1 | xxd -r -p >$STATE/{name}"));
        writer.send(&format!("{}\n", hex(contents)));
        assert_eq!(writer.wait(), 0);
    }

    /// The kernel's log is in that RAM too.
    fn search<const N: usize>(&self, needles: [&[u8]; N]) -> [Copies; N] {
        let ram = self.read_ram();
        needles.map(|it| Copies { ram: memmem::find_iter(&ram, it).count(), ..Copies::NONE })
    }
}

impl ProcessInput for Script<'_> {
    fn send(&self, input: &str) -> Result<()> {
        trace(input);
        Ok(frame::send(&*self.lane, &JobRequest::Input(input.into()))?)
    }

    fn diagnostics(&self) -> String {
        self.host.logs()
    }
}

impl Drop for IntelHost {
    fn drop(&mut self) {
        let _ = self.bochs.kill().and_then(|()| self.bochs.wait());
        let _ = fs::remove_file(self.folder.join("host.iso"));
    }
}
