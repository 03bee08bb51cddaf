//! What a session starts from, if it does not boot: a checkpoint, or a frozen primary.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, ensure};
use lacuna_erase::module::base::FrozenBase;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::guest::NetworkChange;
use lacuna_protocol::network::NetworkConfig;
use lacuna_protocol::saving::{BlockRun, FrozenMachine, LayerFile, RestoreConfig};

use super::saved::SavedMachine;
use crate::config::{CheckpointName, Net, SessionConfig};
use crate::host::image::{FileStamp, reopen_direct};
use crate::host::protection::Protection;
use crate::host::store::CheckpointStore;
use crate::plan::{CheckpointFacts, Peripherals};

pub struct SavedOrigin {
    /// For messages.
    title: String,
    /// Its file's name in the store, if it has one.
    pub stored_as: Option<String>,
    saved: SavedMachine,
    is_fork: bool,
    base: Option<FrozenBase>,
    /// A frozen primary's layers of each disk, which take the place of a checkpoint's own disks.
    frozen: Vec<Vec<(File, Vec<BlockRun>)>>,
}

/// The disks' part of an origin, as the monitor takes it.
#[derive(Default)]
pub struct DiskLayers {
    pub of_disks: Vec<Vec<LayerFile>>,
    /// Why they are read through the page cache, if they are.
    pub cached_because: Option<String>,
}

fn unusable(title: &str) -> String {
    format!("cannot start from {title}")
}

impl SavedOrigin {
    fn new(title: String, saved: SavedMachine) -> Self {
        Self { title, stored_as: None, saved, is_fork: false, base: None, frozen: Vec::new() }
    }

    fn stored(name: &CheckpointName, saved: SavedMachine) -> Self {
        let (title, stored_as) = (format!("the checkpoint {name}"), Some(name.file()));
        Self { stored_as, ..Self::new(title, saved) }
    }

    pub fn named(name: &CheckpointName, config: &SessionConfig) -> Result<Self> {
        let store = CheckpointStore::of_user()?;
        store.check_exists(name)?;
        let open = || {
            let saved = SavedMachine::open(&store, name)?;
            saved.facts.check_fit(config)?;
            let checked = saved.check().and_then(|()| saved.check_disk_sums());
            checked.map_err(|cause| anyhow!("{cause:#}; create it again, with --replace"))?;
            anyhow::Ok(Self::stored(name, saved))
        };
        open().with_context(|| unusable(&format!("the checkpoint {name}")))
    }

    /// The real host has chosen and checked this file of the store's.
    pub fn in_emulated_host(file: &str) -> Result<Self> {
        let store = CheckpointStore { folder: lacuna_emulator::STATE.into() };
        Ok(Self::new("the checkpoint".into(), SavedMachine::read(store.open(file)?)?))
    }

    /// The newest that gives the desktop guest or `exec` just what a boot would. If there is none, returns a
    /// message about each that was passed over.
    pub fn current(config: &SessionConfig, peripherals: Peripherals) -> Result<Self, Vec<String>> {
        let Peripherals { has_window, sound, .. } = peripherals;
        let store = CheckpointStore::of_user().or(Err(Vec::new()))?;
        let names =
            store.names().map_err(|cause| vec![format!("this session boots: {cause:#}")])?;
        let (mut fitting, mut reasons) = (Vec::new(), Vec::new());
        let mut pass_over = |name: &CheckpointName, cause: anyhow::Error, fix: &str| {
            // Lacuna renews its own.
            let is_automatic = name.to_string().starts_with(CheckpointName::AUTOMATIC);
            let fix = if is_automatic { "" } else { fix };
            // A program's standard error is no place for news of a checkpoint that nobody asked for.
            if is_automatic && config.exec().is_some() {
                return;
            }
            reasons.push(format!(
                "this session boots, and does not use the checkpoint {name}: {cause:#}{fix}"
            ))
        };
        const RENEW: &str = "; create it again with --replace, or delete it";
        for name in names {
            match SavedMachine::open(&store, &name) {
                Ok(saved) if !saved.facts.is_meant_for(config) => {}
                Ok(saved) => match saved.facts.check_replaces_boot(config, has_window, sound) {
                    Ok(()) => fitting.push((saved, name)),
                    Err(cause) => pass_over(&name, cause, ""),
                },
                Err(cause) => pass_over(&name, cause, RENEW),
            }
        }
        fitting.sort_by_key(|(saved, _)| saved.manifest.machine.saved_at());
        while let Some((saved, name)) = fitting.pop() {
            match saved.check_current() {
                Ok(()) => return Ok(Self::stored(&name, saved)),
                Err(cause) => pass_over(&name, cause, RENEW),
            }
        }
        Err(reasons)
    }

