#![expect(clippy::unwrap_used, reason = "test helpers")]

pub mod driver;
mod hostile;

use lacuna_devices::layout::{USB_SLOT, pci_line};
use lacuna_devices::xhci::{MAX_BULK, TransferStatus, UsbRequest};
use lacuna_test_driver::{FREE, RAM};

use self::driver::{
    BULK_IN, BULK_OUT, CHAINED, CONTROL, Driver, IF_SHORT, INTERRUPTS, NORMAL, SUCCESS, ring_of,
};
use crate::{asserted, guest};

const TRANSACTION_ERROR: u8 = 4;
const STALL: u8 = 6;
const SHORT: u8 = 13;

const RESET_ENDPOINT: u32 = 14;
const STOP_ENDPOINT: u32 = 15;
const SET_DEQUEUE: u32 = 16;

fn control_read(driver: &mut Driver, len: u32) -> u64 {
    let setup = u64::from_le_bytes([0x80, 6, 0, 1, 0, 0, 64, 0]);
    driver.queue(
        CONTROL,
        &[
            (setup, 8, 2 << 10 | 1 << 6),
            (FREE, len, 3 << 10 | IF_SHORT),
            (0, 0, 4 << 10 | INTERRUPTS),
        ],
    )
}

#[test]
fn a_short_control_read_tells_what_is_missing_and_then_succeeds() {
    let mut driver = Driver::start(guest());
    let setup = control_read(&mut driver, 64);
    driver.serve(|transfer| {
        assert_eq!((transfer.setup.unwrap()[1], transfer.data.len()), (6, 64));
        transfer.data = b"device".to_vec();
        TransferStatus::Done
    });
    assert!(asserted(&driver.guest, pci_line(USB_SLOT)));
    assert_eq!(driver.events(), [(setup + 16, SHORT, 58), (setup + 32, SUCCESS, 0)]);
    assert_eq!(driver.guest.get(FREE), *b"device\0");
}

#[test]
fn a_device_is_never_asked_for_more_than_the_guest_has_room_for() {
    let mut driver = Driver::start(guest());
    control_read(&mut driver, 8);
    assert_eq!(driver.transfers(None)[0].setup.unwrap()[6..], [8, 0]);
}

#[test]
fn a_long_write_goes_out_in_order_in_bounded_pieces() {
    let mut driver = Driver::start(guest());
    let bytes: Vec<u8> = (0..=250).cycle().take(5 * 60_000).collect();
    let blocks = Vec::from_iter((0..5).zip(bytes.chunks(60_000)).map(|(index, piece)| {
        let address = FREE + (4 - index) * 0x1_0000;
        driver.guest.put(address, piece);
        (address, 60_000, NORMAL | if index < 4 { CHAINED } else { INTERRUPTS })
    }));
    let (first, mut sent) = (driver.queue(BULK_OUT, &blocks), Vec::new());
    driver.serve(|transfer| {
        assert!(transfer.pipe.endpoint == 2 && transfer.data.len() <= MAX_BULK);
        sent.extend_from_slice(&transfer.data);
        TransferStatus::Done
    });
    assert!(sent == bytes);
    assert_eq!(driver.events(), [(first + 64, SUCCESS, 0)]);
}

#[test]
fn event_data_counts_the_bytes_of_a_short_read() {
    let mut driver = Driver::start(guest());
    driver.queue(
        BULK_IN,
        &[
            (FREE, 512, NORMAL | CHAINED),
            (FREE + 512, 512, NORMAL | CHAINED),
            (0xabcd, 0, 7 << 10 | INTERRUPTS),
        ],
    );
    driver.serve(|transfer| {
        transfer.data.truncate(600);
        TransferStatus::Done
    });
    assert_eq!(driver.events(), [(0xabcd, SHORT, 600)]);
}

#[test]
fn a_stall_halts_the_endpoint_until_the_driver_moves_past_it() {
    let mut driver = Driver::start(guest());
    let first = driver.queue(BULK_IN, &[(FREE, 13, NORMAL | INTERRUPTS); 2]);
    driver.serve(|transfer| {
        transfer.data.clear();
        TransferStatus::Stalled
    });
    assert_eq!(driver.events(), [(first, STALL, 13)]);
    assert_eq!(driver.command(RESET_ENDPOINT, 0, BULK_IN), SUCCESS);
    assert_eq!(driver.command(SET_DEQUEUE, (first + 16) | 1, BULK_IN), SUCCESS);
    driver.queue(BULK_IN, &[]);
    driver.serve(|_| TransferStatus::Done);
    assert_eq!(driver.events(), [(first + 16, SUCCESS, 0)]);
}

#[test]
fn a_halted_endpoint_points_at_its_task_and_not_at_the_link_before_it() {
    let (mut driver, task) = (Driver::start(guest()), ring_of(BULK_IN) + 32);
    driver.queue(BULK_IN, &[(task, 0, driver::LINK), (0, 0, 0), (FREE, 13, NORMAL)]);
    driver.serve(|_| TransferStatus::Stalled);
    let context = driver::DEVICE + 32 * u64::from(BULK_IN);
    assert_eq!(u64::from_le_bytes(driver.guest.get(context + 8)), task | 1);
}

