//! A function at its address: the accesses that the bus answers for it, and those that it passes on.

use std::sync::Arc;

use anyhow::{Result, ensure};
use lacuna_base::trace;
use lacuna_erase::to_usize;
use parking_lot::Mutex;

use super::config::{ConfigSpace, InterruptMode};
use super::irq::{FunctionRegisters, SharedLines};
use super::{GuestPciAddress, PciFunction};
use crate::device::{AddressSpace, Region, WriteEffect};
use crate::layout::{ASSIGNED_SLOTS, BAR_SIZE, first_bar_address, pic_line};
use crate::state::PciState;
use crate::{read_registers, write_registers};

pub struct PluggedFunction {
    pub address: GuestPciAddress,
    function: Arc<dyn PciFunction>,
    power_on: ConfigSpace,
    registers: Arc<Mutex<FunctionRegisters>>,
    /// Held from a change of the configuration until the function has seen it, so that it sees changes in order.
    changing: Mutex<()>,
}

/// An offset in one of MSI-X's structures.
enum MsixAccess {
    Table(usize),
    Pending(usize),
}

impl PluggedFunction {
    pub fn new(
        address: GuestPciAddress,
        function: Arc<dyn PciFunction>,
        lines: Arc<SharedLines>,
    ) -> Result<Self> {
        let mut power_on = function.config_space();
        if address.function() == 0 && !ASSIGNED_SLOTS.contains(&address.slot()) {
            power_on.place_first_bar(first_bar_address(address.slot()), BAR_SIZE);
        }
        if function.irq().is_some() {
            power_on.add_interrupt_pin(pic_line(address.slot()));
        }
        let registers =
            Arc::new(Mutex::new(FunctionRegisters::new(power_on.clone(), address, lines)));
        let is_new = function.irq().is_none_or(|irq| irq.0.set(registers.clone()).is_ok());
        ensure!(is_new, "its interrupts are connected already");
        Ok(Self { address, function, power_on, registers, changing: Mutex::default() })
    }

    pub fn uses_messages(&self) -> bool {
        self.registers.lock().config.interrupt_mode() != InterruptMode::Intx
    }

    pub fn read_config(&self, offset: usize, data: &mut [u8]) {
        let config = self.registers.lock().config.clone();
        config.read(offset, data);
        self.function.read_config(&config, offset, data);
    }

    pub fn write_config(&self, name: &str, offset: usize, data: &[u8]) {
        let _changing = self.changing.lock();
        let before = trace::is_on().then(|| self.registers.lock().config.clone());
        let config = self.change(|registers| registers.config.write(offset, data));
        before.inspect(|before| self.trace_changes(name, before, &config));
        self.function.config_changed(&config);
        self.function.write_config(&config, offset, data);
    }

    /// Returns a copy of the new configuration, since the function must not be called under the lock.
    fn change(&self, change: impl FnOnce(&mut FunctionRegisters)) -> ConfigSpace {
        let mut registers = self.registers.lock();
        change(&mut registers);
        registers.update();
        registers.config.clone()
    }

    fn trace_changes(&self, name: &str, before: &ConfigSpace, after: &ConfigSpace) {
        let address = self.address;
        if before.command() != after.command() {
            trace!("{name} ({address}): command register is {:#06x}", after.command());
        }
        for index in 0..ConfigSpace::BARS {
            let old_start = before.bar_range(index).map(|range| range.start);
            if let Some(new) = after.bar_range(index).filter(|new| Some(new.start) != old_start) {
                let kind = new.space.noun();
                trace!("{name} ({address}): BAR {index} answers at {kind} {:#x}", new.start);
            }
        }
        if before.interrupt_mode() != after.interrupt_mode() {
            trace!("{name} ({address}): interrupts go by {}", after.interrupt_mode());
        }
    }

    /// The BAR that answers at an address, and the offset in it.
    pub fn decode(&self, space: AddressSpace, address: u64) -> Option<(usize, u64)> {
        let config = &self.registers.lock().config;
        (0..ConfigSpace::BARS)
            .find_map(|bar| Some((bar, config.bar_range(bar)?.offset_of(space, address)?)))
    }

    fn msix_access(&self, bar: usize, offset: u64) -> Option<MsixAccess> {
        let msix = self.power_on.msix.filter(|msix| msix.bar == bar)?;
        let within = |start, len| offset.checked_sub(start).filter(|&it| it < len).map(to_usize);
        let table = within(msix.table, 16 * u64::from(msix.vectors)).map(MsixAccess::Table);
        table.or(within(msix.pending, 8).map(MsixAccess::Pending))
    }

    pub fn read_bar(&self, bar: usize, offset: u64, data: &mut [u8]) {
        match self.msix_access(bar, offset) {
            Some(MsixAccess::Table(at)) => {
                read_registers(self.registers.lock().msix.bytes(), at, data)
            }
            Some(MsixAccess::Pending(at)) => {
                read_registers(&self.registers.lock().msix.pending.to_le_bytes(), at, data);
            }
            None => self.function.read(Region::Bar(bar), offset, data),
        }
    }

    pub fn write_bar(&self, bar: usize, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        match self.msix_access(bar, offset) {
            Some(MsixAccess::Table(at)) => {
                _ = self.change(|registers| write_registers(registers.msix.bytes_mut(), at, data))
            }
            Some(MsixAccess::Pending(_)) => {}
            None => return self.function.write(Region::Bar(bar), offset, data),
        }
        None
    }

    pub fn reset(&self) {
        let _changing = self.changing.lock();
        self.function
            .config_changed(&self.change(|registers| registers.reset(self.power_on.clone())));
    }

    pub fn save(&self) -> PciState {
        let FunctionRegisters { config, msix, .. } = &*self.registers.lock();
        PciState {
            config: config.bytes().into(),
            msix_table: msix.bytes().into(),
            msix_pending: msix.pending,
        }
    }

    /// A file can change only the bits that a guest could.
    pub fn restore(&self, state: &PciState) {
        let _changing = self.changing.lock();
        self.function.config_changed(&self.change(|registers| {
            registers.config.write(0, &state.config);
            write_registers(registers.msix.bytes_mut(), 0, &state.msix_table);
            registers.msix.pending = state.msix_pending;
        }));
    }

    /// Lets go of the line that it shares with other functions.
    pub fn disconnect(&self) {
        self.registers.lock().set_pin(false);
    }
}
