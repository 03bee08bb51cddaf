use lacuna_devices::layout::{DISK_SLOT, RNG_SLOT, pci_line};
use lacuna_test_driver::{FREE, Guest, RAM, Virtio};

use crate::{READ, asserted, guest};

const BUFFER: [(u64, u32, bool); 1] = [(FREE, 64, true)];
const NEEDS_RESET: [u8; 1] = [0x4f];

fn rng() -> (Guest, Virtio) {
    let guest = guest();
    let driver = Virtio::start(&guest, RNG_SLOT, 0);
    (guest, driver)
}

#[test]
fn the_generator_fills_the_buffer_anew_each_time() {
    let (guest, mut driver) = rng();
    let [first, second] = [(); 2].map(|()| {
        assert_eq!(driver.call(&guest, &BUFFER), Some(64));
        guest.get::<64>(FREE)
    });
    assert_ne!(first, second);
}

#[test]
fn intx_stays_asserted_until_the_status_is_read() {
    let (guest, mut driver) = rng();
    driver.call(&guest, &BUFFER);
    assert!(asserted(&guest, pci_line(RNG_SLOT)));
    assert_eq!(guest.load(driver.isr), [1]);
    assert!(!asserted(&guest, pci_line(RNG_SLOT)));
}

#[test]
fn a_masked_vector_is_sent_when_it_is_unmasked() {
    let (guest, mut driver) = rng();
    let capability = guest.capabilities(RNG_SLOT)[&(0x11, 0)];
    let table =
        driver.common + u64::from(u32::from_le_bytes(guest.read_config(RNG_SLOT, capability + 4)));
    guest.write_config(RNG_SLOT, capability + 3, &[0x80]);
    guest.store(table + 16, &0xfee0_0000_u64.to_le_bytes());
    guest.store(table + 24, &[0x31, 0, 0, 0]);
    driver.call(&guest, &BUFFER);
    assert!(guest.recorder.messages.lock().is_empty());
    guest.store(table + 28, &[0; 4]);
    assert_eq!(*guest.recorder.messages.lock(), [(0xfee0_0000, 0x31)]);
    assert!(!asserted(&guest, pci_line(RNG_SLOT)));
}

#[test]
fn a_bar_can_be_sized_and_moved_above_4_gib_with_its_doorbell() {
    let (guest, before) = rng();
    guest.write_config(RNG_SLOT, 0x10, &[0xff; 4]);
    assert_eq!(u32::from_le_bytes(guest.read_config(RNG_SLOT, 0x10)), 0xffff_8004);
    guest.write_config(RNG_SLOT, 0x10, &[0; 4]);
    guest.write_config(RNG_SLOT, 0x14, &[8, 0, 0, 0]);
    let mut after = Virtio::start(&guest, RNG_SLOT, 0);
    assert_eq!(after.common, 8 << 32);
    assert_eq!(*guest.recorder.doorbells.lock(), [after.doorbell].into());
    assert_eq!(guest.load(before.common), [0xff; 4]);
    assert_eq!(after.call(&guest, &BUFFER), Some(64));
}

#[test]
fn the_configuration_window_reaches_the_bar() {
    let (guest, driver) = rng();
    let window = guest.capabilities(RNG_SLOT)[&(0x09, 5)];
    guest.write_config(RNG_SLOT, window + 8, &[0x14, 0, 0, 0]);
    guest.write_config(RNG_SLOT, window + 12, &[1, 0, 0, 0]);
    assert_eq!(guest.read_config(RNG_SLOT, window + 16), [0x0f]);
    guest.write_config(RNG_SLOT, window + 16, &[0]);
    assert_eq!(guest.load(driver.common + Virtio::STATUS), [0]);
}

#[test]
fn a_legacy_driver_is_refused() {
    let (guest, driver) = rng();
    for status in [0, 0x0b] {
        guest.store(driver.common + Virtio::STATUS, &[status]);
    }
    assert_eq!(guest.load(driver.common + Virtio::STATUS), [0x03]);
}

#[test]
fn a_looping_chain_stops_the_device_until_it_is_reset() {
    let (guest, mut driver) = rng();
    driver.put_descriptor(&guest, 0, (FREE, 8), 3, 0);
    driver.offer(&guest);
    guest.run_devices();
    assert_eq!(guest.load(driver.common + Virtio::STATUS), NEEDS_RESET);
    assert_eq!(guest.load(driver.isr), [2]);
    assert_eq!(Virtio::start(&guest, RNG_SLOT, 0).call(&guest, &BUFFER), Some(64));
}

#[test]
fn a_buffer_that_leaves_ram_stops_the_device() {
    let (guest, mut driver) = rng();
    assert_eq!(driver.call(&guest, &[(RAM - 1, 2, true)]), None);
    assert_eq!(guest.load(driver.common + Virtio::STATUS), NEEDS_RESET);
}

#[test]
fn a_worker_answers_the_doorbell_and_stops() {
    let (guest, mut driver) = rng();
    guest.with_workers(|| {
        driver.submit(&guest, &BUFFER);
        while driver.used(&guest).is_none() {
            std::thread::yield_now();
        }
    });
    assert_eq!(driver.used(&guest), Some(64));
}

#[test]
fn a_request_to_a_paused_board_is_served_by_its_restored_copy() {
    let guest = guest();
    let mut driver = Virtio::start(&guest, DISK_SLOT, 0);
    driver.call_block(&guest, READ, 1, &[(FREE, 512, true)]);
    guest.board.serial().receive(b"k");
    guest.board.pause();
    assert_eq!(driver.call_block(&guest, READ, 9, &[(FREE, 512, true)]), None);

    let copy = crate::restored_copy(&guest);
    copy.run_devices();
    assert_eq!((driver.block_status(&copy), copy.get(FREE)), (Some(0), [9]));
    assert_eq!(*copy.recorder.doorbells.lock(), [driver.doorbell].into());
    assert_eq!(copy.input(0x3f8), *b"k");
}
