//! The list of a board's devices, and what is done to all of them at once.

mod decode;
mod saving;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail};
use lacuna_sandbox::Policy;
use parking_lot::RwLock;

use crate::device::{AddressRange, BusDevice, Worker};
use crate::pci::{GuestPciAddress, PciFunction, PluggedFunction, SharedLines};
use crate::wiring::Interrupts;

/// Every device, and which address reaches which. Any vCPU may call it at any time.
pub struct Bus {
    /// In the order in which they were plugged in. An access holds the lock, so none is under way once a device is out.
    entries: RwLock<Vec<Entry>>,
    /// Selects the register of a configuration space that port 0xcfc reaches.
    config_address: AtomicU32,
    lines: Arc<SharedLines>,
}

struct Entry {
    name: String,
    device: Arc<dyn BusDevice>,
    ranges: Vec<AddressRange>,
    pci: Option<PluggedFunction>,
    backend_policy: Policy,
}

impl Entry {
    fn conflicts_with(&self, other: &Self) -> bool {
        let has_address =
            self.pci.as_ref().zip(other.pci.as_ref()).is_some_and(|(a, b)| a.address == b.address);
        let overlaps =
            self.ranges.iter().any(|range| other.ranges.iter().any(|it| it.overlaps(range)));
        self.name == other.name || has_address || overlaps
    }
}

impl Bus {
    pub(crate) fn new(interrupts: Arc<dyn Interrupts>) -> Self {
        let lines = Arc::new(SharedLines::new(interrupts));
        Self { entries: RwLock::default(), config_address: AtomicU32::new(0), lines }
    }

    /// Adds a device that has only fixed ranges. Checkpoints keep its state under `name`, so that never changes.
    pub fn plug(&self, name: &str, device: Arc<dyn BusDevice>) -> Result<()> {
        self.add(name, device, None)
    }

    /// The same for a PCI function. Saved guests expect it at its address, so that never changes either.
    pub fn plug_pci(
        &self,
        name: &str,
        address: GuestPciAddress,
        function: Arc<dyn PciFunction>,
    ) -> Result<()> {
        let plugged = PluggedFunction::new(address, function.clone(), self.lines.clone());
        self.add(name, function, Some(plugged.with_context(|| format!("cannot plug in {name}"))?))
    }

    fn add(
        &self,
        name: &str,
        device: Arc<dyn BusDevice>,
        pci: Option<PluggedFunction>,
    ) -> Result<()> {
        let ranges = device.fixed_ranges();
        let new =
            Entry { name: name.into(), device, ranges, pci, backend_policy: Policy::default() };
        let mut entries = self.entries.write();
        if let Some(old) = entries.iter().find(|old| old.conflicts_with(&new)) {
            bail!("cannot plug in {name}: {} has its name or one of its addresses", old.name);
        }
        entries.push(new);
        Ok(())
    }

    /// Adds the system calls of a device's back end to those that its worker may make.
    pub fn allow_backend(&self, name: &str, policy: impl Into<Policy>) -> Result<()> {
        let mut entries = self.entries.write();
        let entry = entries.iter_mut().find(|entry| entry.name == name);
        entry.with_context(|| format!("no device is named {name}"))?.backend_policy = policy.into();
        Ok(())
    }

    /// Returns once no vCPU is using the device.
    pub fn unplug(&self, name: &str) {
        for entry in self.entries.write().extract_if(.., |entry| entry.name == name) {
            entry.device.stop_worker();
            entry.pci.inspect(PluggedFunction::disconnect);
        }
    }

    /// The device with this name, if it has this type.
    pub fn find<T: BusDevice>(&self, name: &str) -> Option<Arc<T>> {
        let entries = self.entries.read();
        let device = entries.iter().find(|entry| entry.name == name)?.device.clone();
        (device as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Does on the calling thread what this device's worker would do next.
    pub(crate) fn serve(&self, name: &str) {
        let device =
            self.entries.read().iter().find(|it| it.name == name).map(|it| it.device.clone());
        device.inspect(|device| device.serve_pending());
    }

    fn for_each(&self, action: impl Fn(&dyn BusDevice)) {
        self.entries.read().iter().for_each(|entry| action(&*entry.device));
    }

    /// The threads that the devices need. [`Bus::stop_workers`] lets them end.
    pub fn workers(&self) -> Vec<Worker> {
        let worker = |entry: &Entry| {
            let worker = entry.device.clone().worker()?;
            Some(Worker { policy: worker.policy.and(entry.backend_policy.clone()), ..worker })
        };
        self.entries.read().iter().filter_map(worker).collect()
    }

    pub fn stop_workers(&self) {
        self.for_each(BusDevice::stop_worker);
    }

    /// Does on the calling thread what the workers would do next, so that a test needs no threads.
    pub fn serve_pending(&self) {
        self.for_each(BusDevice::serve_pending);
    }

    /// Whether an operating system runs. Firmware and boot loaders poll their devices, and never enable MSI or MSI-X.
    pub fn has_system(&self) -> bool {
        self.entries.read().iter().flat_map(|entry| &entry.pci).any(PluggedFunction::uses_messages)
    }

    /// Returns once no emulated device touches guest memory. The caller has stopped the vCPUs.
    pub fn pause(&self) {
        self.for_each(|device| device.set_paused(true));
    }

    pub fn resume(&self) {
        self.for_each(|device| device.set_paused(false));
    }

    /// Returns every device to its state at power-on, and zeroes its buffers.
    pub fn reset(&self) {
        self.config_address.store(0, Ordering::Relaxed);
        for entry in self.entries.read().iter() {
            entry.pci.iter().for_each(PluggedFunction::reset);
            entry.device.reset();
        }
    }

    /// Tells a restored guest that it is a new copy, and that all around it has changed.
    pub fn after_restore(&self) {
        self.for_each(BusDevice::after_restore);
    }
}
