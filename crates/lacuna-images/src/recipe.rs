//! Builds the recipes of `guest-image/`, which are embedded here, into the user's cache.

use std::fs::{self, File};
use std::io::{self, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use rustix::fs::{CWD, RenameFlags, renameat_with, syncfs};

use crate::folders;
use crate::progress::{self, ProgressStyle};
use crate::settings::{GuestSettings, PackageList};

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

/// For the recipes that download.
const ARCHIVE_FILES: &[(&str, &[u8])] =
    files!("debian": "archive.sh", "bootstrap.sh", "keyring.gpg");

/// Has `vmlinuz`, `vmlinux`, `busybox`, `modules/`, `headers/`, and the kernel's `release`.
pub static DEBIAN: Recipe = Recipe {
    name: "debian",
    title: "Debian's kernel",
    files: &[files!("debian": "build.sh"), ARCHIVE_FILES],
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
pub static TOR: Recipe = Recipe {
    name: "tor",
    title: "the Tor gateway",
    files: &[
        ARCHIVE_FILES,
        files!("tor": "build.sh", "firewall.nft", "init", "start-tor.sh", "torrc"; AGENT_FILE),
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
        ARCHIVE_FILES,
        files!("desktop": "install.sh", "decompress.sh", "lacuna-ready.service"),
        files!("desktop": "build.sh", "grub-disk", "init", "packages"; AGENT_FILE, MODULE_FILE),
        files!("desktop": "session.sh", "settings.sh", "bin/lacuna-decrypt", "bin/lacuna-desktop-env"),
        files!("desktop": "bin/lacuna-dialog", "bin/lacuna-print", "bin/lacuna-warm-up"),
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

/// In a result: when its packages were current, in seconds since 1970.
const DATE: &str = "date";
/// In the desktop guest's result: the user's own packages.
const ADDED: &str = "added";

#[derive(Default)]
pub struct BuildOptions {
    /// Build it anew from Debian's current packages, even if the cache has it.
    pub refresh: bool,
    /// For a host that installs the desktop guest's packages in a session.
    pub emulate: bool,
    /// The desktop guest's added packages, if not those that the user has chosen before.
    pub added: Option<PackageList>,
    pub style: ProgressStyle,
}

impl BuildOptions {
    pub fn for_stderr() -> Self {
        let is_terminal = io::stderr().is_terminal();
        let style = if is_terminal { ProgressStyle::Terminal } else { ProgressStyle::Log };
        Self { style, ..Self::default() }
    }
}

pub fn cache_folder() -> Result<PathBuf> {
    Ok(std::path::absolute(folders::base("XDG_CACHE_HOME", ".cache")?)?.join("lacuna"))
}

impl Recipe {
    /// Returns the folder with the result, after building it if the cache lacks it.
    pub fn get(&self) -> Result<PathBuf> {
        self.build(&BuildOptions::for_stderr())
    }

    /// The same, with options. A failure leaves the old result in place.
    pub fn build(&self, options: &BuildOptions) -> Result<PathBuf> {
        let (cache, name) = (cache_folder()?, self.folder_name());
        let result = cache.join(&name);
        let has_packages = || options.added.as_ref().is_none_or(|it| *it == self.added());
        let is_done = || !options.refresh && result.is_dir() && has_packages();
        if is_done() {
            return Ok(result);
        }
        let base = self.base.map(|base| base.build(&BuildOptions { added: None, ..*options }));
        let base = base.transpose()?;
        if std::ptr::eq(self, &DESKTOP) {
            // A session that installs it cannot build these itself, since this process has the lock.
            STARTER.get()?;
            options.emulate.then(|| EMULATED_HOST.get()).transpose()?;
        }
        let lock = lock(&cache)?;
        if !is_done() {
            let (verb, end) =
                if result.is_dir() { ("renewing", "") } else { ("preparing", " (once)") };
            let _ = writeln!(io::stderr(), "lacuna: {verb} {}{end}", self.title);
            self.make(&cache, base.as_deref(), options)
                .with_context(|| format!("cannot prepare {} in {}", self.title, cache.display()))?;
            self.remove_others(&cache, &name)?;
            if std::ptr::eq(self, &DEBIAN) && options.refresh {
                follow_kernel(&cache, &result, options)?;
            }
        }
        drop(lock);
        Ok(result)
    }

    /// Its folder, if it is built.
    pub fn find(&self) -> Option<PathBuf> {
        Some(cache_folder().ok()?.join(self.folder_name())).filter(|folder| folder.is_dir())
    }

    /// When the oldest of its packages was known to be Debian's newest.
    pub fn date(&self) -> Option<SystemTime> {
        let seconds = fs::read_to_string(self.find()?.join(DATE)).ok()?.trim().parse().ok()?;
        UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
    }

    /// The user's own packages that it was built with.
    pub fn added(&self) -> PackageList {
        self.find().and_then(|it| PackageList::read(&it.join(ADDED)).ok()).unwrap_or_default()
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
    fn make(&self, cache: &Path, base: Option<&Path>, options: &BuildOptions) -> Result<()> {
        let (work, result) = (cache.join("unfinished"), cache.join(self.folder_name()));
        if work.exists() {
            fs::remove_dir_all(&work)?;
        }
        let (recipe, output) = (work.join("recipe"), work.join("output"));
        fs::create_dir_all(&recipe)?;
        fs::create_dir(&output)?;
        folders::keep_uncompressed(&output);
        self.unpack(&recipe)?;
        let made = self.run(cache, &recipe, &output, base, options).and_then(|()| {
            // Otherwise a power cut could leave an empty guest in the place of a good one.
            syncfs(File::open(&output)?)?;
            // A session that starts meanwhile finds the one or the other, and one that runs has its files open.
            match renameat_with(CWD, &output, CWD, &result, RenameFlags::EXCHANGE) {
                Err(_) if result.exists() => fs::rename(&result, work.join("replaced"))?,
                Err(_) => {}
                Ok(()) => return Ok(()),
            }
            Ok(fs::rename(&output, &result)?)
        });
        fs::remove_dir_all(&work)?;
        made
    }

    fn run(
        &self,
        cache: &Path,
        recipe: &Path,
        output: &Path,
        base: Option<&Path>,
        options: &BuildOptions,
    ) -> Result<()> {
        let (settings, flag) = (GuestSettings::of_user()?, |is_set| if is_set { "1" } else { "" });
        let (said, writer) = io::pipe()?;
        let mut shell = Command::new("sh");
        shell.arg(recipe.join("build.sh")).current_dir(output);
        shell.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        // Under `make run`, these would reach the recipe's own make.
        shell.env_remove("MAKEFLAGS").env("LC_ALL", "C").env("RECIPE", recipe);
        shell.env("DOWNLOADS", cache.join("downloads")).env("LACUNA", std::env::current_exe()?);
        shell.env("MIRROR", settings.mirror.unwrap_or_default());
        shell.env("SECURITY_MIRROR", settings.security_mirror.unwrap_or_default());
        shell.env("REFRESH", flag(options.refresh)).env("EMULATE", flag(options.emulate));
        if let Some(base) = base {
            shell.env("DEBIAN", base);
            fs::copy(base.join(DATE), output.join(DATE))?;
        }
        if std::ptr::eq(self, &DESKTOP) {
            let added = options.added.clone().map_or_else(PackageList::of_user, Ok)?;
            added.write(&output.join(ADDED))?;
            shell.env("ADDED", added.names().join(" "));
        }
        let mut child = shell.spawn()?;
        drop(shell);
        let relayed = progress::relay(BufReader::new(said), io::stderr(), options.style);
        ensure!(child.wait()?.success(), "its recipe failed; the lines above say why");
        Ok(relayed?)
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

/// Gives the small guests the kernel that was just downloaded. The caller holds the lock.
fn follow_kernel(cache: &Path, kernel: &Path, options: &BuildOptions) -> Result<()> {
    let built = [&STARTER, &EMULATED_HOST].map(|recipe| recipe.find().map(|_| recipe));
    // These two must have the same kernel, even if what follows fails.
    [&EMULATED_HOST, &MODULES]
        .into_iter()
        .filter_map(Recipe::find)
        .try_for_each(fs::remove_dir_all)?;
    built.into_iter().flatten().try_for_each(|recipe| recipe.make(cache, Some(kernel), options))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_desktop_guests_recipe_has_each_of_its_scripts() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../guest-image/desktop/bin");
        for entry in fs::read_dir(folder).unwrap() {
            let name = format!("bin/{}", entry.unwrap().file_name().display());
            assert!(DESKTOP.files().any(|(known, _)| *known == name), "{name}");
        }
    }

    #[test]
    fn a_decompressed_package_has_the_same_scripts_and_files() {
        let folder = tempfile::tempdir().unwrap();
        DESKTOP.unpack(folder.path()).unwrap();
        let script = r"mkdir -p tree/DEBIAN; chmod 755 tree/DEBIAN; seq 99999 >tree/file; ln -s file tree/link
            printf '%s\n' 'Package: sample' 'Version: 1' 'Architecture: all' >tree/DEBIAN/control
            dpkg-deb -b tree before.deb; cp before.deb sample_1_all.deb
            sh decompress.sh $PWD/sample_1_all.deb
            grep -qax 99999 sample_1_all.deb
            for part in --ctrl-tarfile --fsys-tarfile; do
                dpkg-deb $part before.deb >before.tar; dpkg-deb $part sample_1_all.deb | cmp - before.tar
            done";
        let ended = Command::new("sh").args(["-ec", script]).current_dir(&folder).output().unwrap();
        assert!(ended.status.success(), "{ended:?}");
    }
}
