//! Seeded abuse of the rings and the registers. After each, a reset must give a working controller.

use lacuna_devices::xhci::{MAX_BULK, TransferStatus};
use lacuna_test_driver::{FREE, Guest, RAM};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::driver::{
    BAR, BULK_IN, BULK_OUT, CHAINED, COMMANDS, CONTROL, DOORBELLS, Driver, EVENT_DEQUEUE, INPUT,
    INTERRUPTS, LINK, NORMAL, STATUS, SUCCESS, ring_of,
};
use crate::guest;
use crate::hostile::seeded;

const HAS_FAILED: u32 = 1 << 12;

#[derive(Clone, Debug)]
enum Abuse {
    Blocks(u32, Vec<(u64, u32, u32)>),
    Register(u64, Vec<u8>),
    Context(u64, u64),
    Answer(TransferStatus, usize),
    Replug,
}

fn address() -> impl Strategy<Value = u64> {
    let places = [
        0,
        FREE,
        RAM - 8,
        u64::MAX,
        u64::MAX - 15,
        COMMANDS,
        INPUT,
        ring_of(BULK_IN),
        ring_of(BULK_IN) | 1,
    ];
    prop_oneof![8 => select(places.to_vec()), 1 => any::<u64>()]
}

fn abuse() -> impl Strategy<Value = Abuse> {
    let control = (0..25_u32, 0..6_u32, 0..0x400_u32)
        .prop_map(|(kind, endpoint, flags)| 1 << 24 | endpoint << 16 | kind << 10 | flags);
    let transfer = (1..9_u32, 0..0x80_u32).prop_map(|(kind, flags)| kind << 10 | flags);
    let block = (address(), prop_oneof![0..20_u32, any::<u32>()], prop_oneof![control, transfer]);
    let register = prop_oneof![
        0..0x80_u64,
        0x440..0x640_u64,
        0x1000..0x1040_u64,
        0x2000..0x2010_u64,
        0..0x8000_u64
    ];
    let status = select(
        &[
            TransferStatus::Done,
            TransferStatus::Done,
            TransferStatus::Stalled,
            TransferStatus::Babbled,
            TransferStatus::Failed,
        ][..],
    );
    prop_oneof![
        8 => (select(&[0, CONTROL, BULK_IN, BULK_OUT][..]), vec(block, 1..6)).prop_map(|(ring, blocks)| Abuse::Blocks(ring, blocks)),
        2 => (register, vec(any::<u8>(), 1..=8)).prop_map(|(at, bytes)| Abuse::Register(at & !(bytes.len() as u64 - 1), bytes)),
        2 => (0..24_u64, address()).prop_map(|(word, value)| Abuse::Context(word, value)),
        4 => (status, 0..2 * MAX_BULK).prop_map(|(status, len)| Abuse::Answer(status, len)),
        1 => Just(Abuse::Replug),
    ]
}

fn recovers(guest: Guest) -> bool {
    guest.board.reset();
    (1..=30).for_each(|port| crate::xhci::driver::controller(&guest).unplug(port));
    let mut driver = Driver::start(guest);
    let first = driver.queue(BULK_IN, &[(FREE, 4, NORMAL | INTERRUPTS)]);
    driver.serve(|_| TransferStatus::Done);
    driver.events() == [(first, SUCCESS, 0)]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_rings_registers_and_answers(abuses in vec(abuse(), 1..40)) {
        let (mut driver, mut out) = (Driver::start(guest()), Vec::new());
        for abuse in abuses {
            let mut ended = None;
            match abuse {
                Abuse::Blocks(ring, blocks) => _ = driver.queue(ring, &blocks),
                Abuse::Register(offset, bytes) => driver.guest.store(BAR + offset, &bytes),
                Abuse::Context(word, value) => driver.guest.put(INPUT + 8 * word, &value.to_le_bytes()),
                Abuse::Answer(status, len) => ended = out.pop().map(|mut it: lacuna_devices::xhci::UsbTransfer| {
                    it.data.resize(len, 0xff);
                    (it, status)
                }),
                Abuse::Replug => {
                    driver.xhci().unplug(driver.port);
                    driver.xhci().plug(lacuna_protocol::hardware::UsbSpeed::Super);
                }
            }
            out.extend(driver.transfers(ended));
            prop_assert!(out.iter().all(|transfer| transfer.data.len() <= MAX_BULK));
            // As if the driver had read some events.
            driver.set(EVENT_DEQUEUE, driver.get(EVENT_DEQUEUE) ^ 0x80);
        }
        prop_assert!(recovers(driver.guest));
    }
}

#[test]
fn a_ring_that_never_ends_stops_the_controller() {
    let itself = (ring_of(BULK_IN), 0, LINK | CHAINED);
    for blocks in [&[itself][..], &[(FREE, 4, NORMAL | CHAINED), itself]] {
        let mut driver = Driver::start(guest());
        driver.queue(BULK_IN, blocks);
        assert!(driver.transfers(None).is_empty());
        assert_ne!(driver.get(STATUS) & HAS_FAILED, 0);
        assert!(recovers(driver.guest));
    }
}

#[test]
fn endless_commands_and_endless_idle_tasks_each_end_their_turn() {
    let mut driver = Driver::start(guest());
    driver.queue(BULK_IN, &[(0, 0, 8 << 10), (ring_of(BULK_IN), 0, LINK)]);
    assert!(driver.transfers(None).is_empty());
    // The ring then never looks full.
    driver.set(EVENT_DEQUEUE, 0);
    driver.queue(0, &[(0, 0, 23 << 10), (COMMANDS + 48, 0, LINK)]);
    driver.set(DOORBELLS, 0);
    assert!(recovers(driver.guest));
}
