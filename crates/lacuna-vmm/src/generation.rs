//! The VM generation ID. When it changes, a guest knows that it is a copy, and reseeds its randomness.

use acpi_tables::aml::{Device, Method, Name, Notify, Package, Path, Return, Scope, ZERO};
use acpi_tables::{Aml, AmlSink};
use anyhow::Result;
use lacuna_devices::layout::GENERATION_GPE;
use lacuna_erase::{PAGE, PrivateMemory};
use rustix::rand::{GetRandomFlags, getrandom};
use vm_memory::{Bytes, GuestAddress};

use crate::vm::{KVM_PAGES, Vm};

/// The ID's page, which must not lie in what the guest takes for RAM.
const ADDRESS: u64 = KVM_PAGES.start - PAGE as u64;

/// Gives the machine an ID that no other has.
pub fn add(memory: &PrivateMemory, vm: &Vm) -> Result<()> {
    let page = crate::ram::add(memory, ADDRESS..KVM_PAGES.start)?;
    let mut id = [0; 16];
    getrandom(&mut id, GetRandomFlags::empty())?;
    page.write_slice(&id, GuestAddress(ADDRESS))?;
    vm.add_memory(&page)
}

pub fn describe(sink: &mut dyn AmlSink) {
    const DEVICE: &str = "\\_SB_.VGEN";
    const CHANGED: u8 = 0x80;
    let address = Package::new(vec![&ADDRESS, &ZERO]);
    Device::new(
        DEVICE.into(),
        vec![
            &Name::new("_HID".into(), &"VMGENCTR"),
            &Name::new("_CID".into(), &"VM_Gen_Counter"),
            &Name::new("_DDN".into(), &"VM_Gen_Counter"),
            &Method::new("ADDR".into(), 0, false, vec![&Return::new(&address)]),
        ],
    )
    .to_aml_bytes(sink);
    let name = Path::new(&format!("_E{GENERATION_GPE:02X}"));
    let device = Path::new(DEVICE);
    let notice = Notify::new(&device, &CHANGED);
    Scope::new("\\_GPE".into(), vec![&Method::new(name, 0, false, vec![&notice])])
        .to_aml_bytes(sink);
}
