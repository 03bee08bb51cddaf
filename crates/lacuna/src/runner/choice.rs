//! Settles what a session starts from: an image that boots, or a checkpoint.

use std::path::PathBuf;

use anyhow::Result;
use lacuna_images::recipe::{BuildOptions, DESKTOP_IMAGE};

use super::origin::SavedOrigin;
use super::probe::first_facts;
use super::saved::SavedMachine;
use super::{gateway, guests, safe_copy};
use crate::config::{BuiltinGuest, DataSize, DocumentUse, SessionConfig, Start, Workload};
use crate::host::capacity::MemoryCapacity;
use crate::host::image::open_file;
use crate::host::kvm;
use crate::host::store::CheckpointStore;
use crate::plan::Peripherals;
use crate::ui::message::say;

/// Returns the checkpoint to start from, if any, and the configuration with what that checkpoint or the desktop
/// guest settles.
pub fn choose_origin(mut config: SessionConfig) -> Result<(SessionConfig, Option<SavedOrigin>)> {
    let mut origin = None;
    if let Start::From(name) = &config.start {
        origin = Some(SavedOrigin::named(name, &config)?);
    } else if config.is_desktop_guest() || config.is_tor_gateway() || config.exec().is_some() {
        let peripherals = Peripherals::choose(&config, &first_facts(None))?;
        let image = config.is_desktop_guest().then(|| desktop_image(&config)).transpose()?;
        if config.start == Start::Quickest && !config.role.is_public() {
            match SavedOrigin::current(&config, peripherals) {
                Ok(current) => origin = Some(current),
                Err(reasons) => config.boot_reasons = reasons,
            }
        }
        if let Workload::Guest(guest) = &mut config.workload {
            guest.boot.image = image;
            if guest.is_tor_gateway {
                guest.boot = gateway::tor_boot(config.role.is_template())?;
            }
            // The user may never have asked for that checkpoint, and a boot takes only what there is.
            if config.memory.is_none() && origin.take_if(|it| !fits_in_memory(it)).is_some() {
                let reason = "this session boots, since its checkpoint needs more memory than the host can spare now";
                config.boot_reasons.push(reason.into());
            }
        }
        config.boot_reasons.iter().filter(|_| !config.is_helper()).for_each(|reason| say(reason));
    }
    Ok(match origin {
        Some(origin) => (origin.facts().apply(config), Some(origin)),
        None => (config, None),
    })
}

/// Only a checkpoint that is named can be out of date.
pub fn has_current_agent(config: &SessionConfig) -> bool {
    let Start::From(name) = &config.start else { return true };
    CheckpointStore::of_user()
        .and_then(|store| SavedMachine::open(&store, name))
        .is_ok_and(|it| it.is_up_to_date())
}

fn fits_in_memory(origin: &SavedOrigin) -> bool {
    MemoryCapacity::of_host().check(DataSize { mib: origin.facts().memory_mib }).is_ok()
}

fn desktop_image(config: &SessionConfig) -> Result<PathBuf> {
    // The first build takes minutes, so what is sure to fail does so before it.
    if config.document_use() == Some(DocumentUse::WriteCopies) {
        safe_copy::destinations(config.documents(), &config.save)?;
    } else {
        let mut files = config.documents().iter().filter(|it| !it.is_dir());
        files.try_for_each(|it| open_file(it).map(drop))?;
    }
    if config.emulate { lacuna_emulator::check_qemu() } else { kvm::open().map(drop) }?;
    let options = BuildOptions { emulate: config.emulate, ..BuildOptions::for_stderr() };
    let image = guests::build(BuiltinGuest::Desktop, &options)?.join(DESKTOP_IMAGE);
    if !config.is_helper() {
        guests::warn_if_old(BuiltinGuest::Desktop, "the desktop guest");
    }
    if config.role.is_public() { CheckpointStore::of_user()?.keep_image(&image) } else { Ok(image) }
}
