//! Saves a machine, and reads a saved one as far as is needed to tell whether a session can start from it.

use std::fs::File;
use std::iter::once;
use std::path::{PathBuf, absolute};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use lacuna_erase::module::base::FrozenBase;
use lacuna_images::recipe::{DESKTOP, DESKTOP_IMAGE, KIT_FILES};
use lacuna_protocol::Descriptor;
use lacuna_protocol::saving::{CheckpointSocket, SaveMoment};
use lacuna_vmm::checkpoint::{Manifest, Section};

use super::gateway::tor_build;
use crate::config::{BootConfig, CheckpointName, Net, SessionConfig};
use crate::host::image::{FileStamp, open_file};
use crate::host::store::CheckpointStore;
use crate::host::{kvm, region};
use crate::plan::{CheckpointFacts, MachinePlan, SystemKind};
use crate::session::registry::{self, Admission};

pub fn once_ready(until: Option<String>, is_emulated: bool) -> SaveMoment {
    let patience = Duration::from_mins(if is_emulated { 60 } else { 10 });
    SaveMoment::Ready { words: until.map(Into::into), patience }
}

pub fn save(session: Admission, file: Descriptor, when: SaveMoment) -> Result<()> {
    let socket = session.saver.context("that session is private, and can never be checkpointed; --of takes a session of `lacuna primary`")?;
    Ok(CheckpointSocket::new(socket)?.save(file, when)?.wait()?)
}

/// The agent and its module, and the host's kernel unless the emulated host has its own.
fn makings_of_exec(is_emulated: bool) -> String {
    let release = (!is_emulated).then(|| rustix::system::uname().release().to_owned());
    let kit = digest(&SHA256, &KIT_FILES.map(|(_, bytes)| bytes).concat());
    format!("{} {release:?}", lacuna_base::text::hex(kit.as_ref()))
}

/// What each checkpoint of this machine says of it.
pub fn describe(
    config: &SessionConfig,
    plan: &MachinePlan,
    stamps: Vec<FileStamp>,
) -> Result<CheckpointFacts> {
    let given = config.guest().map(|guest| guest.boot.clone()).unwrap_or_default();
    let mut boot = BootConfig { uses_uefi: plan.uses_uefi, ..given };
    let BootConfig { image, allow_backing, drives, kernel, initrd, .. } = &mut boot;
    let lists = [allow_backing, &mut drives.disk, &mut drives.cdrom].into_iter().flatten();
    for path in [image, kernel, initrd, &mut drives.cloud_init].into_iter().flatten().chain(lists) {
        *path = absolute(&*path)?;
    }
    Ok(CheckpointFacts {
        kind: match config.guest() {
            Some(guest) if guest.is_desktop => SystemKind::Desktop,
            Some(guest) if guest.is_tor_gateway => SystemKind::TorGateway { made_of: tor_build() },
            Some(_) => SystemKind::Guest,
            None => SystemKind::Exec { made_of: makings_of_exec(config.emulate) },
        },
        is_primary: !config.role.is_template(),
        is_emulated: config.emulate,
        boot,
        stamps,
        memory_mib: plan.size.memory.mib,
        cpus: plan.size.cpus,
        keyboard: plan.keyboard_layout(),
        sound: plan.peripherals.card,
        was_behind_nat: config.network.net == Net::Nat,
        devices: config.devices.clone(),
        boot_memory_mib: plan.size.boot_memory.map(|it| it.mib),
        has_files_device: plan.has_files_device,
        platform: plan.platform,
    })
}

/// Removes from the store what no checkpoint and no running machine needs.
pub fn tidy(store: &CheckpointStore) {
    let image_of = |name: &CheckpointName| Ok(SavedMachine::open(store, name)?.facts.boot.image);
    let images: Result<Vec<_>> = store.names().and_then(|all| all.iter().map(image_of).collect());
    let needed =
        images.map(|all| Vec::from_iter(all.into_iter().flatten().chain(registry::images())));
    store.tidy(needed.ok().as_deref());
}

pub struct SavedMachine {
    pub file: File,
    pub manifest: Manifest,
    pub facts: CheckpointFacts,
}

impl SavedMachine {
    pub fn open(store: &CheckpointStore, name: &CheckpointName) -> Result<Self> {
        Self::read(store.open(&name.file())?)
    }

