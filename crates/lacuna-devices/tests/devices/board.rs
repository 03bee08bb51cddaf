use lacuna_devices::WriteEffect;
use lacuna_devices::layout::{DISK_SLOT, RNG_SLOT};
use lacuna_test_driver::{FREE, Virtio};

use crate::guest;

#[test]
fn what_is_unassigned_reads_as_all_ones() {
    let guest = guest();
    assert_eq!(guest.input(0x1234), [0xff; 4]);
    assert_eq!(guest.load(0xdead_0000), [0xff; 8]);
    assert_eq!(guest.read_config(20, 0), [0xff; 4]);
}

#[test]
fn firmware_finds_the_bridge_and_the_disk_that_it_expects() {
    let guest = guest();
    assert_eq!(guest.read_config(0, 0x00), [0x86, 0x80, 0x37, 0x12]);
    assert_eq!(guest.read_config::<1>(0, 0x59)[0] & 0x10, 0x10);
    assert_eq!(guest.read_config(DISK_SLOT, 0x00), [0xf4, 0x1a, 0x42, 0x10]);
    assert!(u16::from_le_bytes(guest.read_config(DISK_SLOT, 0x2e)) >= 0x40);
}

#[test]
fn the_guest_can_reset_and_power_off() {
    let board = guest().board;
    assert!(board.write_port(0xcf9, &[0x06]) == Some(WriteEffect::Reset));
    assert!(board.write_port(0x64, &[0xfe]) == Some(WriteEffect::Reset));
    assert!(board.write_port(0xb004, &[0x01, 0x00]).is_none());
    assert!(board.write_port(0xb004, &[0x01, 0x20]) == Some(WriteEffect::PowerOff));
}

#[test]
fn the_acpi_timer_runs() {
    let guest = guest();
    let before = guest.input::<4>(0xb008);
    std::thread::sleep(std::time::Duration::from_millis(1));
    assert_ne!(guest.input(0xb008), before);
}

#[test]
fn firmware_reads_a_file_through_the_directory() {
    let guest = guest();
    guest.output(0x510, &[0x19, 0]);
    let directory: [u8; 68] = guest.input(0x511);
    assert_eq!(directory[..8], [0, 0, 0, 2, 0, 0, 0, 8]);
    assert!(directory[12..].starts_with(b"etc/example\0"));
    guest.output(0x510, &[directory[9], directory[8]]);
    assert_eq!(guest.input(0x511), *b"contents\0\0");
}

#[test]
fn a_reset_forgets_input_interrupts_and_doorbells() {
    let guest = guest();
    let mut driver = Virtio::start(&guest, RNG_SLOT, 0);
    driver.call(&guest, &[(FREE, 8, true)]);
    guest.board.serial().receive(b"typed ahead");
    guest.board.reset();
    assert!(guest.recorder.asserted_lines.lock().is_empty());
    assert!(guest.recorder.doorbells.lock().is_empty());
    assert_eq!(guest.input(0x3fd), [0x60]);
    assert_eq!(driver.call(&guest, &[(FREE, 8, true)]), None);
}
