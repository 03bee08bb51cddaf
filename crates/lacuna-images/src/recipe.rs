//! Builds the recipes of `guest-image/`, which are embedded here, into the user's cache.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;

pub struct Recipe {
    name: &'static str,
    title: &'static str,
    files: &'static [&'static [(&'static str, &'static [u8])]],
    /// Given to the recipe as `$DEBIAN`.
    base: Option<&'static Recipe>,
}

macro_rules! files {
    ($folder:literal: $($name:literal),+ $(; $($extra:expr),+)?) => {
        &[
            ("common.sh", include_bytes!("../../../guest-image/common.sh")),
            $(($name, include_bytes!(concat!("../../../guest-image/", $folder, "/", $name)))),+
            $($(, $extra)+)?
        ]
    };
}

/// Has `vmlinuz`, `vmlinux`, `busybox`, `modules/`, `headers/`, the kernel's `release`, and the
/// mirror's `archives`.
pub static DEBIAN: Recipe = Recipe {
    name: "debian",
    title: "Debian's kernel",
    files: &[files!("debian": "build.sh")],
    base: None,
};

/// Has `kernel` and `initrd`, and `modules/` for `lacuna exec`.
pub static STARTER: Recipe = Recipe {
    name: "minimal",
    title: "the starter guest",
    files: &[
        files!("minimal": "build.sh", "init", "join-network.sh", "take-lease.sh"; AGENT_FILE, MODULE_FILE),
    ],
    base: Some(&DEBIAN),
};

/// Has `kernel` and `initrd`.
pub static EMULATED_HOST: Recipe = Recipe {
    name: "emulated-host",
    title: "the emulated host",
    files: &[files!("emulated-host": "build.sh", "init", "Kbuild", "qemu_quirks.c")],
    base: Some(&DEBIAN),
};

/// Has Lacuna's kernel modules in `lacuna/`, built for the emulated host, and in `root/` the drivers of
/// the devices that `lacuna verify` gives it.
pub static MODULES: Recipe = Recipe {
    name: "modules",
    title: "the kernel modules, for the emulated host",
    files: &[files!("modules": "build.sh"), crate::module_source::FILES],
    base: Some(&DEBIAN),
};

/// Has [`DESKTOP_IMAGE`].
pub static DESKTOP: Recipe = Recipe {
    name: "desktop",
    title: "the desktop guest",
    files: &[
        files!("desktop": "build.sh", "grub-disk", "init", "packages"; AGENT_FILE, MODULE_FILE),
        files!("desktop": "session.sh", "settings.sh", "bin/lacuna-decrypt", "bin/lacuna-desktop-env"),
        files!("desktop": "bin/lacuna-dialog"),
        files!("desktop": "bin/lacuna-encoding", "bin/lacuna-kind", "bin/lacuna-ocr", "bin/lacuna-open"),
        files!("desktop": "bin/lacuna-table-filter", "bin/lacuna-to-pdf", "bin/lacuna-unpack-mail", "bin/lacuna-view"),
    ],
    base: Some(&DEBIAN),
};

/// Has [`KIT_FILES`].
pub static AGENT: Recipe = Recipe {
    name: "agent",
    title: "the agent",
    files: &[files!("agent": "build.sh"; AGENT_FILE, MODULE_FILE)],
    base: None,
};

const AGENT_FILE: (&str, &[u8]) =
    (lacuna_guest::layout::AGENT, include_bytes!(concat!(env!("OUT_DIR"), "/lacuna-agent")));
const MODULE_FILE: (&str, &[u8]) =
    (lacuna_guest::token::MODULE, include_bytes!(concat!(env!("OUT_DIR"), "/lacuna-pkcs11.so")));
/// The names and the contents of the agent and the PKCS#11 module.
pub static KIT_FILES: [(&str, &[u8]); 2] = [AGENT_FILE, MODULE_FILE];
pub const DESKTOP_IMAGE: &str = "desktop.qcow2";

pub fn cache_folder() -> Result<PathBuf> {
    let chosen =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let root = chosen.or_else(|| std::env::home_dir().map(|home| home.join(".cache")));
    let root = root.context("there is no home folder; set HOME or XDG_CACHE_HOME")?;
    Ok(std::path::absolute(root)?.join("lacuna"))
}

