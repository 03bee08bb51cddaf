//! Virtio's PCI transport, which puts any [`VirtioDevice`] on the bus and gives it a thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lacuna_base::trace;
use lacuna_sandbox::Policy;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::common::{CommonState, Transition};
use super::engine::{Engine, EngineStep};
use super::registers::{self, ConfigWindow, DOORBELL, Registers};
use super::{DriverFault, QUEUE_SIZE, VirtioDescription, VirtioDevice};
use crate::device::{BusDevice, Region, Worker, WriteEffect};
use crate::doorbell::Doorbell;
use crate::pci::{ConfigSpace, Irq, PciFunction};
use crate::read_registers;
use crate::state::{DeviceModel, EncodedState};
use crate::wiring::Wiring;

/// How often a device is served while time matters to it.
const TICK: Duration = Duration::from_millis(2);
/// How long a busy worker looks for the next request before it sleeps. Waking it would take about as long.
const POLL: Duration = Duration::from_micros(30);
/// A worker counts as busy after a sleep that was shorter than this.
const SHORT_SLEEP: Duration = Duration::from_micros(100);

/// A virtio device as a PCI function, shared between the vCPUs and its worker.
///
/// The registers and the engine have a lock each, so that a vCPU waits for the disk only to start or
/// reset the device. Whoever needs both takes the registers' first.
pub struct VirtioPci {
    /// Its name on the bus, for the trace.
    name: String,
    description: VirtioDescription,
    policy: Policy,
    power_on: ConfigSpace,
    window: ConfigWindow,
    irq: Irq,
    registers: Mutex<Registers>,
    engine: Mutex<Engine>,
    doorbell: Doorbell,
    is_paused: AtomicBool,
    is_stopped: AtomicBool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct VirtioState {
    common: CommonState,
    isr: u8,
    /// How many requests each queue has served.
    positions: Vec<u16>,
    pub device: EncodedState,
}

impl VirtioPci {
    pub(crate) fn new<D: VirtioDevice>(name: &str, device: D, wiring: &Wiring) -> io::Result<Self> {
        let description = device.describe();
        let (power_on, window) = registers::config_space(&description);
        let irq = Irq::default();
        Ok(Self {
            name: name.into(),
            policy: Doorbell::policy().and(D::policy()),
            power_on,
            window,
            registers: Mutex::new(Registers::new(&description, irq.clone())),
            irq,
            description,
            doorbell: Doorbell::new(device.source(), wiring.doorbells.clone())?,
            engine: Mutex::new(Engine::new(Box::new(device), wiring.memory.clone())),
            is_paused: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
        })
    }

    /// The worker's body.
    fn work(&self) {
        // Polling the rings would keep a back end's descriptor waiting.
        let may_poll = self.engine.lock().device.source().is_none();
        loop {
            let (wake_on, start) = (self.engine.lock().device.before_sleep(), Instant::now());
            if self.doorbell.wait(wake_on).is_err() || self.is_stopped.load(Ordering::Acquire) {
                return;
            }
            let is_busy = may_poll && start.elapsed() < SHORT_SLEEP;
            loop {
                let offered = is_busy.then(|| self.offered()).flatten();
                self.serve_and_tick();
                if !offered.is_some_and(|count| self.poll(count)) {
                    break;
                }
            }
        }
    }

    fn serve_and_tick(&self) {
        self.serve_pending();
        while self.engine.lock().device.tick() && !self.is_paused.load(Ordering::Acquire) {
            std::thread::sleep(TICK);
            self.serve_pending();
        }
        lacuna_base::registers::overwrite();
    }

    /// `None` while the guest's memory must be left alone.
    fn offered(&self) -> Option<u16> {
        let engine = self.engine.lock();
        (!self.is_paused.load(Ordering::Acquire)).then(|| engine.offered())
    }

    /// Returns whether the driver soon makes another request, after that many.
    fn poll(&self, offered: u16) -> bool {
        let end = Instant::now() + POLL;
        while let Some(count) = self.offered().filter(|_| Instant::now() < end) {
            if count != offered {
                return true;
            }
            // On a busy host, yielding would cost a whole time slice.
            std::hint::spin_loop();
        }
        false
    }

    pub(crate) fn announce_configuration(&self) {
        self.registers.lock().announce_configuration();
    }

    /// Has the worker look at the queues.
    pub(crate) fn ring(&self) {
        self.doorbell.ring();
    }

