use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::common::Transition;
use super::doorbell::Doorbell;
use super::engine::{Engine, Step};
use super::registers::{Registers, RegistersState};
use super::{DeviceState, DriverFault, QUEUE_SIZE, VirtioDevice};
use crate::pci::{Card, SharedLines};
use crate::wiring::Wiring;

/// How often a device is served while time matters to it.
const TICK: Duration = Duration::from_millis(2);

/// A virtio device in a PCI slot, shared between the vCPUs and its worker.
///
/// The registers and the engine have a lock each, so that a vCPU waits for the disk only to start or
/// reset the device. Whoever needs both takes the registers' first.
pub struct VirtioPci {
    slot: u8,
    name: &'static str,
    queues: usize,
    registers: Mutex<Registers>,
    engine: Mutex<Engine>,
    power_on: RegistersState,
    doorbell: Doorbell,
    paused: AtomicBool,
    retired: AtomicBool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FunctionState {
    registers: RegistersState,
    positions: Vec<u16>,
    pub device: Option<DeviceState>,
}

impl VirtioPci {
    pub(crate) fn new(
        slot: u8,
        device: Box<dyn VirtioDevice>,
        wiring: &Wiring,
        lines: &Arc<SharedLines>,
    ) -> io::Result<Self> {
        let description = device.describe();
        let (name, queues) = (description.name, description.queues.into());
        let doorbell = Doorbell::new(device.source())?;
        let registers = Registers::new(slot, description, doorbell.event.clone(), wiring, lines);
        Ok(Self {
            slot,
            name,
            queues,
            power_on: registers.save(),
            registers: Mutex::new(registers),
            engine: Mutex::new(Engine::new(device, wiring.memory.clone())),
            doorbell,
            paused: AtomicBool::new(false),
            retired: AtomicBool::new(false),
        })
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn slot(&self) -> u8 {
        self.slot
    }

    /// Serves requests until [`VirtioPci::retire`].
    pub fn work(&self) {
        let rest = || self.engine.lock().device.before_sleep();
        while self.doorbell.wait(rest()).is_ok() && !self.retired.load(Ordering::Acquire) {
            self.serve_pending();
            while self.engine.lock().device.tick() && !self.paused.load(Ordering::Acquire) {
                std::thread::sleep(TICK);
                self.serve_pending();
            }
            lacuna_base::registers::overwrite();
        }
    }

    pub fn retire(&self) {
        self.retired.store(true, Ordering::Release);
        self.paused.store(true, Ordering::Release);
        self.ring();
    }

    pub(crate) fn announce_configuration(&self) {
        self.registers.lock().announce_configuration();
    }

    pub(crate) fn uses_messages(&self) -> bool {
        self.registers.lock().uses_messages()
    }

    pub(crate) fn after_restore(&self) {
        self.engine.lock().device.after_restore();
    }

    /// Has the worker look at the queues.
    pub(crate) fn ring(&self) {
        let _ = self.doorbell.event.write(1);
    }

    /// Serves up to a ring's worth of each queue, and rings again if there may be more.
    pub(crate) fn serve_pending(&self) {
        for queue in 0..self.queues {
            if (0..=QUEUE_SIZE).all(|_| self.serve_one(queue)) {
                self.ring();
            }
        }
    }

    fn serve_one(&self, queue: usize) -> bool {
        let step = self.engine.lock().step(queue, &self.paused);
        match step {
            Ok(Step::Served { interrupt: true }) => self.registers.lock().announce_used(queue),
            Err(DriverFault) => self.registers.lock().announce_failure(),
            Ok(_) => {}
        }
        matches!(step, Ok(Step::Served { .. }))
    }

    fn apply(&self, registers: &mut Registers, transition: Option<Transition>) {
        match transition {
            Some(Transition::Start) => self.start(registers, &[]),
            Some(Transition::Reset) => {
                self.engine.lock().reset();
                registers.reset_device();
                self.ring();
            }
            None => {}
        }
    }

    fn start(&self, registers: &mut Registers, positions: &[u16]) {
        let started = self.engine.lock().start(&registers.common, positions);
        match started {
            Ok(()) => self.ring(),
            Err(DriverFault) => registers.announce_failure(),
        }
    }

    pub(crate) fn pause(&self) {
        self.paused.store(true, Ordering::Release);
        drop(self.engine.lock());
    }

    pub(crate) fn resume(&self) {
        self.paused.store(false, Ordering::Release);
        self.ring();
    }

    pub(crate) fn save(&self) -> FunctionState {
        let (registers, engine) = (self.registers.lock(), self.engine.lock());
        let (positions, device) = (engine.positions(), engine.device.save());
        FunctionState { registers: registers.save(), positions, device }
    }

    pub(crate) fn restore(&self, state: FunctionState) {
        let mut registers = self.registers.lock();
        self.engine.lock().reset();
        registers.restore(state.registers);
        if let Some(device) = state.device {
            self.engine.lock().device.restore(device);
        }
        if registers.common.is_running() {
            self.start(&mut registers, &state.positions);
            // The save may have fallen between a request's completion and its interrupt.
            (0..self.queues).for_each(|queue| registers.announce_used(queue));
        }
    }
}

impl Card for VirtioPci {
    fn read_config(&self, offset: usize, data: &mut [u8]) {
        self.registers.lock().read_config(offset, data);
    }

    fn write_config(&self, offset: usize, data: &[u8]) {
        let mut registers = self.registers.lock();
        let transition = registers.write_config(offset, data);
        self.apply(&mut registers, transition);
    }

    fn read_memory(&self, address: u64, data: &mut [u8]) -> bool {
        let mut registers = self.registers.lock();
        let Some(offset) = registers.offset_in_bar(address) else { return false };
        registers.read_bar(offset, data);
        true
    }

    fn write_memory(&self, address: u64, data: &[u8]) -> bool {
        let mut registers = self.registers.lock();
        let Some(offset) = registers.offset_in_bar(address) else { return false };
        let transition = registers.write_bar(offset, data);
        self.apply(&mut registers, transition);
        true
    }

    fn reset(&self) {
        self.restore(FunctionState {
            registers: self.power_on.clone(),
            positions: Vec::new(),
            device: None,
        });
    }
}