/// Windows puts many links in a row, and FreeBSD frees a transfer's last link once it has its event.
#[test]
fn a_run_of_links_is_followed_and_none_is_read_after_its_transfer() {
    let (mut driver, ring) = (Driver::start(guest()), ring_of(BULK_IN));
    let link_to = |index: u64| (ring + 16 * index, 0, driver::LINK);
    let read = (FREE, 13, NORMAL | INTERRUPTS);
    driver.queue(BULK_IN, &Vec::from_iter((1..=32).map(link_to).chain([read, link_to(34)])));
    driver.serve(|_| TransferStatus::Done);
    assert_eq!(driver.events(), [(ring + 16 * 32, SUCCESS, 0)]);
    driver.guest.put(ring, &[0; 16 * 34]);
    let next = driver.queue(BULK_IN, &[read]);
    driver.serve(|_| TransferStatus::Done);
    assert_eq!(driver.events(), [(next, SUCCESS, 0)]);
}

#[test]
fn a_stop_and_a_restart_neither_repeat_nor_lose_a_transfer() {
    let mut driver = Driver::start(guest());
    let first = driver.queue(BULK_OUT, &[(FREE, 31, NORMAL | INTERRUPTS)]);
    let transfer = driver.transfers(None).remove(0);
    assert_eq!(driver.command(STOP_ENDPOINT, 0, BULK_OUT), SUCCESS);
    assert!(
        driver.transfers(Some((transfer, TransferStatus::Done))).is_empty()
            && driver.events().is_empty()
    );
    driver.queue(BULK_OUT, &[]);
    assert!(driver.transfers(None).is_empty());
    assert_eq!(driver.events(), [(first, SUCCESS, 0)]);
}

#[test]
fn a_transfer_that_the_driver_gave_up_is_cancelled_and_never_touches_its_buffer() {
    let mut driver = Driver::start(guest());
    driver.queue(BULK_IN, &[(FREE, 4, NORMAL | INTERRUPTS)]);
    let mut late = driver.transfers(None).remove(0);
    driver.command(STOP_ENDPOINT, 0, BULK_IN);
    driver.command(SET_DEQUEUE, (ring_of(BULK_IN) + 16) | 1, BULK_IN);
    driver.queue(BULK_IN, &[(FREE, 4, NORMAL | INTERRUPTS)]);
    assert!(matches!(
        driver.xhci().take_requests(None)[..],
        [UsbRequest::Cancel(_), UsbRequest::Submit(_)]
    ));
    late.data.fill(0xff);
    driver.transfers(Some((late, TransferStatus::Done)));
    assert_eq!((driver.events(), driver.guest.get(FREE)), (vec![], [0; 4]));
}

#[test]
fn a_buffer_outside_ram_is_an_error_that_the_device_never_hears_of() {
    let mut driver = Driver::start(guest());
    let first = driver.queue(BULK_OUT, &[(RAM - 8, 16, NORMAL)]);
    assert!(driver.transfers(None).is_empty());
    assert_eq!(driver.events(), [(first, 5, 16)]);
}

#[test]
fn a_full_event_ring_holds_the_work_back_and_loses_nothing() {
    let mut driver = Driver::start(guest());
    driver.queue(BULK_IN, &[(FREE, 4, NORMAL | INTERRUPTS); 40]);
    let counts = [(); 3].map(|()| {
        driver.serve(|_| TransferStatus::Done);
        driver.events().len()
    });
    assert_eq!(counts, [16, 16, 8]);
}

#[test]
fn unplugging_fails_what_was_out_and_tells_the_driver() {
    let mut driver = Driver::start(guest());
    let first = driver.queue(BULK_IN, &[(FREE, 4, NORMAL)]);
    driver.transfers(None);
    driver.set(0x440 + 16 * u64::from(driver.port - 1), 1 << 17);
    driver.xhci().unplug(driver.port);
    driver.transfers(None);
    assert_eq!(
        driver.events(),
        [(u64::from(driver.port) << 24, SUCCESS, 0), (first, TRANSACTION_ERROR, 4)]
    );
}

#[test]
fn a_paused_controller_leaves_memory_alone_and_a_restored_one_has_lost_its_device() {
    let mut driver = Driver::start(guest());
    driver.queue(BULK_IN, &[(FREE, 4, NORMAL | INTERRUPTS)]);
    let mut transfer = driver.transfers(None).remove(0);
    driver.guest.board.pause();
    transfer.data.fill(0xff);
    driver.transfers(Some((transfer, TransferStatus::Done)));
    assert_eq!(driver.guest.get(FREE), [0; 4]);

    driver.guest = crate::restored_copy(&driver.guest);
    assert_eq!(driver.get(0x440 + 16 * u64::from(driver.port - 1)) & 0x2_0001, 0x2_0000);
    assert_eq!(driver.command(23, 0, 0), SUCCESS);
}
