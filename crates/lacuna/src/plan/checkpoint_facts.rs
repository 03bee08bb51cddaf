//! What a checkpoint says of the machine that it was saved from. It is part of the format.

use std::ffi::OsString;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use lacuna_images::recipe::{DESKTOP, DESKTOP_IMAGE, KIT_FILES};
use lacuna_protocol::{Boot, Streams};
use serde::{Deserialize, Serialize};

use super::peripherals::Peripherals;
use crate::cli::checkpoint::Store;
use crate::cli::options::{DriveOptions, Firmware, RunOptions, SessionOptions};
use crate::config::size::Size;
use crate::host::image::{Stamp, open_file};
use crate::host::keyboard::Layout;
use crate::host::network::Net;
use crate::runner::System;
use crate::session::registry::Details;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// An image, a kernel or the starter guest.
    Guest,
    Desktop,
    Exec {
        made_of: String,
    },
}

/// `lacuna run`'s options of the same names.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Files {
    image: Option<OsString>,
    allow_backing: Vec<OsString>,
    disk: Vec<OsString>,
    cdrom: Vec<OsString>,
    disk_mib: Option<u64>,
    cloud_init: Option<OsString>,
    kernel: Option<OsString>,
    initrd: Option<OsString>,
    cmdline: Option<String>,
    /// `None` without firmware.
    uses_uefi: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Facts {
    pub kind: Kind,
    pub is_primary: bool,
    pub is_emulated: bool,
    files: Files,
    /// Of every file of every image.
    pub stamps: Vec<Stamp>,
    pub memory_mib: u64,
    pub cpus: u8,
    /// With a screen, the layout that the guest was given.
    pub keyboard: Option<String>,
    pub sound: Option<Streams>,
    pub was_behind_nat: bool,
}

/// The agent and its module, and the host's kernel unless the emulated host has its own.
fn makings_of_exec(is_emulated: bool) -> String {
    let release = (!is_emulated).then(|| rustix::system::uname().release().to_owned());
    let kit = digest(&SHA256, &KIT_FILES.map(|(_, bytes)| bytes).concat());
    format!("{} {release:?}", lacuna_base::text::hex(kit.as_ref()))
}

impl Files {
    fn of(options: &RunOptions, boot: &Boot) -> Result<Self> {
        let whole = |path: &PathBuf| absolute(path).map(OsString::from);
        let one = |path: &Option<PathBuf>| path.as_ref().map(whole).transpose();
        let all = |paths: &[PathBuf]| paths.iter().map(whole).collect::<Result<_, _>>();
        Ok(Self {
            image: one(&options.image.path)?,
            allow_backing: all(&options.image.allow_backing)?,
            disk: all(&options.drives.disk)?,
            cdrom: all(&options.drives.cdrom)?,
            disk_mib: options.drives.disk_size.map(|size| size.mib),
            cloud_init: one(&options.drives.cloud_init)?,
            kernel: one(&options.kernel)?,
            initrd: one(&options.initrd)?,
            cmdline: options.cmdline.clone(),
            uses_uefi: match boot {
                Boot::Bios { .. } => Some(false),
                Boot::Uefi(_) => Some(true),
                Boot::Kernel { .. } | Boot::Never => None,
            },
        })
    }

    fn drives(&self) -> DriveOptions {
        let all = |paths: &[OsString]| paths.iter().map(Into::into).collect();
        DriveOptions {
            disk: all(&self.disk),
            cdrom: all(&self.cdrom),
            disk_size: self.disk_mib.map(|mib| Size { mib }),
            cloud_init: self.cloud_init.clone().map(Into::into),
        }
    }
}

impl Facts {
    pub fn describe(
        system: System,
        (details, peripherals): (&Details, Peripherals),
        boot: &Boot,
        stamps: Vec<Stamp>,
    ) -> Result<Self> {
        let options = system.options();
        Ok(Self {
            kind: match system {
                System::Guest(guest) if guest.desktop => Kind::Desktop,
                System::Guest(_) => Kind::Guest,
                System::Host(_) => Kind::Exec { made_of: makings_of_exec(options.emulate) },
            },
            is_primary: !options.role.is_template(),
            is_emulated: options.emulate,
            files: system.guest().map(|it| Files::of(it, boot)).transpose()?.unwrap_or_default(),
            stamps,
            memory_mib: details.memory_mib,
            cpus: details.cpus,
            keyboard: peripherals.has_screen.then(|| Layout::of_host().file()),
            sound: peripherals.card,
            was_behind_nat: options.network.net == Net::Nat,
        })
    }

