//! What a session starts from, if it does not boot: a checkpoint, or a frozen primary.

use std::fs::File;
use std::iter::once;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, ensure};
use lacuna_erase::module::base::FrozenBase;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::guest::NetworkChange;
use lacuna_protocol::network::NetworkConfig;
use lacuna_protocol::saving::{Frozen, Layer, Restore, Run};
use lacuna_vmm::checkpoint::Section;

use super::System;
use crate::cli::checkpoint::{Facts, Kind, Name, Store};
use crate::host::image::{Stamp, reopen_direct};
use crate::host::network::Net;
use crate::host::protection::Protection;
use crate::host::store::Saved;
use crate::plan::peripherals::Peripherals;
use crate::ui::message::say;

pub struct Origin {
    /// For messages.
    title: String,
    /// Its file's name in the store, if it has one.
    pub stored_as: Option<String>,
    saved: Saved,
    is_fork: bool,
    base: Option<FrozenBase>,
    /// A primary's, which take the place of the checkpoint's own disks.
    frozen: Vec<Vec<(File, Vec<Run>)>>,
}

/// The disks' part of an origin, as the monitor takes it.
#[derive(Default)]
pub struct Layers {
    pub of_disks: Vec<Vec<Layer>>,
    /// Why they are read through the page cache, if they are.
    pub cached_because: Option<String>,
}

impl Saved {
    /// The error says why no session can start from it on this host.
    pub fn check(&self) -> Result<()> {
        self.facts.check_files()?;
        // The emulated host checks its own.
        if self.facts.is_emulated || crate::host::kvm::open().is_err() {
            return Ok(());
        }
        self.manifest.machine.check_processor()
    }

    /// Reads the whole file.
    pub fn check_sums(&self) -> Result<()> {
        self.check_sections(once(&self.manifest.ram).chain(&self.manifest.disks))
    }

    fn check_sections<'a>(&self, all: impl IntoIterator<Item = &'a Section>) -> Result<()> {
        all.into_iter().try_for_each(|section| section.read(&self.file, |_, _| Ok(())))
    }

    /// The error says why a session that did not ask for it boots instead.
    fn check_current(&self) -> Result<()> {
        ensure!(self.facts.is_up_to_date(), "it is out of date");
        self.check()?;
        // RAM that the kernel module has was checked as it was loaded, and is not read again.
        match FrozenBase::find(self.manifest.id) {
            Ok(Some(_)) => self.check_sections(&self.manifest.disks),
            _ => self.check_sums(),
        }
    }
}

fn unusable(title: &str) -> String {
    format!("cannot start from {title}")
}

impl Origin {
    fn new(title: String, saved: Saved) -> Self {
        Self { title, stored_as: None, saved, is_fork: false, base: None, frozen: Vec::new() }
    }

    fn stored(name: &Name, saved: Saved) -> Self {
        let (title, stored_as) = (format!("the checkpoint {name}"), Some(name.file()));
        Self { stored_as, ..Self::new(title, saved) }
    }

    /// The one that the command line names, if it does.
    pub fn named(system: System) -> Result<Option<Self>> {
        let options = system.options();
        let store = || Store::reach(options.in_emulated_host);
        if options.in_emulated_host {
            let saved = options.saved_as.as_ref().map(|file| store()?.open(file)).transpose()?;
            return Ok(saved.map(|saved| Self::new("the checkpoint".into(), saved)));
        }
        let Some(name) = &options.from else { return Ok(None) };
        store()?.check_exists(name)?;
        let open = || {
            let saved = store()?.open(&name.file())?;
            saved.facts.check_fit(system)?;
            saved.check().map_err(|cause| anyhow!("{cause:#}; create it again, with --replace"))?;
            anyhow::Ok(Some(Self::stored(name, saved)))
        };
        open().with_context(|| unusable(&format!("the checkpoint {name}")))
    }

