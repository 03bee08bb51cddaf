//! The host's PCI functions, assigned through VFIO. Their DMA goes straight into private memory, and
//! their interrupts straight into KVM.
#![expect(unsafe_code, reason = "gives the IOMMU raw memory")]

mod bars;
mod device;
mod function;
mod interrupts;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kvm_bindings::{kvm_create_device, kvm_device_type_KVM_DEV_TYPE_VFIO};
use lacuna_devices::layout::ASSIGNED_SLOTS;
use lacuna_devices::pci::GuestPciAddress;
use lacuna_devices::{Board, GuestMemory};
use lacuna_protocol::hardware::PciDevice;
use vfio_ioctls::{VfioContainer, VfioDeviceFd};

use self::device::OpenedDevice;
use self::function::AssignedFunction;
use crate::vm::Vm;

/// Dropping it closes each device, which the kernel then resets and cuts off from the guest's RAM.
pub struct VfioDevices {
    vm: Arc<Vm>,
    ram: GuestMemory,
    board: Arc<Board>,
    /// They share one, so that RAM counts once against the limit on locked memory.
    container: Option<Arc<VfioContainer>>,
    /// By slot. These are the last references, so only the thread that may close a device drops one.
    functions: BTreeMap<u8, Arc<AssignedFunction>>,
    /// Tells KVM of them, so that it honours the guest's cache flushes where DMA does not snoop.
    kvm: Arc<VfioDeviceFd>,
}

fn name_of(slot: u8) -> String {
    format!("assigned{slot}")
}

impl VfioDevices {
    pub(crate) fn new(vm: Arc<Vm>, ram: GuestMemory, board: Arc<Board>) -> Result<Self> {
        let mut device =
            kvm_create_device { type_: kvm_device_type_KVM_DEV_TYPE_VFIO, ..Default::default() };
        let kvm = vm.fd.create_device(&mut device).context("this KVM cannot work with VFIO")?;
        let kvm = Arc::new(VfioDeviceFd::new_from_kvm(kvm));
        Ok(Self { vm, ram, board, container: None, functions: BTreeMap::new(), kvm })
    }

    /// Puts the device on the bus, and returns its slot.
    pub fn assign(&mut self, config: &PciDevice) -> Result<u8> {
        let assigned = self.try_assign(config);
        assigned.with_context(|| format!("cannot assign {}", config.address))
    }

    fn try_assign(&mut self, config: &PciDevice) -> Result<u8> {
        let slot = ASSIGNED_SLOTS.clone().find(|slot| !self.functions.contains_key(slot));
        let slot = slot.context("the guest has no free slot")?;
        let container = match &self.container {
            Some(container) => container.clone(),
            None => Arc::new(VfioContainer::new(Some(self.kvm.clone()))?),
        };
        let device = OpenedDevice::open(&config.address, container.clone())?;
        ensure!(device.was_reset() || !config.must_reset, "the kernel could not reset it");
        if self.container.is_none() {
            // SAFETY: `ram::place` made the regions, so they stay mapped, and only volatile accesses
            // touch them.
            unsafe { container.vfio_map_guest_memory(&self.ram) }.context(
                "the IOMMU does not take the guest's RAM; lower --memory, or raise `ulimit -l`",
            )?;
        }
        let function = Arc::new(AssignedFunction::new(device, slot, &self.vm)?);
        self.board.plug_pci(&name_of(slot), GuestPciAddress::new(slot, 0), function.clone())?;
        self.functions.insert(slot, function);
        self.container = Some(container);
        Ok(slot)
    }

    pub fn release(&mut self, slot: u8) {
        self.board.unplug(&name_of(slot));
        self.functions.remove(&slot);
        // The kernel has dropped its mappings with its last device.
        self.container.take_if(|_| self.functions.is_empty());
    }
}

impl Drop for VfioDevices {
    fn drop(&mut self) {
        self.functions.keys().for_each(|&slot| self.board.unplug(&name_of(slot)));
    }
}
