//! The virtual machine in KVM: its memory, its interrupt controllers and its timer.
#![expect(unsafe_code, reason = "gives KVM raw memory, and adopts its descriptor")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{FromRawFd, IntoRawFd};

use anyhow::{Context, Result};
use kvm_bindings::{
    KVM_CAP_PMU_CAPABILITY, KVM_IRQCHIP_IOAPIC, KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE,
    KVM_MEM_READONLY, KVM_PIT_SPEAKER_DUMMY, KVM_PMU_CAP_DISABLE, kvm_enable_cap, kvm_irqchip,
    kvm_msi, kvm_pit_config, kvm_pit_state2, kvm_userspace_memory_region,
};
use kvm_ioctls::{IoEventAddress, Kvm, NoDatamatch, VmFd};
use lacuna_devices::GuestMemory;
use lacuna_devices::wiring::{Doorbells, Interrupts};
use lacuna_erase::{KernelMappings, PrivateMemory};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};
use vmm_sys_util::eventfd::EventFd;

/// Four pages that Intel's KVM needs for itself, just below the largest firmware.
pub const KVM_PAGES: Range<u64> = 0xfeff_c000..0xff00_0000;

/// The address and the data of each MSI that KVM sends for an event, by KVM's number for the interrupt.
pub type Routes = BTreeMap<u32, Option<(u32, u32)>>;

/// KVM's side of the machine, with its interrupt controllers and timer.
pub struct Vm {
    pub kvm: Kvm,
    pub fd: VmFd,
    pub routes: Mutex<Routes>,
    slots: Mutex<BTreeSet<u32>>,
}

/// The state of the chips that KVM emulates.
#[derive(Serialize, Deserialize)]
pub struct Chips {
    controllers: [kvm_irqchip; 3],
    timer: kvm_pit_state2,
}

/// `device` is `/dev/kvm`.
pub fn adopt(device: File) -> Kvm {
    // SAFETY: `Kvm` takes over the only owner of the descriptor.
    unsafe { Kvm::from_raw_fd(device.into_raw_fd()) }
}

impl Vm {
    pub fn new(device: File) -> Result<Self> {
        let kvm = adopt(device);
        let fd = loop {
            match kvm.create_vm() {
                Err(error) if error.errno() == libc::EINTR => {}
                result => {
                    break result
                        .context("KVM cannot create a machine; is another hypervisor running?")?;
                }
            }
        };
        fd.set_identity_map_address(KVM_PAGES.start)?;
        fd.set_tss_address(lacuna_erase::to_usize(KVM_PAGES.start) + lacuna_erase::PAGE)?;
        let vm = Self { kvm, fd, routes: Mutex::default(), slots: Mutex::default() };
        // Performance counters would put the guest's activity into the host's perf subsystem.
        if vm.fd.check_extension_raw(KVM_CAP_PMU_CAPABILITY.into()) != 0 {
            vm.enable(KVM_CAP_PMU_CAPABILITY, KVM_PMU_CAP_DISABLE)?;
        }
        Ok(vm)
    }

    pub fn enable(&self, cap: u32, argument: u32) -> Result<()> {
        Ok(self.fd.enable_cap(&kvm_enable_cap {
            cap,
            args: [argument.into(), 0, 0, 0],
            ..Default::default()
        })?)
    }

    pub fn add_memory(&self, memory: &GuestMemory) -> Result<()> {
        self.add_regions(memory, 0, 0..0)
    }

    /// The guest's accesses to `hole` go to the board.
    pub fn add_memory_around(&self, memory: &GuestMemory, hole: Range<u64>) -> Result<()> {
        self.add_regions(memory, 0, hole)
    }

    /// The guest's writes to it go to the board.
    pub fn add_read_only_memory(&self, memory: &GuestMemory) -> Result<()> {
        self.add_regions(memory, KVM_MEM_READONLY, 0..0)
    }

    /// Shows its one region at another address than its own. Returns the slot, unless something lies there.
    pub fn add_memory_at(&self, memory: &GuestMemory, address: u64) -> Option<u32> {
        let region = memory.iter().next()?;
        // SAFETY: `ram::place` made the region, so it stays mapped.
        unsafe { self.add_slot(address, region.len(), region.as_ptr().expose_provenance(), 0) }.ok()
    }

