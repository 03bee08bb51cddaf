//! Has KVM turn an event into an MSI.

use std::sync::Arc;

use anyhow::{Context, Result};
use kvm_bindings::{
    KVM_IRQ_ROUTING_IRQCHIP, KVM_IRQ_ROUTING_MSI, KVM_IRQCHIP_IOAPIC, KvmIrqRouting,
    kvm_irq_routing_entry, kvm_irq_routing_irqchip, kvm_irq_routing_msi,
};
use vmm_sys_util::eventfd::EventFd;

use crate::vm::{Routes, Vm};

const IO_APIC_PINS: u32 = 24;
const PIC_PINS: u32 = 16;
const MAX_ROUTES: u32 = 4096;

/// An MSI's address and data.
pub type Message = (u32, u32);

pub struct Route {
    vm: Arc<Vm>,
    number: u32,
    event: EventFd,
    is_connected: bool,
}

/// A new table replaces the whole of KVM's, so it repeats the pins.
fn install(vm: &Vm, routes: &Routes) {
    let entry = |gsi, type_| kvm_irq_routing_entry { gsi, type_, ..Default::default() };
    let pics = (0..PIC_PINS).map(|gsi| (gsi, gsi / 8, gsi % 8));
    let pins = pics.chain((0..IO_APIC_PINS).map(|gsi| (gsi, KVM_IRQCHIP_IOAPIC, gsi)));
    let pins = pins.map(|(gsi, irqchip, pin)| {
        let mut entry = entry(gsi, KVM_IRQ_ROUTING_IRQCHIP);
        entry.u.irqchip = kvm_irq_routing_irqchip { irqchip, pin };
        entry
    });
    let messages = routes.iter().filter_map(|(&gsi, message)| {
        let (address_lo, data) = (*message)?;
        let mut entry = entry(gsi, KVM_IRQ_ROUTING_MSI);
        entry.u.msi = kvm_irq_routing_msi { address_lo, data, ..Default::default() };
        Some(entry)
    });
    let table = KvmIrqRouting::from_entries(&pins.chain(messages).collect::<Vec<_>>());
    let _misdirected = table.map(|table| vm.fd.set_gsi_routing(&table));
}

impl Route {
    pub fn new(vm: &Arc<Vm>, event: EventFd) -> Result<Self> {
        let mut routes = vm.routes.lock();
        let number = (IO_APIC_PINS..MAX_ROUTES).find(|number| !routes.contains_key(number));
        let number = number.context("the devices have too many interrupts")?;
        routes.insert(number, None);
        Ok(Self { vm: vm.clone(), number, event, is_connected: false })
    }

    pub fn event(&self) -> &EventFd {
        &self.event
    }

    /// Without a message, the event only counts.
    pub fn set(&mut self, message: Option<Message>) {
        let mut routes = self.vm.routes.lock();
        if message.is_some() && routes.insert(self.number, message) != Some(message) {
            install(&self.vm, &routes);
        }
        let _ = match (std::mem::replace(&mut self.is_connected, message.is_some()), message) {
            (false, Some(_)) => self.vm.fd.register_irqfd(&self.event, self.number),
            (true, None) => self.vm.fd.unregister_irqfd(&self.event, self.number),
            _ => Ok(()),
        };
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.set(None);
        self.vm.routes.lock().remove(&self.number);
    }
}
