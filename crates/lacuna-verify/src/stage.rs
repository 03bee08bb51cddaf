//! Boots the hosts of `lacuna verify`, in a folder of the user's cache.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lacuna_emulator::recipe::{MODULES, cache_folder};

use crate::report::Kernel;
use crate::{Host, Plan, SET_UP, channels, endings, trial};

/// How often an experiment starts again because the emulator froze.
const REPEATS: usize = 2;

/// What a host has, beside the disks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fitting {
    Bare(Kernel),
    /// The modules, and a device for each channel.
    Devices,
}

pub struct Stage<'a> {
    programs: &'a Path,
    say: fn(&str),
    folder: PathBuf,
    host: Option<(Fitting, Host)>,
    _turn: File,
}

impl<'a> Stage<'a> {
    pub fn new(programs: &'a Path, say: fn(&str)) -> Result<Self> {
        let folder = cache_folder()?.join("verify");
        fs::create_dir_all(&folder)?;
        let turn = File::open(&folder)?;
        turn.try_lock().context("another `lacuna verify` is running; wait for its end")?;
        Ok(Self { programs, say, folder: folder.join("host"), host: None, _turn: turn })
    }

    /// It is repeated only if the host's heartbeat stopped, and never because it failed.
    pub fn run<T>(
        &mut self,
        fitting: Fitting,
        experiment: impl Fn(&Host) -> Result<T>,
    ) -> Result<T> {
        let mut repeats = 0;
        loop {
            let (host, is_new) = match self.host.take().filter(|(had, _)| *had == fitting) {
                Some((_, host)) => (host, false),
                None => (self.boot(fitting)?, true),
            };
            let prepared = if is_new { set_up(&host, fitting) } else { Ok(()) };
            let outcome = prepared.and_then(|()| experiment(&host));
            if !host.is_frozen() || repeats == REPEATS {
                self.host = Some((fitting, host));
                return outcome;
            }
            repeats += 1;
            (self.say)("the emulator froze, as QEMU sometimes does; repeating that on a new host");
        }
    }

    fn boot(&self, fitting: Fitting) -> Result<Host> {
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
        let bare = Plan {
            programs: self.programs,
            folder: &self.folder,
            system: None,
            memory_mib: 640,
            kernel_options: "",
            equip: |_, _| {},
            trace: |_| {},
        };
        if fitting == Fitting::Devices {
            channels::write_files(&self.folder)?;
            return Host::boot(Plan { memory_mib: 1536, equip: channels::equip, ..bare });
        }
        trial::write_image(&images.join(endings::IMAGE))?;
        Host::boot(bare)
    }
}

fn set_up(host: &Host, fitting: Fitting) -> Result<()> {
    let modules = if fitting == Fitting::Bare(Kernel::Stock) { "" } else { "load-modules" };
    host.sh(&format!("{SET_UP}\nchmod -R a+rX /images\n{modules}")).map(drop)
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.host = None;
        let _absent = fs::remove_dir_all(&self.folder);
    }
}
