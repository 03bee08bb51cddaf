use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use lacuna_verify::{SET_UP, SearchableHost};
use parking_lot::Mutex;

use crate::{Finished, Process, kernel, must, release_folder};
use lacuna_testkit::trace;

/// What a lab has. [`SET_UP`] describes what is inside it.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Names its folder in `target/release/lab`.
    pub name: &'static str,
    pub memory_mib: u64,
    /// Boots systemd, with logind, so that the user `tester` gets a real session.
    pub systemd: bool,
    /// Makes a kernel other than Debian's, in a folder as `kernel.rs` describes.
    pub kernel: Option<fn() -> PathBuf>,
    pub kernel_options: &'static str,
    /// Builds Lacuna's modules, so that the lab's `load-modules` works.
    pub with_lacuna_modules: bool,
    /// Kernel modules that `/emulated/busybox modprobe` can load.
    pub modules: &'static str,
    /// Fills a folder that becomes `/images`, a disk with 4 KiB sectors.
    pub make_images: fn(&Path),
    /// Adds hardware to QEMU's command. It gets the folder that is `$STATE`.
    pub equip: fn(&mut Command, &Path),
}

impl Plan {
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            memory_mib: 1024,
            systemd: false,
            kernel: None,
            kernel_options: "",
            with_lacuna_modules: false,
            modules: "",
            make_images: |_| {},
            equip: |_, _| {},
        }
    }
}

/// The host of `lacuna verify`, with a test's probes. A step that fails, fails the test.
pub struct Lab(pub(crate) SearchableHost);

impl Lab {
    fn boot(plan: &Plan) -> Self {
        let folder = release_folder().join("lab").join(plan.name);
        let _ = fs::remove_dir_all(&folder);
        let (state, images) = (folder.join("state"), folder.join("images"));
        for subfolder in [&state, &images] {
            fs::create_dir_all(subfolder).unwrap();
        }
        (plan.make_images)(&images);
        let system = plan.kernel.map(|make| make());
        kernel::copy_modules(&state, system.as_deref(), plan);
        if plan.systemd {
            let init =
                File::options().write(true).create_new(true).mode(0o755).open(state.join("init"));
            init.unwrap().write_all(include_bytes!("systemd-init.sh")).unwrap();
        }
        let Plan { memory_mib, kernel_options, equip, .. } = *plan;
        let (programs, folder) = (release_folder(), folder.as_path());
        let plan = lacuna_verify::HostPlan {
            programs,
            folder,
            system,
            memory_mib,
            kernel_options,
            equip,
            trace,
        };
        Self(must(SearchableHost::boot(plan)))
    }

    /// A folder that is `$STATE` inside the lab.
    pub fn state(&self) -> &Path {
        self.0.state()
    }

    /// Runs a script that turns the lab off. Its RAM, disk and swap can still be searched.
    pub fn turn_off(&self, script: &str) {
        must(self.0.turn_off(script));
    }

    /// Starts a script, as root.
    pub fn spawn(&self, script: &str) -> Process<'_> {
        Process(must(self.0.spawn(script)))
    }

    pub fn try_sh(&self, script: &str) -> Finished {
        self.spawn(script).finish()
    }

    /// Runs a script that must succeed, and returns its output without the last line end.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        must(self.0.sh(script))
    }

    /// All but the note of a late timer, which a busy emulator causes by itself.
    pub fn kernel_warnings(&self) -> String {
        self.sh("dmesg --level warn,err,crit,alert,emerg >/tmp/warnings
            sed '/] hrtimer: interrupt took/d' /tmp/warnings")
    }
}

/// One lab for many tests, which take turns.
pub struct SharedLab {
    plan: Plan,
    lab: Mutex<Option<Lab>>,
}

impl SharedLab {
    pub const fn new(plan: Plan) -> Self {
        Self { plan, lab: Mutex::new(None) }
    }

    /// Has other tests wait, while a case runs an emulator of its own.
    pub fn alone<T>(&self, case: impl FnOnce() -> T) -> T {
        let _turn = self.lab.lock();
        case()
    }

    /// A case is repeated only if the lab's heartbeat stopped, and never because it failed. After a
    /// failure the next case gets a new lab.
    pub fn with<T>(&self, case: impl Fn(&Lab) -> T) -> T {
        const REPEATS: usize = 2;
        let mut shared = self.lab.lock();
        let mut repeats = 0;
        loop {
            let mut lab = shared.take();
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                case(match &mut lab {
                    Some(lab) => lab,
                    None => {
                        let lab = lab.insert(Lab::boot(&self.plan));
                        lab.sh(&format!(
                            "install -Dt /lab/bin $STATE/release/lacuna-lab-probe\n{SET_UP}"
                        ));
                        lab
                    }
                })
            }));
            let failure = match outcome {
                Ok(value) => {
                    *shared = lab;
                    return value;
                }
                Err(failure) => failure,
            };
            let froze = match lab {
                Some(lab) => lab.0.is_frozen(),
                None => failure
                    .downcast_ref::<String>()
                    .is_some_and(|text| text.contains("heartbeat stopped")),
            };
            if !froze || repeats == REPEATS {
                resume_unwind(failure);
            }
            repeats += 1;
            // Past the test harness, which would hide it if the repeat passes.
            let notice = "the lab's heartbeat stopped; repeating the case in a new lab\n";
            std::io::stderr().write_all(notice.as_bytes()).unwrap();
        }
    }
}
