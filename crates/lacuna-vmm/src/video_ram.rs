//! A VGA card's RAM, which the guest reaches without exits wherever its BAR lies.

use std::sync::Arc;

use anyhow::Result;
use lacuna_devices::GuestMemory;
use lacuna_devices::standard::VIDEO_RAM_SIZE;
use lacuna_devices::wiring::VideoRam;
use lacuna_erase::PrivateMemory;
use parking_lot::Mutex;

use crate::vm::Vm;

pub struct MappedVideoRam {
    vm: Arc<Vm>,
    memory: GuestMemory,
    /// Its address for the guest, and KVM's slot.
    place: Mutex<Option<(u64, u32)>>,
}

impl MappedVideoRam {
    pub fn new(vm: Arc<Vm>, memory: &PrivateMemory) -> Result<Self> {
        let memory = crate::ram::add(memory, 0..VIDEO_RAM_SIZE as u64)?;
        Ok(Self { vm, memory, place: Mutex::default() })
    }
}

impl VideoRam for MappedVideoRam {
    fn memory(&self) -> &GuestMemory {
        &self.memory
    }

    fn move_to(&self, address: Option<u64>) {
        let mut place = self.place.lock();
        if address != place.map(|it| it.0) {
            place.inspect(|it| self.vm.remove_slot(it.1));
            *place = address
                .and_then(|address| Some((address, self.vm.add_memory_at(&self.memory, address)?)));
        }
    }
}
