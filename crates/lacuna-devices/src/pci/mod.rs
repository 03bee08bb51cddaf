//! One PCI bus, reached through ports 0xcf8 and 0xcfc.

mod chipset;
mod config;
mod intx;
mod msix;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

pub use self::config::{ConfigSpace, Identity};
pub use self::intx::SharedLines;
pub use self::msix::Msix;
use crate::virtio::{FunctionState, VirtioPci};

/// What sits in a slot. An access to memory or a port returns whether the address is the card's.
pub trait Card: Send + Sync {
    fn read_config(&self, offset: usize, data: &mut [u8]);
    fn write_config(&self, offset: usize, data: &[u8]);
    fn read_memory(&self, address: u64, data: &mut [u8]) -> bool;
    fn write_memory(&self, address: u64, data: &[u8]) -> bool;

    fn read_port(&self, _port: u16, _data: &mut [u8]) -> bool {
        false
    }

    fn write_port(&self, _port: u16, _data: &[u8]) -> bool {
        false
    }

    fn reset(&self);
}

pub struct Bus {
    root: Mutex<Root>,
    /// By slot. An access holds the lock, so none is under way once a card is out.
    pub cards: RwLock<BTreeMap<u8, Arc<dyn Card>>>,
    /// Those of the cards that are virtio's.
    pub functions: Vec<Arc<VirtioPci>>,
}

struct Root {
    address: u32,
    chipset: [(u8, ConfigSpace); 3],
}

#[derive(Serialize, Deserialize)]
pub struct BusState {
    address: u32,
    chipset: [Vec<u8>; 3],
    /// By slot, so that a board can have functions that the saved one lacked.
    functions: BTreeMap<u8, FunctionState>,
}

impl BusState {
    pub fn function(&self, slot: u8) -> Option<&FunctionState> {
        self.functions.get(&slot)
    }
}

impl Root {
    fn new() -> Self {
        Self { address: 0, chipset: chipset::functions() }
    }

    /// The selected device and function number, and the register's offset.
    fn target(&self, byte: u16) -> Option<(u8, usize)> {
        let [register, function, bus, enable] = self.address.to_le_bytes();
        let offset = usize::from(register & 0xfc) + usize::from(byte);
        (bus == 0 && enable == 0x80).then_some((function, offset))
    }

    fn chip(&mut self, number: u8) -> Option<&mut ConfigSpace> {
        self.chipset.iter_mut().find(|(at, _)| *at == number).map(|(_, config)| config)
    }
}

impl Bus {
    pub fn new(functions: Vec<Arc<VirtioPci>>) -> Self {
        let cards = functions.iter().map(|function| (function.slot(), function.clone() as _));
        Self { root: Mutex::new(Root::new()), cards: RwLock::new(cards.collect()), functions }
    }

    pub fn address(&self) -> u32 {
        self.root.lock().address
    }

    pub fn set_address(&self, address: u32) {
        self.root.lock().address = address;
    }

    /// Offers an access to each card, until one takes it.
    pub fn offer(&self, access: impl FnMut(&Arc<dyn Card>) -> bool) -> bool {
        self.cards.read().values().any(access)
    }

    /// Leaves `data` alone when nothing answers.
    pub fn read_config(&self, byte: u16, data: &mut [u8]) {
        let Some((number, offset)) = self.root.lock().target(byte) else { return };
        if let Some(card) = self.cards.read().get(&(number / 8)).filter(|_| number % 8 == 0) {
            card.read_config(offset, data);
        } else if let Some(config) = self.root.lock().chip(number) {
            config.read(offset, data);
        }
    }

    pub fn write_config(&self, byte: u16, data: &[u8]) {
        let Some((number, offset)) = self.root.lock().target(byte) else { return };
        if let Some(card) = self.cards.read().get(&(number / 8)).filter(|_| number % 8 == 0) {
            card.write_config(offset, data);
        } else if let Some(config) = self.root.lock().chip(number) {
            config.write(offset, data);
        }
    }

    pub fn reset(&self) {
        *self.root.lock() = Root::new();
        self.cards.read().values().for_each(|card| card.reset());
    }

    pub fn save(&self) -> BusState {
        let root = self.root.lock();
        BusState {
            address: root.address,
            chipset: root.chipset.each_ref().map(|(_, config)| config.save()),
            functions: self.functions.iter().map(|it| (it.slot(), it.save())).collect(),
        }
    }

    pub fn restore(&self, mut state: BusState) {
        let mut root = self.root.lock();
        root.address = state.address;
        for ((_, config), bytes) in root.chipset.iter_mut().zip(state.chipset) {
            config.write(0, &bytes);
        }
        for function in &self.functions {
            state
                .functions
                .remove(&function.slot())
                .into_iter()
                .for_each(|it| function.restore(it));
        }
    }
}
