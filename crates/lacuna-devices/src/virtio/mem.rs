//! virtio-mem, through which a guest gets the RAM that it did not boot with. So one checkpoint serves sessions of any
//! size. All of that RAM is mapped from the start, and only the balloon gives pages back.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

use super::{
    ConfigRegisters, RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest,
};
use crate::layout::HOTPLUG_RAM;
use crate::state::{DeviceModel, EncodedState};

const BLOCK: u64 = 2 << 20;
/// Linux leaves out a section of its memory that is only partly usable.
const SECTION: u64 = 128 << 20;

const PLUG: u16 = 0;
const UNPLUG: u16 = 1;
const UNPLUG_ALL: u16 = 2;
const STATE: u16 = 3;

const ACK: u16 = 0;
const NACK: u16 = 1;
const ERROR: u16 = 3;

const PLUGGED: u16 = 0;
const UNPLUGGED: u16 = 1;
const MIXED: u16 = 2;

/// `struct virtio_mem_req`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct MemRequest {
    kind: u16,
    _padding: [u16; 3],
    address: u64,
    blocks: u16,
    _more_padding: [u16; 3],
}

struct Blocks {
    /// How many have RAM behind them. They are the first.
    backed: usize,
    /// For each block of the usable region.
    is_plugged: Mutex<Vec<bool>>,
}

impl ConfigRegisters for Blocks {
    fn read(&self, offset: usize, data: &mut [u8]) {
        let is_plugged = self.is_plugged.lock();
        let [usable, plugged, requested] =
            [is_plugged.len(), is_plugged.iter().filter(|it| **it).count(), self.backed]
                .map(|blocks| blocks as u64 * BLOCK);
        let (Range { start, end }, node) = (HOTPLUG_RAM, 0);
        let config = [BLOCK, node, start, end - start, usable, plugged, requested];
        crate::read_registers(config.as_bytes(), offset, data);
    }
}

#[derive(Serialize, Deserialize)]
struct MemState {
    is_plugged: Vec<bool>,
}

/// Blocks stay plugged over a reset, as the specification demands. A new driver unplugs them all.
pub struct VirtioMem(Arc<Blocks>);

impl VirtioMem {
    /// So many bytes of RAM lie at the start of [`HOTPLUG_RAM`].
    pub fn new(bytes: u64) -> Self {
        let [backed, usable] =
            [bytes, bytes.next_multiple_of(SECTION)].map(|it| lacuna_erase::to_usize(it / BLOCK));
        Self(Arc::new(Blocks { backed, is_plugged: Mutex::new(vec![false; usable]) }))
    }

    /// Returns the response's type and state, or `None` for a request that is wrong.
    fn answer(&self, MemRequest { kind, address, blocks, .. }: MemRequest) -> Option<[u16; 2]> {
        let mut is_plugged = self.0.is_plugged.lock();
        if kind == UNPLUG_ALL {
            is_plugged.fill(false);
            return Some([ACK, 0]);
        }
        let offset =
            address.checked_sub(HOTPLUG_RAM.start).filter(|it| it.is_multiple_of(BLOCK))?;
        let first = usize::try_from(offset / BLOCK).ok()?;
        let end = first + usize::from(blocks);
        let named = is_plugged.get_mut(first..end).filter(|it| !it.is_empty())?;
        let state = match (named.contains(&true), named.contains(&false)) {
            (true, true) => MIXED,
            (true, false) => PLUGGED,
            (false, _) => UNPLUGGED,
        };
        match (kind, state) {
            (STATE, _) => return Some([ACK, state]),
            (PLUG, UNPLUGGED) if end > self.0.backed => return Some([NACK, 0]),
            (PLUG, UNPLUGGED) | (UNPLUG, PLUGGED) => named.fill(kind == PLUG),
            _ => return None,
        }
        Some([ACK, 0])
    }
}

impl VirtioDevice for VirtioMem {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            model: DeviceModel { name: "virtio-mem", version: 1 },
            thread_name: "memory",
            device_id: 24,
            pci_class: 0xff_00_00,
            features: 0,
            queues: 1,
            config: Some(self.0.clone()),
        }
    }

    fn serve(&mut self, _queue: usize, mut request: VirtioRequest) -> ServeResult {
        let [kind, state] = self.answer(request.input.read_as()?).unwrap_or([ERROR, 0]);
        Ok(RequestOutcome::Used(request.output.write([kind, 0, 0, 0, state].as_bytes())))
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&MemState { is_plugged: self.0.is_plugged.lock().clone() })
    }

    fn restore(&mut self, state: &EncodedState) -> Result<()> {
        let MemState { is_plugged: mut saved } = state.decode()?;
        ensure!(
            !saved.iter().skip(self.0.backed).any(|it| *it),
            "the checkpoint's guest uses more memory than the session has"
        );
        let mut is_plugged = self.0.is_plugged.lock();
        saved.resize(is_plugged.len(), false);
        *is_plugged = saved;
        Ok(())
    }

    fn after_restore(&mut self) -> bool {
        true
    }
}
