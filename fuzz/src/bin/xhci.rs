//! The USB controller, with a device that answers anything.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../crates/lacuna-devices/tests/devices/xhci/driver.rs"]
mod driver;

use arbitrary::Arbitrary;
use lacuna_devices::layout::USB_SLOT;
use lacuna_devices::pci::GuestPciAddress;
use lacuna_devices::xhci::{MAX_BULK, TransferStatus, UsbTransfer, Xhci};
use lacuna_fuzz::machine::{Access, Place};
use lacuna_protocol::hardware::UsbSpeed;
use lacuna_test_driver::Guest;

use self::driver::{BULK_IN, BULK_OUT, CONTROL, Driver, EVENT_DEQUEUE, INPUT};

const RINGS: [u32; 4] = [0, CONTROL, BULK_IN, BULK_OUT];
const STATUSES: [TransferStatus; 4] = [
    TransferStatus::Done,
    TransferStatus::Stalled,
    TransferStatus::Babbled,
    TransferStatus::Failed,
];

#[derive(Arbitrary, Debug)]
enum Step {
    Blocks(u8, Vec<(Place, u32, u32)>),
    /// For the device's slot, with the input context.
    Command {
        kind: u8,
        endpoint: u8,
        flags: u16,
    },
    Context(u8, u32),
    Access(Access),
    Answer(u8, u16),
    ReadEvents(u8),
    Replug,
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let mut driver = Driver::start(Guest::new(|board| {
        let usb = Xhci::new(board.wiring.memory.clone())?;
        board.plug_pci("usb", GuestPciAddress::new(USB_SLOT, 0), std::sync::Arc::new(usb))
    }));
    let mut waiting = Vec::<UsbTransfer>::new();
    for step in steps {
        let mut ended = None;
        match step {
            Step::Blocks(ring, blocks) => {
                let blocks = blocks.into_iter().map(|(at, len, flags)| (at.address(), len, flags));
                driver.queue(RINGS[usize::from(ring % 4)], &Vec::from_iter(blocks));
            }
            Step::Command { kind, endpoint, flags } => {
                let [kind, endpoint] = [kind % 32, endpoint].map(u32::from);
                let control = 1 << 24 | endpoint << 16 | kind << 10 | u32::from(flags % 0x400);
                driver.queue(0, &[(INPUT, 0, control)]);
            }
            Step::Context(word, it) => {
                driver.guest.put(INPUT + 4 * u64::from(word), &it.to_le_bytes())
            }
            Step::Access(access) => access.apply(&driver.guest, USB_SLOT),
            Step::Answer(status, len) => {
                ended = waiting.pop().map(|mut transfer| {
                    transfer.data.resize(4 * usize::from(len), 0xff);
                    (transfer, STATUSES[usize::from(status % 4)])
                });
            }
            Step::ReadEvents(bits) => {
                driver.set(EVENT_DEQUEUE, driver.get(EVENT_DEQUEUE) ^ u32::from(bits))
            }
            Step::Replug => {
                driver.xhci().unplug(driver.port);
                driver.xhci().plug(UsbSpeed::Super);
            }
        }
        waiting.extend(driver.transfers(ended));
        assert!(waiting.iter().all(|transfer| transfer.data.len() <= MAX_BULK));
    }
    driver.guest.board.reset();
    (1..=30).for_each(|port| driver.xhci().unplug(port));
    Driver::start(driver.guest);
});
