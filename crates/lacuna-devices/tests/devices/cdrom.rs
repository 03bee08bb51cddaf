use lacuna_devices::layout::CDROM_SLOT;
use lacuna_test_driver::{FREE, Guest, Virtio};

use crate::guest;

const RESPONSE: u64 = FREE + 0x100;
const DATA: u64 = FREE + 0x1000;
const DRIVE: [u8; 4] = [1, 0, 0x40, 0];

#[derive(Debug, PartialEq)]
enum Outcome {
    Data { residual: u32 },
    Sense(u8, u8),
    Adapter(u8),
}

fn send(guest: &Guest, lun: [u8; 4], command: &[u8], room: u32) -> Outcome {
    let mut driver = Virtio::start(guest, CDROM_SLOT, 2);
    guest.put(FREE, &[0; 51]);
    guest.put(FREE, &lun);
    guest.put(FREE + 19, command);
    assert!(
        driver
            .call(guest, &[(FREE, 51, false), (RESPONSE, 108, true), (DATA, room, true)])
            .is_some()
    );
    match guest.get(RESPONSE + 10) {
        [0, 0] => Outcome::Data { residual: u32::from_le_bytes(guest.get(RESPONSE + 4)) },
        [2, 0] => {
            Outcome::Sense(guest.get::<1>(RESPONSE + 14)[0], guest.get::<1>(RESPONSE + 24)[0])
        }
        [_, response] => Outcome::Adapter(response),
    }
}

#[test]
fn it_is_a_removable_cd_rom_with_blocks_of_2_kib() {
    let guest = guest();
    assert_eq!(send(&guest, DRIVE, &[0x12, 0, 0, 0, 96], 96), Outcome::Data { residual: 60 });
    assert_eq!(guest.get(DATA), [5, 0x80]);
    assert_eq!(send(&guest, DRIVE, &[0x25], 8), Outcome::Data { residual: 0 });
    assert_eq!(guest.get(DATA), [0, 0, 1, 0xff, 0, 0, 8, 0]);
}

#[test]
fn each_form_of_read_gives_the_block() {
    let commands: [&[u8]; 4] = [
        &[0x08, 0, 0, 3, 1],
        &[0x28, 0, 0, 0, 0, 3, 0, 0, 1],
        &[0xa8, 0, 0, 0, 0, 3, 0, 0, 0, 1],
        &[0x88, 0, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 1],
    ];
    for command in commands {
        let guest = guest();
        assert_eq!(send(&guest, DRIVE, command, 4096), Outcome::Data { residual: 2048 });
        assert_eq!((guest.get(DATA), guest.get(DATA + 2047)), ([12], [15, 0]));
    }
}

#[test]
fn the_table_of_contents_has_one_data_track() {
    let guest = guest();
    assert_eq!(
        send(&guest, DRIVE, &[0x43, 0, 0, 0, 0, 0, 0, 0, 20], 20),
        Outcome::Data { residual: 0 }
    );
    assert_eq!(
        guest.get(DATA),
        [0, 18, 1, 1, 0, 0x14, 1, 0, 0, 0, 0, 0, 0, 0x14, 0xaa, 0, 0, 0, 2, 0]
    );
}

#[test]
fn each_failure_has_its_own_answer() {
    let guest = guest();
    let read = |high, count| [0x28, 0, 0, 0, high, 0, 0, 0, count];
    assert_eq!(send(&guest, DRIVE, &read(2, 1), 2048), Outcome::Sense(5, 0x21));
    assert_eq!(send(&guest, DRIVE, &read(1, 1), 2048), Outcome::Sense(3, 0x11));
    assert_eq!(send(&guest, DRIVE, &read(0, 2), 2048), Outcome::Adapter(1));
    assert_eq!(send(&guest, DRIVE, &[0x2a], 0), Outcome::Sense(5, 0x20));
    assert_eq!(send(&guest, [1, 0, 0x40, 1], &[0], 0), Outcome::Sense(5, 0x25));
    assert_eq!(send(&guest, [1, 1, 0x40, 0], &[0], 0), Outcome::Adapter(3));
}

#[test]
fn event_buffers_wait_and_an_abort_completes() {
    let guest = guest();
    assert_eq!(Virtio::start(&guest, CDROM_SLOT, 1).call(&guest, &[(DATA, 16, true)]), None);
    let abort = [(FREE, 24, false), (DATA, 1, true)];
    assert_eq!(Virtio::start(&guest, CDROM_SLOT, 0).call(&guest, &abort), Some(1));
}

/// virtio-win's driver sends such a request for 2 MiB.
#[test]
fn an_indirect_table_may_be_longer_than_the_ring() {
    const TABLE: u64 = 2 * FREE;
    const INDIRECT: u16 = 4;
    let guest = guest();
    let mut driver = Virtio::start(&guest, CDROM_SLOT, 2);
    guest.put(FREE, &[&DRIVE[..], &[0; 15], &[0x28, 0, 0, 0, 0, 3, 0, 0, 1], &[0; 23]].concat());
    let pieces = (0..512).map(|it| (DATA + 4 * it, 4, 3));
    let all =
        [(FREE, 51, 1), (RESPONSE, 108, 3)].into_iter().chain(pieces).chain([(DATA + 2048, 4, 2)]);
    for (index, (address, len, flags)) in (0..).zip(all) {
        guest.put(
            TABLE + 16 * index,
            [address, (index + 1) << 48 | flags << 32 | len].map(u64::to_le_bytes).as_flattened(),
        );
    }
    driver.put_descriptor(&guest, 0, (TABLE, 16 * 515), INDIRECT, 0);
    driver.offer(&guest);
    guest.run_devices();
    assert_eq!((driver.used(&guest), guest.get(DATA)), (Some(108 + 2048), [12]));
}