    fn add_regions(&self, memory: &GuestMemory, flags: u32, hole: Range<u64>) -> Result<()> {
        for region in memory.iter() {
            let (start, end) = (region.start_addr().0, region.last_addr().0 + 1);
            let parts = [start..end.min(hole.start), start.max(hole.end)..end];
            for part in parts.into_iter().filter(|part| !part.is_empty()) {
                let host = region.as_ptr().expose_provenance()
                    + lacuna_erase::to_usize(part.start - start);
                // SAFETY: the part lies in the region. `ram::place` made that, so it stays mapped.
                unsafe { self.add_slot(part.start, part.end - part.start, host, flags) }
                    .context("KVM refuses the guest's memory")?;
            }
        }
        Ok(())
    }

    /// Shows the guest memory of this process's, and returns the slot. KVM refuses overlaps.
    ///
    /// # Safety
    /// The memory stays mapped until [`Vm::remove_slot`], and the guest may change it at any time.
    pub unsafe fn add_slot(&self, address: u64, len: u64, host: usize, flags: u32) -> Result<u32> {
        let mut slots = self.slots.lock();
        let slot = (0..u32::MAX).find(|slot| !slots.contains(slot)).unwrap_or(u32::MAX);
        let region = kvm_userspace_memory_region {
            slot,
            flags,
            guest_phys_addr: address,
            memory_size: len,
            userspace_addr: host as u64,
        };
        // SAFETY: the caller's.
        unsafe { self.fd.set_user_memory_region(region) }?;
        slots.insert(slot);
        Ok(slot)
    }

    /// If KVM refused, the guest could go on using whatever is mapped there next.
    pub fn remove_slot(&self, slot: u32) {
        let mut slots = self.slots.lock();
        let nothing = kvm_userspace_memory_region { slot, ..Default::default() };
        // SAFETY: a region of no size only takes memory away.
        assert!(unsafe { self.fd.set_user_memory_region(nothing) }.is_ok());
        slots.remove(&slot);
    }

    /// Has the wipe cover the pages that KVM adds to the guest's memory. The vCPUs exist, and none has run.
    pub fn take_in_kvms_pages(
        &self,
        mappings: KernelMappings,
        memory: &PrivateMemory,
    ) -> Result<()> {
        // SAFETY: only KVM makes anonymous shared mappings in the monitor, and only a running guest writes to them.
        unsafe { mappings.move_into(memory) }.context("cannot move KVM's pages into private memory")
    }

    /// Creates the chips, and returns their state at power-on.
    pub fn add_chips(&self) -> Result<Chips> {
        self.fd.create_irq_chip()?;
        self.fd
            .create_pit2(kvm_pit_config { flags: KVM_PIT_SPEAKER_DUMMY, ..Default::default() })?;
        self.save_chips()
    }

    pub fn save_chips(&self) -> Result<Chips> {
        let mut controllers = [KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC]
            .map(|chip_id| kvm_irqchip { chip_id, ..Default::default() });
        controllers.iter_mut().try_for_each(|chip| self.fd.get_irqchip(chip))?;
        Ok(Chips { controllers, timer: self.fd.get_pit2()? })
    }

    pub fn restore_chips(&self, chips: &Chips) -> Result<()> {
        self.fd.set_pit2(&chips.timer)?;
        Ok(chips.controllers.iter().try_for_each(|chip| self.fd.set_irqchip(chip))?)
    }
}

// An interrupt that KVM refuses is one that the guest misdirected, and is dropped.
impl Interrupts for Vm {
    fn set_line(&self, line: u8, asserted: bool) {
        let _ = self.fd.set_irq_line(line.into(), asserted);
    }

    fn send_msi(&self, address: u64, data: u32) {
        if let Ok(address_lo) = u32::try_from(address) {
            let _ = self.fd.signal_msi(kvm_msi { address_lo, data, ..Default::default() });
        }
    }
}

impl Doorbells for Vm {
    fn attach(&self, address: u64, event: &EventFd) -> bool {
        self.fd.register_ioevent(event, &IoEventAddress::Mmio(address), NoDatamatch).is_ok()
    }

    fn detach(&self, address: u64, event: &EventFd) {
        let _ = self.fd.unregister_ioevent(event, &IoEventAddress::Mmio(address), NoDatamatch);
    }
}