    /// The newest that gives the desktop guest or `exec` just what a boot would.
    pub fn current(system: System) -> Result<Option<Self>> {
        let options = system.options();
        let is_wanted =
            !options.no_checkpoint && !options.in_emulated_host && !options.role.is_public();
        let Some(store) = Store::of_user().ok().filter(|_| is_wanted) else { return Ok(None) };
        let Peripherals { has_window, sound, .. } = Peripherals::choose(system)?;
        let fits = |facts: &Facts| {
            // The desktop guest starts its desktop only if it boots with a screen.
            let may_spare_screen = facts.kind != Kind::Desktop && !has_window;
            facts.is_plain()
                && facts.check_fit(system).is_ok()
                && (facts.keyboard.is_some() == has_window || may_spare_screen)
                && sound.is_none_or(|it| facts.sound == Some(it))
        };
        let (mut fitting, mut passed_over) = (Vec::new(), Vec::new());
        let names =
            store.names().inspect_err(|cause| say(&format!("this session boots: {cause:#}")));
        for name in names.unwrap_or_default() {
            match store.open(&name.file()) {
                Ok(saved) if fits(&saved.facts) => fitting.push((saved, name)),
                Ok(_) => {}
                Err(cause) => passed_over.push((name, cause)),
            }
        }
        fitting.sort_by_key(|(saved, _)| saved.manifest.machine.saved_at());
        while let Some((saved, name)) = fitting.pop() {
            match saved.check_current() {
                Ok(()) => return Ok(Some(Self::stored(&name, saved))),
                Err(cause) => passed_over.push((name, cause)),
            }
        }
        for (name, cause) in passed_over {
            say(&format!(
                "this session boots, and does not use the checkpoint {name}: {cause:#}; create it again with --replace, or delete it"
            ));
        }
        Ok(None)
    }

    pub fn of_primary(Frozen { checkpoint, base, layers, .. }: Frozen) -> Result<Self> {
        let take = |Layer { file, runs }| anyhow::Ok((file.into_file()?, runs.unpack()?));
        let frozen = layers.into_iter().map(|disk| disk.into_iter().map(take).collect());
        Ok(Self {
            title: "the primary".into(),
            stored_as: None,
            is_fork: true,
            saved: Saved::read(checkpoint.into_file()?)?,
            base: base.map(Descriptor::into_file).transpose()?.map(|it| FrozenBase(it.into())),
            frozen: frozen.collect::<Result<_>>()?,
        })
    }

    pub fn facts(&self) -> &Facts {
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

    pub fn cable(&self, network: Option<&NetworkConfig>) -> NetworkChange {
        match network {
            None => NetworkChange::Gone,
            Some(NetworkConfig::Nat(..)) if self.facts().was_behind_nat => NetworkChange::Same,
            Some(NetworkConfig::Bridge { mac, .. }) => NetworkChange::Other(Some(*mac)),
            Some(_) => NetworkChange::Other(None),
        }
    }

    /// `stamps` are those of the files that are now open.
    pub fn layers(&self, stamps: &[Stamp]) -> Result<Layers> {
        self.open_layers(stamps).with_context(|| unusable(&self.title))
    }

    fn open_layers(&self, stamps: &[Stamp]) -> Result<Layers> {
        let (Saved { file, manifest, facts }, mut layers) = (&self.saved, Layers::default());
        ensure!(stamps == facts.stamps, "one of its images has changed");
        let mut layer = |file, runs: &Vec<_>| {
            let (file, cached) = reopen_direct(file)?;
            let cause =
                cached.filter(|_| !runs.is_empty()).map(|it| format!("{} {it}", self.title));
            layers.cached_because = layers.cached_because.take().or(cause);
            anyhow::Ok(Layer { file: Descriptor::new(file), runs: MemfdPayload::pack(runs)? })
        };
        let mut of_disks = Vec::new();
        for disk in &manifest.disks {
            disk.read(file, |_, _| Ok(()))?;
            of_disks.push(vec![layer(file, &disk.runs)?]);
        }
        for disk in &self.frozen {
            // A direct read writes a dirty page back first, which would show that it was read.
            disk.iter().try_for_each(|(file, _)| file.sync_data())?;
            of_disks
                .push(disk.iter().map(|(file, runs)| layer(file, runs)).collect::<Result<_>>()?);
        }
        Ok(Layers { of_disks, ..layers })
    }

    /// With the kernel module, this gives the session the pages that all from this origin share.
    pub fn restore(&self, protection: Option<&Protection>) -> Result<Restore> {
        let session = protection.and_then(|it| it.module.as_ref().ok());
        let share = || {
            match (session, &self.base) {
                (Some(session), Some(base)) => base.give_to(session.as_fd())?,
                (Some(session), None) => self.load_base()?.give_to(session.as_fd())?,
                (None, base) => ensure!(base.is_none(), "its memory is in the kernel module"),
            }
            Ok(Descriptor::copy_of(&self.saved.file)?)
        };
        let checkpoint = share().with_context(|| unusable(&self.title))?;
        Ok(Restore { checkpoint, has_base: session.is_some(), is_disposable: self.is_fork })
    }

    /// All of it is read, so that the host cannot tell later which pages a session touched.
    fn load_base(&self) -> Result<FrozenBase> {
        let Saved { file, manifest, .. } = &self.saved;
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
