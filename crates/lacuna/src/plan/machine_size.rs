//! How much memory and how many processors a guest gets.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::HostFacts;
use crate::config::{DataSize, SessionConfig};

const STARTER_MEMORY: DataSize = DataSize { mib: 256 };
/// The desktop guest is saved with this much, unless `--memory` fixes its size.
const LEAST_DESKTOP_MEMORY: DataSize = DataSize { mib: 1024 };

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MachineSize {
    pub memory: DataSize,
    /// If it is set, the guest boots with this much, and gets the rest through virtio-mem.
    pub boot_memory: Option<DataSize>,
    pub cpus: u8,
    /// The most that the maps of the guest's written blocks may take.
    pub block_maps: DataSize,
    /// Whether the guest's RAM may go to swap, encrypted.
    pub can_swap: bool,
}

impl MachineSize {
    /// Fills in the defaults, and refuses what the host cannot give.
    pub fn choose(config: &SessionConfig, host: &HostFacts, has_screen: bool) -> Result<Self> {
        let (usual_memory, usual_cpus) = usual_size(config, host, has_screen);
        let is_saved_small = config.role.is_template()
            && config.is_desktop_guest()
            && config.memory.is_none()
            && usual_memory.mib >= LEAST_DESKTOP_MEMORY.mib;
        let boot_memory = match &host.saved {
            Some(facts) => facts.boot_memory_mib.map(|mib| DataSize { mib }),
            None => is_saved_small.then_some(LEAST_DESKTOP_MEMORY),
        };
        let memory = config.memory.unwrap_or(match boot_memory {
            Some(least) if is_saved_small || usual_memory.mib < least.mib => least,
            _ => usual_memory,
        });
        // VFIO pins all of the guest's RAM.
        let can_swap = config.hardware.vfio.is_empty()
            && host.safeguards.is_some_and(|it| it.swaps_encrypted());
        let capacity = if can_swap { host.capacity.counting_swap() } else { host.capacity };
        if !config.role.is_survey() {
            capacity.check(memory)?;
        }
        let cpus = config.cpus.unwrap_or(usual_cpus);
        Ok(Self { memory, boot_memory, cpus, block_maps: capacity.for_block_map(memory), can_swap })
    }
}

/// What the system needs, but at most half of what the host has.
fn usual_size(config: &SessionConfig, host: &HostFacts, has_screen: bool) -> (DataSize, u8) {
    if config.is_starter_guest() {
        return (STARTER_MEMORY, 1);
    }
    let is_desktop = config.guest().is_some() && has_screen;
    let usual = if is_desktop { 4096 } else { 2048 } >> u8::from(config.emulate);
    let needed = host.drives.memory_mib.unwrap_or(usual).max(STARTER_MEMORY.mib);
    let cpus = match host.cores {
        _ if config.emulate => 1,
        8.. if is_desktop => 4,
        6.. if is_desktop => 3,
        2.. => 2,
        _ => 1,
    };
    (DataSize { mib: (host.capacity.obtainable.mib / 2).clamp(STARTER_MEMORY.mib, needed) }, cpus)
}