    pub fn read(file: File) -> Result<Self> {
        let manifest = Manifest::read(&file)?;
        let facts = CheckpointFacts::decode(&manifest.facts, manifest.format_version)?;
        Ok(Self { file, manifest, facts })
    }

    /// The error says why no session can start from it on this host.
    pub fn check(&self) -> Result<()> {
        self.check_files()?;
        // The emulated host checks its own processor.
        if self.facts.is_emulated || kvm::open().is_err() {
            return Ok(());
        }
        self.manifest.machine.check_processor()
    }

    /// A session opens each of them again, for a reboot or as a drive.
    fn check_files(&self) -> Result<()> {
        self.facts.stamps.iter().try_for_each(FileStamp::check)?;
        let BootConfig { image, drives, kernel, initrd, .. } = &self.facts.boot;
        let named = [
            ("image", image.as_slice()),
            ("--disk", &drives.disk),
            ("--cdrom", &drives.cdrom),
            ("--cloud-init file", drives.cloud_init.as_slice()),
            ("--kernel", kernel.as_slice()),
            ("--initrd", initrd.as_slice()),
        ];
        for (option, paths) in named {
            for path in paths {
                ensure!(path.exists(), "its {option} {} is gone", path.display());
                open_file(path)?;
            }
        }
        Ok(())
    }

    /// Reads the whole file.
    pub fn check_sums(&self) -> Result<()> {
        self.check_sections(once(&self.manifest.ram).chain(&self.manifest.disks))
    }

    /// RAM is checked as it is loaded, but the monitor reads a disk's blocks only when the guest does.
    pub fn check_disk_sums(&self) -> Result<()> {
        self.check_sections(&self.manifest.disks)
    }

    fn check_sections<'a>(&self, all: impl IntoIterator<Item = &'a Section>) -> Result<()> {
        all.into_iter().try_for_each(|section| section.read(&self.file, |_, _| Ok(())))
    }

    /// Whether a session would boot the same system today. If not, `--from` still starts it.
    pub fn is_up_to_date(&self) -> bool {
        let place = |guest: PathBuf| {
            CheckpointStore::of_user().ok()?.place_for(&guest.join(DESKTOP_IMAGE)).ok()
        };
        match &self.facts.kind {
            SystemKind::Guest => true,
            SystemKind::TorGateway { made_of } => *made_of == tor_build(),
            SystemKind::Desktop => {
                DESKTOP.find().and_then(place) == self.facts.boot.image
                    && self
                        .facts
                        .keyboard
                        .as_ref()
                        .is_none_or(|it| *it == region::with_keyboard_layout())
            }
            SystemKind::Exec { made_of } => *made_of == makings_of_exec(self.facts.is_emulated),
        }
    }

    /// The error says why a session that did not ask for it boots instead.
    pub fn check_current(&self) -> Result<()> {
        ensure!(self.is_up_to_date(), "it is out of date");
        self.check()?;
        // RAM that the kernel module has was checked as it was loaded, and is not read again.
        match FrozenBase::find(self.manifest.id) {
            Ok(Some(_)) => self.check_disk_sums(),
            _ => self.check_sums(),
        }
    }
}

#[cfg(test)]
mod tests {
    use lacuna_protocol::{SoundRoute, SoundStreams};

    use super::*;
    use crate::config::{GuestConfig, Role, Workload};
    use crate::plan::{HostFacts, plan};
    use lacuna_protocol::DeviceConfig;

    #[test]
    fn a_session_from_a_checkpoint_gets_its_optional_devices_and_finds_its_files_from_any_folder() {
        let mut guest = GuestConfig::default();
        guest.boot.kernel = Some("kernel".into());
        guest.boot.drives.disk.push("disk".into());
        let config = SessionConfig {
            workload: Workload::Guest(guest.into()),
            role: Role::Survey,
            devices: vec![DeviceConfig::Sound {
                route: SoundRoute::Absent,
                streams: SoundStreams::Duplex,
            }],
            ..SessionConfig::default()
        };
        let machine = plan(&config, &HostFacts::default()).unwrap().machine;
        let bytes = describe(&config, &machine, Vec::new()).unwrap().encode().unwrap();
        let restored = CheckpointFacts::decode(&bytes, 2).unwrap().apply(SessionConfig::default());
        assert_eq!(restored.devices, config.devices);
        assert_eq!(restored.boot_file(), Some(&absolute("kernel").unwrap()));
        assert_eq!(restored.guest().unwrap().boot.drives.disk, [absolute("disk").unwrap()]);
    }
}
