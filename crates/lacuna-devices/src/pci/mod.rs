//! One PCI bus, reached through ports 0xcf8 and 0xcfc.

mod chipset;
mod config;
mod intx;
mod msix;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::config::{ConfigSpace, Identity};
pub use self::intx::SharedLines;
pub use self::msix::Msix;
use crate::virtio::{Function, FunctionState};

pub struct Bus {
    root: Mutex<Root>,
    pub functions: Vec<Arc<Function>>,
}

struct Root {
    address: u32,
    chipset: [(u8, ConfigSpace); 3],
}

#[derive(Serialize, Deserialize)]
pub struct BusState {
    address: u32,
    chipset: [Vec<u8>; 3],
    functions: Vec<FunctionState>,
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
    pub fn new(functions: Vec<Arc<Function>>) -> Self {
        Self { root: Mutex::new(Root::new()), functions }
    }

    pub fn address(&self) -> u32 {
        self.root.lock().address
    }

    pub fn set_address(&self, address: u32) {
        self.root.lock().address = address;
    }

    fn function(&self, number: u8) -> Option<&Arc<Function>> {
        self.functions.iter().find(|function| function.slot() << 3 == number)
    }

    /// Leaves `data` alone when nothing answers.
    pub fn read_config(&self, byte: u16, data: &mut [u8]) {
        let Some((number, offset)) = self.root.lock().target(byte) else { return };
        if let Some(function) = self.function(number) {
            function.read_config(offset, data);
        } else if let Some(config) = self.root.lock().chip(number) {
            config.read(offset, data);
        }
    }

    pub fn write_config(&self, byte: u16, data: &[u8]) {
        let Some((number, offset)) = self.root.lock().target(byte) else { return };
        if let Some(function) = self.function(number) {
            function.write_config(offset, data);
        } else if let Some(config) = self.root.lock().chip(number) {
            config.write(offset, data);
        }
    }

    pub fn reset(&self) {
        *self.root.lock() = Root::new();
        self.functions.iter().for_each(|function| function.reset());
    }

    pub fn save(&self) -> BusState {
        let root = self.root.lock();
        BusState {
            address: root.address,
            chipset: root.chipset.each_ref().map(|(_, config)| config.save()),
            functions: self.functions.iter().map(|function| function.save()).collect(),
        }
    }

    pub fn restore(&self, state: BusState) {
        let mut root = self.root.lock();
        root.address = state.address;
        for ((_, config), bytes) in root.chipset.iter_mut().zip(state.chipset) {
            config.write(0, &bytes);
        }
        for (function, state) in self.functions.iter().zip(state.functions) {
            function.restore(state);
        }
    }
}
