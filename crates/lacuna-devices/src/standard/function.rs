//! Puts any [`Controller`] on the bus, and gives it a thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};

use super::{Controller, Registers, Request, Write};
use crate::device::{BusDevice, Region, Worker, WriteEffect};
use crate::doorbell::{Doorbell, WakeOn};
use crate::pci::{ConfigSpace, Irq, PciFunction};
use crate::state::{DeviceModel, EncodedState};
use crate::wiring::Wiring;
use crate::{GuestMemory, read_registers, write_registers};

/// What a controller's worker shares with the vCPUs.
pub struct Shared<R> {
    pub memory: GuestMemory,
    pub is_paused: AtomicBool,
    registers: Mutex<R>,
    irq: Irq,
}

impl<R: Registers> Shared<R> {
    /// Makes the interrupt follow the change.
    pub fn change<T>(&self, change: impl FnOnce(&mut R) -> T) -> T {
        let registers = &mut *self.registers.lock();
        let before = registers.interrupt_causes();
        let result = change(registers);
        let after = registers.interrupt_causes();
        if after != before {
            self.irq.set_pin(after != 0);
            _ = after != 0 && self.irq.raise(0);
        }
        result
    }
}

/// Whoever needs both locks takes the controller's first.
pub struct ControllerPci<C: Controller> {
    controller: Mutex<C>,
    shared: Shared<C::Registers>,
    doorbell: Doorbell,
    is_stopped: AtomicBool,
}

impl<C: Controller> ControllerPci<C> {
    pub(crate) fn new(controller: C, wiring: &Wiring) -> io::Result<Self> {
        Ok(Self {
            shared: Shared {
                memory: wiring.memory.clone(),
                is_paused: AtomicBool::new(false),
                registers: Mutex::new(controller.power_on()),
                irq: Irq::default(),
            },
            doorbell: Doorbell::new(controller.source(), wiring.doorbells.clone())?,
            controller: Mutex::new(controller),
            is_stopped: AtomicBool::new(false),
        })
    }

    fn serve(&self) -> WakeOn {
        loop {
            let mut controller = self.controller.lock();
            if self.shared.is_paused.load(Ordering::Acquire) {
                return WakeOn::Driver;
            }
            if let Some(wake_on) = controller.serve(&self.shared) {
                return wake_on;
            }
            MutexGuard::unlock_fair(controller);
        }
    }

    fn work(&self) {
        let mut wake_on = WakeOn::Driver;
        while self.doorbell.wait(wake_on).is_ok() && !self.is_stopped.load(Ordering::Acquire) {
            wake_on = self.serve();
            lacuna_base::registers::overwrite();
        }
    }
}

/// The BAR, the first register that an access touches, and the bytes of that register before it.
fn locate(region: Region, offset: u64) -> Option<(usize, u32, usize)> {
    let (Region::Bar(bar), Ok(offset)) = (region, u32::try_from(offset)) else { return None };
    Some((bar, offset & !3, offset as usize % 4))
}

impl<C: Controller> BusDevice for ControllerPci<C> {
    fn model(&self) -> DeviceModel {
        C::MODEL
    }

    fn read(&self, region: Region, offset: u64, data: &mut [u8]) {
        let Some((bar, first, skip)) = locate(region, offset) else { return };
        let mut words = [[0; 4]; 3];
        let touched = words.iter_mut().take((skip + data.len()).div_ceil(4));
        self.shared.change(|registers| {
            for (offset, word) in (first..).step_by(4).zip(touched) {
                *word = registers.read(bar, offset).to_le_bytes();
            }
        });
        read_registers(words.as_flattened(), skip, data);
    }

    fn write(&self, region: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let (bar, first, skip) = locate(region, offset)?;
        let [mut values, mut masks] = [[[0; 4]; 3]; 2];
        write_registers(values.as_flattened_mut(), skip, data);
        write_registers(masks.as_flattened_mut(), skip, &[0xff; 8][..data.len()]);
        let words = values.map(u32::from_le_bytes).into_iter().zip(masks.map(u32::from_le_bytes));
        for (offset, (value, mask)) in (first..).step_by(4).zip(words.filter(|it| it.1 != 0)) {
            let access = Write { offset, value, mask };
            match self.shared.change(|it| it.write(bar, access, &self.shared.memory)) {
                None => continue,
                Some(Request::Serve) => {}
                Some(Request::Stop) => drop(self.controller.lock()),
                Some(Request::Reset) => self.controller.lock().reset(),
            }
            self.doorbell.ring();
        }
        None
    }

    fn reset(&self) {
        let mut controller = self.controller.lock();
        controller.reset();
        self.shared.change(|registers| *registers = controller.power_on());
    }

    fn set_paused(&self, is_paused: bool) {
        self.shared.is_paused.store(is_paused, Ordering::Release);
        // A transfer that is under way holds this lock.
        drop(self.controller.lock());
        self.doorbell.ring();
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&*self.shared.registers.lock())
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        state.decode().map(|saved| self.shared.change(|registers| *registers = saved))
    }

    fn worker(self: Arc<Self>) -> Option<Worker> {
        let policy = Doorbell::policy().and(C::policy());
        Some(Worker { name: C::THREAD_NAME, policy, body: Box::new(move || self.work()) })
    }

    fn stop_worker(&self) {
        self.is_stopped.store(true, Ordering::Release);
        self.shared.is_paused.store(true, Ordering::Release);
        self.doorbell.ring();
    }

    fn serve_pending(&self) {
        self.serve();
    }
}

impl<C: Controller> PciFunction for ControllerPci<C> {
    fn config_space(&self) -> ConfigSpace {
        C::config_space()
    }

    fn irq(&self) -> Option<&Irq> {
        Some(&self.shared.irq)
    }
}
