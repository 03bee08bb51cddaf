//! The ACPI tables, the same for all three ways to boot.

mod dsdt;
mod hotplug;
mod linker;

use std::mem::offset_of;
use std::ops::Range;

use acpi_tables::Aml;
use acpi_tables::facs::FACS;
use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use lacuna_devices::TPM_REQUEST;
use lacuna_devices::layout::{
    GPE_STATUS_PORT, HPET_ADDRESS, HPET_ID, PM_CONTROL_PORT, PM_EVENT_PORT, PM_TIMER_PORT,
    RESET_PORT, RESET_VALUE, RTC_CENTURY, SCI_LINE, TPM_ADDRESS,
};

pub use self::linker::Linker;
use self::linker::Part;

const OEM: [u8; 6] = *b"LACUNA";
const OEM_TABLE: [u8; 8] = *b"LACUNAVM";
const HEADER: u32 = 36;
const IO_APIC: u32 = 0xfec0_0000;
const LOCAL_APIC: u32 = 0xfee0_0000;
/// The least that the TCG's firmware profile allows. SeaBIOS starts the TPM only if there is a log.
const TPM_LOG_SIZE: u32 = 64 << 10;
const TPM_LOG_POINTER: usize = 68;

/// What not every board has.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub has_seat: bool,
    pub has_hotplug: bool,
    pub has_vga: bool,
    pub has_tpm: bool,
    /// It has an HPET, and describes its processors as Windows and the BSDs need.
    pub is_standard: bool,
}

/// `high_window` is where 64-bit BARs may go.
pub fn tables(cpus: u8, high_window: &Range<u64>, extras: Extras) -> Linker {
    let mut linker = Linker::default();
    let facs = linker.add(Part::Tables, &bytes_of(&FACS::new()), &[], &[]);
    let tpm_log =
        extras.has_tpm.then(|| linker.add(Part::Tables, &vec![0; TPM_LOG_SIZE as usize], &[], &[]));
    let mut add = |table: Vec<u8>, pointers: &[usize]| {
        linker.add(Part::Tables, &table, pointers, &[(9, table.len())])
    };
    let dsdt = add(table(*b"DSDT", 2, &dsdt::body(cpus, high_window, extras)), &[]);
    let fadt = add(
        fadt(facs, dsdt, extras),
        &[offset_of!(FADTBuilder, firmware_ctrl), offset_of!(FADTBuilder, dsdt)],
    );
    let madt = add(table(*b"APIC", 3, &madt_body(cpus)), &[]);
    let hpet = extras.is_standard.then(|| add(table(*b"HPET", 1, &hpet_body()), &[]));
    let tpm = tpm_log.map(|log| add(table(*b"TPM2", 4, &tpm_body(log)), &[TPM_LOG_POINTER]));
    let listed = [fadt, madt].into_iter().chain(hpet).chain(tpm);
    let entries = Vec::from_iter(listed.map(|it| u64::from(it).to_le_bytes()));
    let pointers = Vec::from_iter((HEADER as usize..).step_by(8).take(entries.len()));
    let xsdt = add(table(*b"XSDT", 1, entries.as_flattened()), &pointers);
    linker.add(Part::Root, &bytes_of(&Rsdp::new(OEM, xsdt.into())), &[24], &[(8, 20), (32, 36)]);
    linker
}

fn bytes_of(structure: &dyn Aml) -> Vec<u8> {
    let mut bytes = Vec::new();
    structure.to_aml_bytes(&mut bytes);
    bytes
}

fn table(signature: [u8; 4], revision: u8, body: &[u8]) -> Vec<u8> {
    let mut table = Sdt::new(signature, HEADER, revision, OEM, OEM_TABLE, 1);
    table.append_slice(body);
    table.as_slice().to_vec()
}

