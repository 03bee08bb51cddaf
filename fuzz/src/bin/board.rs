//! The serial port, the clock, the keyboard, fw_cfg and ramfb, power, hot-plug, the flash chip and the PCI bus.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use arbitrary::Arbitrary;
use lacuna_devices::driver::Guest;
use lacuna_devices::layout::{
    ARRIVED_PORT, ASSIGNED_SLOTS, FW_CFG_PORT, KEYBOARD_DATA_PORT, PCI_CONFIG_PORT, PM_EVENT_PORT,
    RTC_PORT, SERIAL_PORT,
};
use lacuna_devices::{GuestMemory, Parts};
use lacuna_fuzz::machine::{Access, Place, Value, look_at_the_screen};
use vm_memory::GuestAddress;

const FLASH: u64 = 0xffc0_0000;
const DEVICES: [u16; 7] = [
    SERIAL_PORT,
    RTC_PORT,
    KEYBOARD_DATA_PORT,
    FW_CFG_PORT,
    PCI_CONFIG_PORT,
    PM_EVENT_PORT,
    ARRIVED_PORT,
];

#[derive(Arbitrary, Debug)]
enum Step {
    In(u8, Value),
    Out(u8, Value),
    /// Has fw_cfg read its order from there.
    Transfer(Place),
    Flash(u16, Value),
    Slot(u8, Access),
    Key(u16, bool),
    Type(Vec<u8>),
    Plug,
    Reset,
}

fn port(choice: u8) -> u16 {
    DEVICES[usize::from(choice >> 4) % DEVICES.len()] + u16::from(choice & 0xf)
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let flash = Some(GuestMemory::from_ranges(&[(GuestAddress(FLASH), 0x8000)]).unwrap());
    let guest = Guest::new(Parts { flash, screen: Some(Box::new(|| {})), ..Parts::default() });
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
            Step::Flash(at, mut value) => board.write_memory(FLASH + u64::from(at), value.bytes()),
            Step::Slot(slot, access) => access.apply(&guest, slot % 32),
            Step::Key(code, is_down) => board.seat().unwrap().key(code, is_down),
            Step::Type(bytes) => board.serial().receive(&bytes),
            Step::Plug => board.hotplug().announce_arrival(ASSIGNED_SLOTS.start),
            Step::Reset => board.reset(),
        }
        board.tick();
        look_at_the_screen(&guest);
    }
});
