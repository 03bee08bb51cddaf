//! The serial port, the clock, the keyboard, fw_cfg and ramfb, power, hot-plug, the flash chip and the PCI bus with
//! two functions that have every kind of BAR and of interrupt.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../crates/lacuna-devices/tests/devices/probe.rs"]
mod probe;

use arbitrary::Arbitrary;
use lacuna_devices::GuestMemory;
use lacuna_devices::layout::{
    ARRIVED_PORT, ASSIGNED_SLOTS, FW_CFG_PORT, KEYBOARD_DATA_PORT, PCI_CONFIG_PORT, PM_EVENT_PORT,
    RTC_PORT, SERIAL_PORT,
};
use lacuna_devices::pci::GuestPciAddress;
use lacuna_fuzz::machine::{Access, Place, Value, look_at_the_screen};
use lacuna_test_driver::Guest;
use vm_memory::GuestAddress;

use self::probe::{FIRST, FIXED_MEMORY, FIXED_PORT, MSIX_PENDING, MSIX_TABLE, Probe, SLOT};

const SECOND: GuestPciAddress = GuestPciAddress::new(SLOT, 1);
/// Where the first function answers, until the guest moves its BARs.
const REGIONS: [u64; 6] = [
    0x9000_0000,
    0x9001_0000 + MSIX_TABLE,
    0x9001_0000 + MSIX_PENDING,
    8 << 30,
    FIXED_MEMORY,
    u64::MAX - 0xff,
];
const FLASH: u64 = 0xffc0_0000;
const DEVICES: [u16; 9] = [
    SERIAL_PORT,
    RTC_PORT,
    KEYBOARD_DATA_PORT,
    FW_CFG_PORT,
    PCI_CONFIG_PORT,
    PM_EVENT_PORT,
    ARRIVED_PORT,
    FIXED_PORT,
    0xc000,
];

#[derive(Arbitrary, Debug)]
enum Step {
    In(u8, Value),
    Out(u8, Value),
    /// Has fw_cfg read its request from there.
    Transfer(Place),
    Flash(u16, Value),
    Slot(u8, Access),
    Configure {
        is_second: bool,
        offset: u8,
        value: u32,
    },
    Load(u8, u8, Value),
    Store(u8, u8, Value),
    Key(u16, bool),
    Type(Vec<u8>),
    Plug,
    Reset,
}

fn port(choice: u8) -> u16 {
    DEVICES[usize::from(choice >> 4) % DEVICES.len()] + u16::from(choice & 0xf)
}

fn address(region: u8, offset: u8) -> u64 {
    REGIONS[usize::from(region) % REGIONS.len()] + u64::from(offset)
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let guest = Guest::new(|board| {
        board.plug_flash(GuestMemory::from_ranges(&[(GuestAddress(FLASH), 0x8000)])?)?;
        Probe::plug(board, "first", FIRST)?;
        Probe::plug(board, "second", SECOND)?;
        board.plug_seat(Box::new(|| {}))
    });
    [FIRST, SECOND].into_iter().for_each(|address| probe::place_bars(&guest, address));
    let board = &guest.board;
    for step in steps {
        match step {
            Step::In(choice, mut room) => board.read_port(port(choice), room.bytes()),
            Step::Out(choice, mut value) => _ = board.write_port(port(choice), value.bytes()),
            Step::Transfer(place) => {
                let address = place.address().to_be_bytes();
                guest.output(FW_CFG_PORT + 4, &address[..4]);
                guest.output(FW_CFG_PORT + 8, &address[4..]);
            }
            Step::Flash(at, mut value) => {
                _ = board.write_memory(FLASH + u64::from(at), value.bytes())
            }
            Step::Slot(slot, access) => access.apply(&guest, slot % 32),
            Step::Configure { is_second, offset, value } => {
                probe::write_config(&guest, if is_second { SECOND } else { FIRST }, offset, value);
            }
            Step::Load(region, at, mut room) => {
                board.read_memory(address(region, at), room.bytes())
            }
            Step::Store(region, at, mut it) => {
                _ = board.write_memory(address(region, at), it.bytes())
            }
            Step::Key(code, is_down) => board.seat().unwrap().key(code, is_down),
            Step::Type(bytes) => board.serial().receive(&bytes),
            Step::Plug => {
                board.unplug("second");
                Probe::plug(board, "second", SECOND).unwrap();
                board.hotplug().announce_arrival(ASSIGNED_SLOTS.start);
            }
            Step::Reset => board.reset(),
        }
        guest.run_devices();
        look_at_the_screen(&guest);
    }
});
