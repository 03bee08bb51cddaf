//! The devices that a guest cannot discover by itself.

use std::ops::Range;

use acpi_tables::aml::{
    AddressSpace, AddressSpaceCacheable, Device, EISAName, IO, Interrupt, Name, Package,
    PackageBuilder, ResourceTemplate, ZERO,
};
use acpi_tables::{Aml, AmlSink};
use lacuna_devices::layout::{
    FW_CFG_PORT, KEYBOARD_COMMAND_PORT, KEYBOARD_DATA_PORT, KEYBOARD_LINE, LOW_RAM_LIMIT,
    PCI_CONFIG_PORT, PCI_SLOTS, RTC_LINE, RTC_PORT, SERIAL_LINE, SERIAL_PORT, SLEEP_TYPE_OFF,
    pci_line,
};

use super::{Extras, IO_APIC, hotplug};

pub fn body(high_window: &Range<u64>, Extras { has_seat, has_hotplug }: Extras) -> Vec<u8> {
    let mut bytes = Vec::new();
    pci_root(high_window, &mut bytes);
    isa_device("\\_SB_.COM1", "PNP0501", &[(SERIAL_PORT, 8)], SERIAL_LINE, &mut bytes);
    isa_device("\\_SB_.RTC_", "PNP0B00", &[(RTC_PORT, 2)], RTC_LINE, &mut bytes);
    if has_seat {
        let ports = [(KEYBOARD_DATA_PORT, 1), (KEYBOARD_COMMAND_PORT, 1)];
        isa_device("\\_SB_.KBD_", "PNP0303", &ports, KEYBOARD_LINE, &mut bytes);
    }
    firmware_config(&mut bytes);
    if has_hotplug {
        hotplug::describe(&mut bytes);
    }
    crate::generation::describe(&mut bytes);
    let off = Package::new(vec![&SLEEP_TYPE_OFF, &SLEEP_TYPE_OFF, &ZERO, &ZERO]);
    Name::new("\\_S5_".into(), &off).to_aml_bytes(&mut bytes);
    bytes
}

fn pci_root(high_window: &Range<u64>, sink: &mut dyn AmlSink) {
    use AddressSpaceCacheable::NotCacheable;
    let mut routes = PackageBuilder::new();
    for slot in 1..PCI_SLOTS {
        let any_function = u32::from(slot) << 16 | 0xffff;
        routes.add_element(&Package::new(vec![&any_function, &ZERO, &ZERO, &pci_line(slot)]));
    }
    let memory =
        |start: u64, end: u64| AddressSpace::new_memory(NotCacheable, true, start, end - 1, None);
    let resources = Name::new(
        "_CRS".into(),
        &ResourceTemplate::new(vec![
            &AddressSpace::new_bus_number(0_u16, 0),
            &IO::new(PCI_CONFIG_PORT, PCI_CONFIG_PORT, 1, 8),
            &AddressSpace::new_io(0, PCI_CONFIG_PORT - 1, None),
            &AddressSpace::new_io(PCI_CONFIG_PORT + 8, u16::MAX, None),
            &memory(LOW_RAM_LIMIT, IO_APIC.into()),
            &memory(high_window.start, high_window.end),
        ]),
    );
    Device::new(
        "\\_SB_.PCI0".into(),
        vec![
            &Name::new("_HID".into(), &EISAName::new("PNP0A03")),
            &Name::new("_UID".into(), &ZERO),
            &resources,
            &Name::new("_PRT".into(), &routes),
        ],
    )
    .to_aml_bytes(sink);
}

fn isa_device(path: &str, id: &str, ports: &[(u16, u8)], line: u8, sink: &mut dyn AmlSink) {
    let consumer = true;
    let edge = true;
    let active_low = false;
    let shared = false;
    let interrupt = Interrupt::new(consumer, edge, active_low, shared, line.into());
    let ports: Vec<_> = ports.iter().map(|&(port, count)| IO::new(port, port, 1, count)).collect();
    let used = ports.iter().map(|port| port as &dyn Aml).chain([&interrupt as &dyn Aml]);
    let resources = Name::new("_CRS".into(), &ResourceTemplate::new(used.collect()));
    Device::new(path.into(), vec![&Name::new("_HID".into(), &EISAName::new(id)), &resources])
        .to_aml_bytes(sink);
}

/// Lets the guest's system read the host's settings, and whether it is to be saved.
fn firmware_config(sink: &mut dyn AmlSink) {
    const PRESENT_BUT_HIDDEN: u8 = 0x0b;
    let ports = IO::new(FW_CFG_PORT, FW_CFG_PORT, 1, 12);
    Device::new(
        "\\_SB_.FWCF".into(),
        vec![
            &Name::new("_HID".into(), &"QEMU0002"),
            &Name::new("_STA".into(), &PRESENT_BUT_HIDDEN),
            &Name::new("_CRS".into(), &ResourceTemplate::new(vec![&ports])),
        ],
    )
    .to_aml_bytes(sink);
}
