//! The kernel of `lacuna exec`, and an initial RAM disk with its drivers and the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lacuna_images::recipe::{KIT_FILES, STARTER};
use lacuna_protocol::guest::{AGENT, AWAITS_CHECKPOINT, DriverGroup, KIT};
use lacuna_protocol::{BootFiles, Descriptor};

use crate::host::image::open_file;
use crate::host::read;
use lacuna_images::cpio::{self, CpioArchive};

/// The modules that a group needs, and those that only some kernels have. The starter guest's recipe has them all.
fn modules(drivers: DriverGroup) -> [&'static str; 2] {
    match drivers {
        DriverGroup::Base => [
            "virtio_pci virtiofs ext4 overlay vmw_vsock_virtio_transport",
            "crc32c_generic virtio_rng virtio_balloon",
        ],
        DriverGroup::Disk => ["virtio_blk", ""],
        DriverGroup::Network => ["virtio_net", ""],
        DriverGroup::Sound => ["", "virtio_snd"],
        DriverGroup::Display => ["virtio_gpu virtio_input evdev atkbd", "i8042"],
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn module_name(path: &str) -> String {
    file_name(path).split('.').next().unwrap_or_default().replace('-', "_")
}

pub struct ExecKernel {
    pub image: PathBuf,
    folder: PathBuf,
    /// By name: a module's path, and the paths of those that it needs.
    modules: BTreeMap<String, (String, String)>,
    built_in: BTreeSet<String>,
}

impl ExecKernel {
    /// Fails if it lacks a driver that a session may need.
    fn at(image: PathBuf, folder: PathBuf) -> Result<Self> {
        let table = read(folder.join("modules.dep"));
        let rows = table.lines().filter_map(|line| line.split_once(':'));
        let modules =
            rows.map(|(path, needs)| (module_name(path), (path.into(), needs.into()))).collect();
        let built_in = read(folder.join("modules.builtin")).lines().map(module_name).collect();
        let kernel = Self { image, folder, modules, built_in };
        [DriverGroup::Base, DriverGroup::Disk, DriverGroup::Network, DriverGroup::Display]
            .into_iter()
            .try_for_each(|it| kernel.files(it).map(drop))?;
        Ok(kernel)
    }

    /// The error says why the host's own kernel will not do.
    pub fn of_host() -> Result<Self> {
        let release = crate::host::kernel_release();
        let folder = Path::new("/lib/modules").join(&release);
        let places = [format!("/boot/vmlinuz-{release}").into(), folder.join("vmlinuz")];
        let image = places.into_iter().find(|path| File::open(path).is_ok());
        let kernel = Self::at(image.context("the host's kernel is not readable")?, folder)?;
        let are_plain = kernel.modules.values().all(|(path, _)| path.ends_with(".ko"));
        ensure!(
            are_plain || Path::new("/sys/module/compression").exists(),
            "the host's kernel cannot unpack its modules"
        );
        Ok(kernel)
    }

    pub fn choose() -> Result<Self> {
        Self::of_host().or_else(|_| {
            STARTER.get().and_then(|it| Self::at(it.join("kernel"), it.join("modules")))
        })
    }

    /// The files of a group's modules, in the order in which they are loaded.
    fn files(&self, drivers: DriverGroup) -> Result<Vec<&str>> {
        let ([needed, optional], mut files) = (modules(drivers), Vec::new());
        for name in needed.split_whitespace() {
            ensure!(
                self.modules.contains_key(name) || self.built_in.contains(name),
                "the host's kernel has no module {name}"
            );
        }
        optional
            .split_whitespace()
            .chain(needed.split_whitespace())
            .for_each(|name| self.add_files(name, &mut files));
        Ok(files)
    }

    fn add_files<'a>(&'a self, name: &str, files: &mut Vec<&'a str>) {
        if let Some((path, needs)) =
            self.modules.get(name).filter(|(path, _)| !files.contains(&&**path))
        {
            needs.split_whitespace().for_each(|needed| self.add_files(&module_name(needed), files));
            files.push(path);
        }
    }

    pub fn boot(
        &self,
        drivers: impl Iterator<Item = DriverGroup>,
        is_template: bool,
    ) -> Result<BootFiles> {
        let (mut archive, mut all) = (CpioArchive::new()?, BTreeSet::new());
        archive.add(KIT, cpio::FOLDER, 0, io::empty())?;
        for (name, bytes) in KIT_FILES {
            archive.add(&format!("{KIT}/{name}"), cpio::PROGRAM, bytes.len() as u64, bytes)?;
        }
        for drivers in drivers {
            let files = self.files(drivers)?;
            let list: String = files.iter().flat_map(|path| [file_name(path), "\n"]).collect();
            archive.add(
                &format!("{KIT}/{}", drivers.list()),
                cpio::FILE,
                list.len() as u64,
                list.as_bytes(),
            )?;
            all.extend(files);
        }
        for path in all {
            let (module, _) = open_file(&self.folder.join(path))?;
            archive.add(
                &format!("{KIT}/{}", file_name(path)),
                cpio::FILE,
                module.metadata()?.len(),
                module,
            )?;
        }
        let wait = if is_template { format!(" {AWAITS_CHECKPOINT}=1") } else { String::new() };
        Ok(BootFiles::Kernel {
            kernel: Descriptor::new(open_file(&self.image)?.0),
            initrd: Some(Descriptor::new(archive.finish()?)),
            // The text console stays off the screen.
            cmdline: format!(
                "console=ttyS0 quiet cryptomgr.notests panic=-1 fbcon=map:1 rdinit=/{KIT}/{AGENT}{wait}"
            ),
        })
    }
}
