//! Boots the hosts of `lacuna verify`, in a folder of the user's cache.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use lacuna_emulator::QEMU;
use lacuna_images::recipe::{MODULES, cache_folder};

use crate::{HostPlan, SET_UP, SearchableHost, channels, endings, trial};

/// How often an experiment starts again because the emulator froze.
const REPEATS: usize = 2;

/// What a host has, beside the disks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostHardware {
    Bare,
    /// The modules, and a device for each channel.
    Devices,
}

pub struct ExperimentRunner<'a> {
    programs: &'a Path,
    say: fn(&str),
    steps: usize,
    begun: usize,
    folder: PathBuf,
    host: Option<(HostHardware, SearchableHost)>,
    _turn: File,
}

impl<'a> ExperimentRunner<'a> {
    pub fn new(programs: &'a Path, steps: usize, say: fn(&str)) -> Result<Self> {
        let parent = cache_folder()?.join("verify");
        let folder = parent.join("host");
        let turn = fs::create_dir_all(&folder).and_then(|()| File::open(&parent));
        let turn = turn.with_context(|| {
            format!("cannot write to {}; set XDG_CACHE_HOME to another folder", parent.display())
        })?;
        if let Err(TryLockError::WouldBlock) = turn.try_lock() {
            bail!("another `lacuna verify` is running; wait for its end");
        }
        Ok(Self { programs, say, steps, begun: 0, folder, host: None, _turn: turn })
    }

    /// An experiment that breaks off gives nothing, and the next gets a new host. It is repeated only if the
    /// host's heartbeat stopped.
    pub fn run<T>(
        &mut self,
        title: &str,
        fitting: HostHardware,
        experiment: impl Fn(&SearchableHost) -> Result<T>,
    ) -> Result<Option<T>> {
        self.begun += 1;
        (self.say)(&format!("{} of {}: {title}", self.begun, self.steps));
        for repeats_left in (0..=REPEATS).rev() {
            let (host, prepared) = match self.host.take().filter(|(had, _)| *had == fitting) {
                Some((_, host)) => (host, Ok(())),
                None => {
                    let host = self.boot(fitting)?;
                    let prepared = set_up(&host, fitting);
                    (host, prepared)
                }
            };
            match prepared.and_then(|()| experiment(&host)) {
                Ok(outcome) => {
                    self.host = Some((fitting, host));
                    return Ok(Some(outcome));
                }
                Err(_) if host.is_frozen() && repeats_left > 0 => {
                    (self.say)(
                        "the emulator froze, as QEMU sometimes does; repeating that on a new host",
                    );
                }
                Err(error) => {
                    format!("that broke off: {error:#}").lines().for_each(self.say);
                    break;
                }
            }
        }
        Ok(None)
    }

    fn boot(&self, fitting: HostHardware) -> Result<SearchableHost> {
        let _absent = fs::remove_dir_all(&self.folder);
        let [state, images] = ["state", "images"].map(|name| self.folder.join(name));
        for folder in [&state, &images, &state.join("lacuna")] {
            fs::create_dir_all(folder)?;
        }
        let built = MODULES.get()?;
        symlink(built.join("root"), state.join("root"))?;
        for module in fs::read_dir(built.join("lacuna"))? {
            let module = module?;
            fs::copy(module.path(), state.join("lacuna").join(module.file_name()))?;
        }
        let bare = HostPlan {
            programs: self.programs,
            folder: &self.folder,
            system: None,
            memory_mib: 640,
            kernel_options: "",
            equip: |_, _| {},
            trace: |_| {},
        };
        if fitting == HostHardware::Devices {
            channels::write_files(&self.folder)?;
            return SearchableHost::boot(HostPlan {
                memory_mib: 1536,
                equip: channels::equip,
                ..bare
            });
        }
        trial::write_image(&images.join(endings::IMAGE))?;
        SearchableHost::boot(bare)
    }
}

fn set_up(host: &SearchableHost, fitting: HostHardware) -> Result<()> {
    // The control is the user's QEMU, wherever that lies.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let qemu =
        std::env::split_paths(&path).find_map(|folder| folder.join(QEMU).canonicalize().ok());
    symlink(qemu.context("QEMU is gone")?, host.state().join(QEMU))?;
    let modules = if fitting == HostHardware::Devices { "load-modules" } else { "" };
    let script =
        format!("{SET_UP}\nchmod -R a+rX /images; ln -s $STATE/{QEMU} /lab/bin/; {modules}");
    host.sh(&script).map(drop)
}

impl Drop for ExperimentRunner<'_> {
    fn drop(&mut self) {
        self.host = None;
        let _absent = fs::remove_dir_all(&self.folder);
    }
}