    /// A session opens each of them again, for a reboot or as a drive.
    pub fn check_files(&self) -> Result<()> {
        self.stamps.iter().try_for_each(Stamp::check)?;
        let Files { image, disk, cdrom, cloud_init, kernel, initrd, .. } = &self.files;
        let named = [
            ("image", image.as_slice()),
            ("--disk", disk),
            ("--cdrom", cdrom),
            ("--cloud-init file", cloud_init.as_slice()),
            ("--kernel", kernel.as_slice()),
            ("--initrd", initrd.as_slice()),
        ];
        for (option, paths) in named {
            for path in paths.iter().map(Path::new) {
                ensure!(path.exists(), "its {option} {} is gone", path.display());
                open_file(path)?;
            }
        }
        Ok(())
    }

    pub fn image(&self) -> Option<PathBuf> {
        self.files.image.clone().map(Into::into)
    }

    pub fn system(&self) -> String {
        match (&self.kind, self.files.image.as_ref().or(self.files.kernel.as_ref())) {
            (Kind::Exec { .. }, _) => "exec".into(),
            (Kind::Desktop, _) => "desktop guest".into(),
            (Kind::Guest, None) => "starter guest".into(),
            (Kind::Guest, Some(path)) => path.display().to_string(),
        }
    }

    /// Whether a session would boot the same system today. If not, `--from` still starts it.
    pub fn is_up_to_date(&self) -> bool {
        let place =
            |guest: PathBuf| Store::of_user().ok()?.place_for(&guest.join(DESKTOP_IMAGE)).ok();
        match &self.kind {
            Kind::Guest => true,
            Kind::Desktop => {
                DESKTOP.find().and_then(place) == self.image()
                    && self.keyboard.as_ref().is_none_or(|it| *it == Layout::of_host().file())
            }
            Kind::Exec { made_of } => *made_of == makings_of_exec(self.is_emulated),
        }
    }

    /// Whether it has nothing but what the desktop guest or `exec` comes with.
    pub fn is_plain(&self) -> bool {
        !self.is_primary
            && self.kind != Kind::Guest
            && self.files.drives() == DriveOptions::default()
    }

    /// The error says what the user has asked for that this machine is not.
    pub fn check_fit(&self, system: System) -> Result<()> {
        let options = system.options();
        match (system, &self.kind) {
            (System::Host(_), Kind::Exec { .. }) => ensure!(
                options.hardware.is_empty(),
                "it cannot go with --usb, --vfio or --input usb"
            ),
            (System::Host(_), _) => bail!("it was not made with --exec"),
            (_, Kind::Exec { .. }) => bail!("it is for `lacuna exec`"),
            (System::Guest(guest), kind) => {
                ensure!(!guest.desktop || *kind == Kind::Desktop, "it was not made with --desktop");
                crate::cli::checkpoint::check_self_contained(guest)?;
                let paths =
                    [&guest.image.path, &guest.kernel].map(|it| it.as_deref().map(Path::new));
                ensure!(
                    paths == [None; 2]
                        && guest.drives == DriveOptions::default()
                        && (guest.firmware, &guest.cmdline) == (Firmware::Auto, &None),
                    "it has its own image, drives and kernel, so leave those options out"
                );
            }
        }
        let memory = Size { mib: self.memory_mib };
        ensure!(options.memory.is_none_or(|it| it == memory), "it has --memory {memory}");
        ensure!(options.cpus.is_none_or(|it| it == self.cpus), "it has --cpus {}", self.cpus);
        ensure!(
            self.is_emulated == options.emulate,
            "it was made on another CPU, {} --emulate",
            if self.is_emulated { "with" } else { "without" }
        );
        Ok(())
    }

    pub fn shape_session(&self, options: &mut SessionOptions) {
        (options.memory, options.cpus) = (Some(Size { mib: self.memory_mib }), Some(self.cpus));
    }

    /// Makes the options those of the saved machine.
    pub fn shape(&self, options: &mut RunOptions) {
        let Files { image, kernel, initrd, cmdline, uses_uefi, .. } = self.files.clone();
        self.shape_session(&mut options.session);
        options.desktop = self.kind == Kind::Desktop;
        [options.image.path, options.kernel, options.initrd] =
            [image, kernel, initrd].map(|path| path.map(Into::into));
        // It opens just the files that it was saved with, which were allowed then.
        options.image.allow_backing = self.stamps.iter().map(|it| it.path().into()).collect();
        (options.drives, options.cmdline) = (self.files.drives(), cmdline);
        options.firmware = match uses_uefi {
            Some(true) => Firmware::Uefi,
            Some(false) => Firmware::Bios,
            None => Firmware::Auto,
        };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stored_facts_of_version_1_still_open() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/version-1");
        let samples = [
            ("starter", 256),
            ("bios", 2048),
            ("kernel", 512),
            ("desktop", 4096),
            ("exec", 1024),
            ("primary", 768),
        ];
        for (name, memory_mib) in samples {
            let bytes = std::fs::read(format!("{folder}/{name}.facts")).unwrap();
            let facts: super::Facts = postcard::from_bytes(&bytes).unwrap();
            assert_eq!(facts.memory_mib, memory_mib);
        }
    }
}