fn fadt(facs: u32, dsdt: u32, Extras { has_seat, has_vga, .. }: Extras) -> Vec<u8> {
    const HAS_ISA_DEVICES: u16 = 1 << 0;
    const HAS_8042: u16 = 1 << 1;
    const HAS_NO_VGA: u16 = 1 << 2;
    const NO_SUCH_STATE: u16 = 0x0fff;
    let mut fadt = FADTBuilder::new(OEM, OEM_TABLE, 1)
        .firmware_ctrl_32(facs)
        .dsdt_32(dsdt)
        .flag(Flags::Wbinvd)
        .flag(Flags::ProcC1)
        .flag(Flags::PwrButton)
        .flag(Flags::SlpButton)
        .flag(Flags::FixRtc)
        .flag(Flags::ResetRegSup);
    fadt.sci_int = u16::from(SCI_LINE).into();
    (fadt.pm1a_evt_blk, fadt.pm1_evt_len) = (u32::from(PM_EVENT_PORT).into(), 4);
    (fadt.pm1a_cnt_blk, fadt.pm1_cnt_len) = (u32::from(PM_CONTROL_PORT).into(), 2);
    (fadt.pm_tmr_blk, fadt.pm_tmr_len) = (u32::from(PM_TIMER_PORT).into(), 4);
    (fadt.p_lvl2_lat, fadt.p_lvl3_lat) = (NO_SUCH_STATE.into(), NO_SUCH_STATE.into());
    (fadt.gpe0_blk, fadt.gpe0_blk_len) = (u32::from(GPE_STATUS_PORT).into(), 2);
    // Some of Microsoft's loaders read only these forms.
    let ports = |first: u16, bits| {
        GAS::new(AddressSpace::SystemIo, bits, 0, AccessSize::Undefined, first.into())
    };
    (fadt.x_pm1a_evt_blk, fadt.x_pm1a_cnt_blk) =
        (ports(PM_EVENT_PORT, 32), ports(PM_CONTROL_PORT, 16));
    (fadt.x_pm_tmr_blk, fadt.x_gpe0_blk) = (ports(PM_TIMER_PORT, 32), ports(GPE_STATUS_PORT, 16));
    fadt.century = RTC_CENTURY;
    fadt.iapc_boot_arch = (HAS_ISA_DEVICES
        | if has_vga { 0 } else { HAS_NO_VGA }
        | if has_seat { HAS_8042 } else { 0 })
    .into();
    fadt.reset_reg =
        GAS::new(AddressSpace::SystemIo, 8, 0, AccessSize::ByteAccess, RESET_PORT.into());
    fadt.reset_value = RESET_VALUE;
    bytes_of(&fadt.finalize())
}

/// Its ID and its registers, with no number, no least period, and no protection for their page.
fn hpet_body() -> Vec<u8> {
    let registers =
        GAS::new(AddressSpace::SystemMemory, 64, 0, AccessSize::Undefined, HPET_ADDRESS.into());
    [&HPET_ID.to_le_bytes()[..], &bytes_of(&registers), &[0; 4]].concat()
}

/// A client's TPM, its control area, a start method without parameters, and the log of measurements.
fn tpm_body(log: u32) -> Vec<u8> {
    const COMMAND_RESPONSE_BUFFER: u32 = 7;
    [
        &[0; 4][..],
        &(u64::from(TPM_ADDRESS) + TPM_REQUEST).to_le_bytes(),
        &COMMAND_RESPONSE_BUFFER.to_le_bytes(),
        &[0; 12],
        &TPM_LOG_SIZE.to_le_bytes(),
        &u64::from(log).to_le_bytes(),
    ]
    .concat()
}

/// KVM wires each ISA interrupt to the I/O APIC's pin of the same number, the timer's included.
fn madt_body(cpus: u8) -> Vec<u8> {
    const HAS_PICS: u32 = 1;
    const LEVEL_HIGH: u8 = 0x0d;
    let mut body = [LOCAL_APIC, HAS_PICS].map(u32::to_le_bytes).concat();
    for cpu in 0..cpus {
        body.extend([0, 8, cpu, cpu, 1, 0, 0, 0]);
    }
    body.extend([[1, 12, 0, 0], IO_APIC.to_le_bytes(), [0; 4]].concat());
    body.extend([2, 10, 0, SCI_LINE, SCI_LINE, 0, 0, 0, LEVEL_HIGH, 0]);
    // NMIs reach every CPU on LINT1.
    body.extend([4, 6, 0xff, 0, 0, 1]);
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_linked_table_is_reachable_from_the_root_and_sums_to_zero() {
        const BASE: u32 = 0xe_0000;
        let linked = tables(
            64,
            &(1 << 32..1 << 40),
            Extras {
                has_seat: true,
                has_hotplug: true,
                has_vga: true,
                has_tpm: true,
                is_standard: true,
            },
        )
        .link(BASE);
        let word =
            |bytes: &[u8], at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap());
        let sum = |bytes: &[u8]| bytes.iter().fold(0_u8, |sum, &byte| sum.wrapping_add(byte));
        let follow = |from: &[u8], at, signature: &[u8]| {
            let table = &linked[(word(from, at) - BASE) as usize..];
            let table = &table[..word(table, 4) as usize];
            assert!(table.starts_with(signature));
            assert!(signature == b"FACS" || sum(table) == 0);
            table
        };
        assert!(linked.starts_with(b"RSD PTR "));
        assert_eq!((sum(&linked[..20]), sum(&linked[..36])), (0, 0));
        let xsdt = follow(&linked, 24, b"XSDT");
        let fadt = follow(xsdt, 36, b"FACP");
        follow(xsdt, 44, b"APIC");
        assert_eq!(follow(xsdt, 52, b"HPET").len(), 56);
        let log = word(follow(xsdt, 60, b"TPM2"), TPM_LOG_POINTER) - BASE;
        assert!(linked[log as usize..][..TPM_LOG_SIZE as usize].iter().all(|byte| *byte == 0));
        assert!(linked.len() <= 0x10_0000 - BASE as usize);
        for (old, extended) in [(56, 148), (64, 172), (76, 208), (80, 220)] {
            assert_eq!(word(fadt, old), word(fadt, extended + 4));
        }
        follow(fadt, 36, b"FACS");
        follow(fadt, 40, b"DSDT");
    }
}
