//! The devices that a guest cannot discover by itself.

use std::ops::Range;

use acpi_tables::aml::{
    AddressSpace, AddressSpaceCacheable, Arg, Device, EISAName, IO, If, Interrupt, Memory32Fixed,
    Method, Name, Package, PackageBuilder, Path, ResourceTemplate, Return, Store, ZERO,
};
use acpi_tables::{Aml, AmlSink};
use lacuna_devices::layout::{
    FW_CFG_PORT, HPET_ADDRESS, KEYBOARD_COMMAND_PORT, KEYBOARD_DATA_PORT, KEYBOARD_LINE,
    LOW_RAM_LIMIT, PCI_CONFIG_PORT, PCI_SLOTS, RTC_LINE, RTC_PORT, SERIAL_LINE, SERIAL_PORT,
    SLEEP_TYPE_OFF, TPM_ADDRESS, TPM_SIZE, pci_line, pic_line,
};
use lacuna_devices::standard::LEGACY_WINDOW;

use super::{Extras, IO_APIC, hotplug};

pub fn body(cpus: u8, high_window: &Range<u64>, extras: Extras) -> Vec<u8> {
    let Extras { has_seat, has_hotplug, has_vga, has_tpm, is_standard } = extras;
    let mut bytes = Vec::new();
    pci_root(high_window, has_vga, &mut bytes);
    if is_standard {
        (0..cpus).for_each(|id| processor(id, &mut bytes));
        let id = EISAName::new("PNP0103");
        memory_device("\\_SB_.HPET", &id, (HPET_ADDRESS, 0x400), &mut bytes);
    }
    if has_tpm {
        memory_device("\\_SB_.TPM_", &"MSFT0101", (TPM_ADDRESS, TPM_SIZE), &mut bytes);
    }
    isa_device("\\_SB_.PCI0.COM1", "PNP0501", &[(SERIAL_PORT, 8)], SERIAL_LINE, &mut bytes);
    isa_device("\\_SB_.PCI0.RTC_", "PNP0B00", &[(RTC_PORT, 2)], RTC_LINE, &mut bytes);
    if has_seat {
        let ports = [(KEYBOARD_DATA_PORT, 1), (KEYBOARD_COMMAND_PORT, 1)];
        isa_device("\\_SB_.PCI0.KBD_", "PNP0303", &ports, KEYBOARD_LINE, &mut bytes);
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

fn processor(id: u8, sink: &mut dyn AmlSink) {
    let names = [Name::new("_HID".into(), &"ACPI0007"), Name::new("_UID".into(), &id)];
    Device::new(format!("\\_SB_.C{id:03X}").as_str().into(), vec![&names[0], &names[1]])
        .to_aml_bytes(sink);
}

fn memory_device(path: &str, id: &dyn Aml, (start, len): (u32, u32), sink: &mut dyn AmlSink) {
    let registers = Memory32Fixed::new(true, start, len);
    let resources = Name::new("_CRS".into(), &ResourceTemplate::new(vec![&registers]));
    Device::new(path.into(), vec![&Name::new("_HID".into(), id), &resources]).to_aml_bytes(sink);
}

fn routes(name: &str, line_of: fn(u8) -> u8) -> Name {
    let mut routes = PackageBuilder::new();
    for slot in 1..PCI_SLOTS {
        let any_function = u32::from(slot) << 16 | 0xffff;
        routes.add_element(&Package::new(vec![&any_function, &ZERO, &ZERO, &line_of(slot)]));
    }
    Name::new(name.into(), &routes)
}

fn pci_root(high_window: &Range<u64>, has_vga: bool, sink: &mut dyn AmlSink) {
    use AddressSpaceCacheable::NotCacheable;
    // A system that uses the I/O APIC says so by calling _PIC.
    let uses_apic = Path::new("\\APIC");
    Name::new("\\APIC".into(), &ZERO).to_aml_bytes(sink);
    Method::new("\\_PIC".into(), 1, false, vec![&Store::new(&uses_apic, &Arg(0))])
        .to_aml_bytes(sink);
    let tables = ["PRTA", "PRTP"].map(Path::new);
    let [by_apic, by_pic] = tables.each_ref().map(|table| Return::new(table));
    let memory =
        |start: u64, end: u64| AddressSpace::new_memory(NotCacheable, true, start, end - 1, None);
    let (bus, config_ports) =
        (AddressSpace::new_bus_number(0_u16, 0), IO::new(PCI_CONFIG_PORT, PCI_CONFIG_PORT, 1, 8));
    let ports = [(0, PCI_CONFIG_PORT - 1), (PCI_CONFIG_PORT + 8, u16::MAX)]
        .map(|(first, last)| AddressSpace::new_io(first, last, None));
    let windows = [LOW_RAM_LIMIT..IO_APIC.into(), high_window.clone()]
        .into_iter()
        .chain(has_vga.then_some(LEGACY_WINDOW));
    let windows = Vec::from_iter(windows.map(|it| memory(it.start, it.end)));
    let mut ranges: Vec<&dyn Aml> = vec![&bus, &config_ports, &ports[0], &ports[1]];
    ranges.extend(windows.iter().map(|it| it as &dyn Aml));
    let resources = Name::new("_CRS".into(), &ResourceTemplate::new(ranges));
    Device::new(
        "\\_SB_.PCI0".into(),
        vec![
            &Name::new("_HID".into(), &EISAName::new("PNP0A03")),
            &Name::new("_UID".into(), &ZERO),
            &resources,
            &routes("PRTA", pci_line),
            &routes("PRTP", pic_line),
            &Method::new(
                "_PRT".into(),
                0,
                false,
                vec![&If::new(&uses_apic, vec![&by_apic]), &by_pic],
            ),
        ],
    )
    .to_aml_bytes(sink);
}

/// Its path lies under the bridge that claims its ports, since Windows gives out resources along that tree.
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
        "\\_SB_.PCI0.FWCF".into(),
        vec![
            &Name::new("_HID".into(), &"QEMU0002"),
            &Name::new("_STA".into(), &PRESENT_BUT_HIDDEN),
            &Name::new("_CRS".into(), &ResourceTemplate::new(vec![&ports])),
        ],
    )
    .to_aml_bytes(sink);
}