    /// Returns whether the queue may have more.
    fn serve_one(&self, queue: usize) -> bool {
        let step = self.engine.lock().step(queue, &self.is_paused);
        match step {
            Ok(EngineStep::Served { interrupt: true }) => {
                self.registers.lock().announce_used(queue)
            }
            Err(DriverFault(cause)) => {
                trace!("{}: stops until it is reset, because in queue {queue} {cause}", self.name);
                self.registers.lock().announce_failure();
            }
            Ok(_) => {}
        }
        matches!(step, Ok(EngineStep::Served { .. }))
    }

    fn start(&self, registers: &mut Registers, positions: &[u16]) {
        let started = self.engine.lock().start(&registers.common, positions);
        match started {
            Ok(()) => self.ring(),
            Err(DriverFault(cause)) => {
                trace!("{}: does not start, because {cause}", self.name);
                registers.announce_failure();
            }
        }
    }

    /// A driver can ask for it too, and the PCI registers then stay as they are.
    fn reset_device(&self, registers: &mut Registers) {
        self.engine.lock().reset();
        registers.common = CommonState::new(&self.description);
        registers.set_isr(0);
        self.ring();
    }
}

impl BusDevice for VirtioPci {
    fn model(&self) -> DeviceModel {
        self.description.model
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        self.registers.lock().read(offset, data);
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let mut registers = self.registers.lock();
        let old_status = registers.common.status;
        match registers.write(offset, data) {
            Some(Transition::Start) => self.start(&mut registers, &[]),
            Some(Transition::Reset) => self.reset_device(&mut registers),
            Some(Transition::Notify) => self.ring(),
            None => {}
        }
        let common = &registers.common;
        if common.status != old_status {
            trace!(
                "{}: status is {:#04x}, with features {:#x} of {:#x}",
                self.name,
                common.status,
                common.features(),
                common.offered
            );
        }
        None
    }

    fn reset(&self) {
        self.reset_device(&mut self.registers.lock());
    }

    fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Release);
        if is_paused {
            // A request that is under way holds this lock.
            drop(self.engine.lock());
        } else {
            self.ring();
        }
    }

    fn save(&self) -> Result<EncodedState> {
        let registers = self.registers.lock();
        let engine = self.engine.lock();
        EncodedState::new(&VirtioState {
            common: registers.common.clone(),
            isr: registers.isr,
            positions: engine.positions(),
            device: engine.device.save()?,
        })
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        let state: VirtioState = state.decode()?;
        let queues = usize::from(self.description.queues);
        ensure!(state.common.queue_count() == queues, "it was saved with another number of queues");
        let mut registers = self.registers.lock();
        self.engine.lock().device.restore(&state.device)?;
        registers.common = state.common;
        registers.set_isr(state.isr);
        if registers.common.is_running() {
            self.start(&mut registers, &state.positions);
            // The save may have fallen between a request's completion and its interrupt.
            (0..queues).for_each(|queue| registers.announce_used(queue));
        }
        Ok(())
    }

    fn after_restore(&self) {
        let has_config_changed = self.engine.lock().device.after_restore();
        if has_config_changed {
            self.announce_configuration();
        }
    }

    fn worker(self: Arc<Self>) -> Option<Worker> {
        let name = self.description.thread_name;
        Some(Worker { name, policy: self.policy.clone(), body: Box::new(move || self.work()) })
    }

    fn stop_worker(&self) {
        self.is_stopped.store(true, Ordering::Release);
        self.is_paused.store(true, Ordering::Release);
        self.ring();
    }

    /// Serves up to a ring's worth of each queue, and rings again if there may be more.
    fn serve_pending(&self) {
        for queue in 0..self.description.queues.into() {
            if (0..=QUEUE_SIZE).all(|_| self.serve_one(queue)) {
                self.ring();
            }
        }
    }
}

impl PciFunction for VirtioPci {
    fn config_space(&self) -> ConfigSpace {
        self.power_on.clone()
    }

    fn irq(&self) -> Option<&Irq> {
        Some(&self.irq)
    }

    fn read_config(&self, config: &ConfigSpace, offset: usize, data: &mut [u8]) {
        if let Some((target, mut value)) = self.window.target(config, offset) {
            self.read(Region::Bar(0), target, &mut value);
            read_registers(&value, 0, data);
        }
    }

    fn write_config(&self, config: &ConfigSpace, offset: usize, _: &[u8]) {
        if let Some((target, value)) = self.window.target(config, offset) {
            self.write(Region::Bar(0), target, &value);
        }
    }

    fn config_changed(&self, config: &ConfigSpace) {
        self.doorbell.move_to(config.bar_range(0).map(|bar| bar.start + u64::from(DOORBELL)));
    }
}