impl Recipe {
    /// Returns the folder with the result, after building it if the cache lacks it.
    pub fn get(&self) -> Result<PathBuf> {
        let (cache, name) = (cache_folder()?, self.folder_name());
        let result = cache.join(&name);
        if !result.is_dir() {
            let base = self.base.map(Self::get).transpose()?;
            let _lock = lock(&cache)?;
            if !result.is_dir() {
                let _ = writeln!(io::stderr(), "lacuna: preparing {} (once)", self.title);
                self.build(&cache, base.as_deref(), &result).with_context(|| {
                    format!("cannot prepare {} in {}", self.title, cache.display())
                })?;
                self.remove_others(&cache, &name)?;
            }
        }
        Ok(result)
    }

    /// Its folder, if it is built.
    pub fn find(&self) -> Option<PathBuf> {
        Some(cache_folder().ok()?.join(self.folder_name())).filter(|folder| folder.is_dir())
    }

    /// Builds it anew, from Debian's current packages. A failure leaves the old result in place.
    pub fn refresh(&self) -> Result<PathBuf> {
        let base = self.base.map(Self::refresh).transpose()?;
        let cache = cache_folder()?;
        let (result, _lock) = (cache.join(self.folder_name()), lock(&cache)?);
        let _ = writeln!(io::stderr(), "lacuna: renewing {}", self.title);
        self.build(&cache, base.as_deref(), &result)?;
        self.remove_others(&cache, &self.folder_name())?;
        if std::ptr::eq(self, &DEBIAN) {
            // These two must have the same kernel, and are built again when they are needed.
            [&EMULATED_HOST, &MODULES]
                .into_iter()
                .filter_map(Self::find)
                .try_for_each(fs::remove_dir_all)?;
        }
        Ok(result)
    }

    pub fn files(&self) -> impl Iterator<Item = &'static (&'static str, &'static [u8])> {
        self.files.iter().copied().flatten()
    }

    /// Writes its own files into a folder.
    pub fn unpack(&self, folder: &Path) -> io::Result<()> {
        self.files().try_for_each(|(name, text)| {
            let path = folder.join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)
        })
    }

    /// It changes with the recipe, so a result of another version is never used.
    fn folder_name(&self) -> String {
        let mut hash = digest::Context::new(&digest::SHA256);
        for (_, text) in self.files().chain(self.base.into_iter().flat_map(Self::files)) {
            hash.update(text);
        }
        format!("{}-{}", self.name, lacuna_base::text::hex(&hash.finish().as_ref()[..6]))
    }

    /// The result appears whole or not at all. The caller holds the lock.
    fn build(&self, cache: &Path, base: Option<&Path>, result: &Path) -> Result<()> {
        let work = cache.join("unfinished");
        if work.exists() {
            fs::remove_dir_all(&work)?;
        }
        let (recipe, output) = (work.join("recipe"), work.join("output"));
        fs::create_dir_all(&recipe)?;
        fs::create_dir(&output)?;
        self.unpack(&recipe)?;
        let mut shell = Command::new("sh");
        shell
            .arg(recipe.join("build.sh"))
            .current_dir(&output)
            .env("RECIPE", &recipe)
            .env("LC_ALL", "C");
        // Under `make run`, these would reach the recipe's own make.
        shell.env_remove("MAKEFLAGS").envs(base.map(|base| ("DEBIAN", base)));
        let built = shell.stdin(Stdio::null()).stdout(io::stderr()).status()?.success();
        if built {
            if result.exists() {
                fs::rename(result, work.join("replaced"))?;
            }
            fs::rename(&output, result)?;
        }
        fs::remove_dir_all(&work)?;
        ensure!(built, "its recipe failed; the lines above say why");
        Ok(())
    }

    fn remove_others(&self, cache: &Path, keep: &str) -> io::Result<()> {
        for entry in fs::read_dir(cache)? {
            let name = entry?.file_name();
            let family = name.to_str().and_then(|name| name.rsplit_once('-'));
            if name != keep && family.is_some_and(|(family, _)| family == self.name) {
                fs::remove_dir_all(cache.join(name))?;
            }
        }
        Ok(())
    }
}

fn lock(cache: &Path) -> Result<File> {
    let locked = fs::create_dir_all(cache).and_then(|()| File::open(cache)).and_then(|folder| {
        if folder.try_lock().is_err() {
            let _ = writeln!(io::stderr(), "lacuna: waiting for another guest's build to end");
        }
        folder.lock().map(|()| folder)
    });
    locked.with_context(|| {
        format!("cannot write to {}; set XDG_CACHE_HOME to another folder", cache.display())
    })
}
