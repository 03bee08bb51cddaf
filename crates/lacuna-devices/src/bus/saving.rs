//! Saves and restores the devices' state, each under its device's name.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail, ensure};

use super::{Bus, Entry};
use crate::pci::PluggedFunction;
use crate::state::{BoardState, DeviceState};

/// A name from a file, made safe for a terminal.
fn quoted(name: &str) -> String {
    format!("`{}`", name.escape_default().take(40).collect::<String>())
}

impl Entry {
    fn save(&self) -> Result<DeviceState> {
        let model = self.device.model();
        // The device comes first, since its thread may still raise the interrupt of its last request.
        let data = self.device.save()?;
        let pci = self.pci.as_ref().map(PluggedFunction::save);
        Ok(DeviceState { model: model.name.into(), version: model.version, pci, data })
    }

    fn restore(&self, state: &DeviceState) -> Result<()> {
        let model = self.device.model();
        ensure!(
            state.model == model.name,
            "it was saved as model {}, not `{}`",
            quoted(&state.model),
            model.name
        );
        ensure!(
            state.version <= model.version,
            "it was saved as version {} of `{}`, which needs a newer Lacuna",
            state.version,
            model.name
        );
        match (&self.pci, &state.pci) {
            (Some(function), Some(state)) => function.restore(state),
            (None, None) => {}
            _ => bail!("its saved state is damaged"),
        }
        self.device.restore(&state.data)
    }
}

impl Bus {
    /// The bus is paused.
    pub fn save(&self) -> Result<BoardState> {
        let save = |entry: &Entry| {
            let state = entry.save().with_context(|| format!("device `{}`", entry.name))?;
            Ok((entry.name.clone(), state))
        };
        let devices = self.entries.read().iter().map(save).collect::<Result<_>>()?;
        Ok(BoardState { config_address: self.config_address.load(Ordering::Relaxed), devices })
    }

    /// The bus is paused. A device that was not saved starts from reset, and a saved one that is missing is an error.
    pub fn restore(&self, state: &BoardState) -> Result<()> {
        self.reset();
        self.config_address.store(state.config_address, Ordering::Relaxed);
        let entries = self.entries.read();
        for (name, DeviceState { model, .. }) in &state.devices {
            ensure!(
                entries.iter().any(|entry| entry.name == *name),
                "it has a device {} of model {}, which this session lacks; it may need a newer Lacuna",
                quoted(name),
                quoted(model)
            );
        }
        // PCI functions come last, so that a GPU's picture takes the place of the firmware's.
        let fixed = entries.iter().filter(|entry| entry.pci.is_none());
        for entry in fixed.chain(entries.iter().filter(|entry| entry.pci.is_some())) {
            if let Some(saved) = state.devices.get(&entry.name) {
                entry.restore(saved).with_context(|| format!("device `{}`", entry.name))?;
            }
        }
        Ok(())
    }
}