    pub fn of_primary(
        FrozenMachine { checkpoint, base, layers, .. }: FrozenMachine,
    ) -> Result<Self> {
        let take = |LayerFile { file, runs }| anyhow::Ok((file.into_file()?, runs.unpack()?));
        let frozen = layers.into_iter().map(|disk| disk.into_iter().map(take).collect());
        Ok(Self {
            title: "the primary".into(),
            stored_as: None,
            is_fork: true,
            saved: SavedMachine::read(checkpoint.into_file()?)?,
            base: base.map(Descriptor::into_file).transpose()?.map(|it| FrozenBase(it.into())),
            frozen: frozen.collect::<Result<_>>()?,
        })
    }

    pub fn facts(&self) -> &CheckpointFacts {
        &self.saved.facts
    }

    pub fn file(&self) -> &File {
        &self.saved.file
    }

    /// Only an agent can move a running guest to another network.
    pub fn check_network(&self, net: &Net) -> Result<()> {
        ensure!(
            matches!(net, Net::None | Net::Nat) || self.saved.manifest.machine.has_agent(),
            "{}: its guest has no lacuna-agent to give it another address, so it takes only --net nat or none",
            unusable(&self.title)
        );
        Ok(())
    }

    pub fn network_change(&self, network: Option<&NetworkConfig>) -> NetworkChange {
        match network {
            None => NetworkChange::Gone,
            Some(NetworkConfig::Nat(..)) if self.facts().was_behind_nat => NetworkChange::Same,
            Some(NetworkConfig::Bridge { mac, .. }) => NetworkChange::Other(Some(*mac)),
            Some(_) => NetworkChange::Other(None),
        }
    }

    /// `stamps` are those of the images that the session has opened, which must be the saved machine's.
    pub fn layers(&self, stamps: &[FileStamp]) -> Result<DiskLayers> {
        self.open_layers(stamps).with_context(|| unusable(&self.title))
    }

    fn open_layers(&self, stamps: &[FileStamp]) -> Result<DiskLayers> {
        let (SavedMachine { file, manifest, facts }, mut layers) =
            (&self.saved, DiskLayers::default());
        ensure!(stamps == facts.stamps, "one of its images has changed");
        let mut layer = |file, runs: &Vec<_>| {
            let (file, cached) = reopen_direct(file)?;
            let cause =
                cached.filter(|_| !runs.is_empty()).map(|it| format!("{} {it}", self.title));
            layers.cached_because = layers.cached_because.take().or(cause);
            anyhow::Ok(LayerFile { file: Descriptor::new(file), runs: MemfdPayload::pack(runs)? })
        };
        let mut of_disks = Vec::new();
        for disk in &manifest.disks {
            of_disks.push(vec![layer(file, &disk.runs)?]);
        }
        for disk in &self.frozen {
            // A direct read writes a dirty page back first, which would show that it was read.
            disk.iter().try_for_each(|(file, _)| file.sync_data())?;
            of_disks
                .push(disk.iter().map(|(file, runs)| layer(file, runs)).collect::<Result<_>>()?);
        }
        Ok(DiskLayers { of_disks, ..layers })
    }

    /// With the kernel module, this gives the session the pages that all from this origin share.
    pub fn restore(&self, protection: Option<&Protection>) -> Result<RestoreConfig> {
        let session = protection.and_then(Protection::module_session);
        let share = || {
            match (session, &self.base) {
                (Some(session), Some(base)) => base.give_to(session.as_fd())?,
                (Some(session), None) => self.load_base()?.give_to(session.as_fd())?,
                (None, base) => ensure!(base.is_none(), "its memory is in the kernel module"),
            }
            Ok(Descriptor::copy_of(&self.saved.file)?)
        };
        let checkpoint = share().with_context(|| unusable(&self.title))?;
        Ok(RestoreConfig { checkpoint, has_base: session.is_some(), is_disposable: self.is_fork })
    }

    /// All of it is read, so that the host cannot tell later which pages a session touched.
    fn load_base(&self) -> Result<FrozenBase> {
        let SavedMachine { file, manifest, .. } = &self.saved;
        // Sessions that start together would otherwise each load their own.
        let _unsupported = file.lock();
        let load = || {
            let base = FrozenBase::create()?;
            manifest.ram.read(file, |offset, pages| Ok(base.fill(offset, pages)?))?;
            base.seal(manifest.id)?;
            Ok(base)
        };
        let base = FrozenBase::find(manifest.id)?.map_or_else(load, Ok);
        let _ = file.unlock();
        base
    }
}
