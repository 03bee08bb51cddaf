use std::sync::Arc;

use lacuna_devices::TpmBackend;
use lacuna_devices::layout::TPM_ADDRESS;
use lacuna_test_driver::Guest;
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::{get, set};

const TPM: u64 = TPM_ADDRESS as u64;
const START: u64 = TPM + 0x4c;
const COMMAND: [u8; 11] = [0x80, 1, 0, 0, 0, 11, 0, 0, 1, 0x7b, 9];

/// It has the commands since its power came, and answers each with its length.
#[derive(Clone, Default)]
struct Chip(Arc<Mutex<Vec<Vec<u8>>>>);

impl TpmBackend for Chip {
    fn execute(&mut self, command: &[u8]) -> Zeroizing<Vec<u8>> {
        self.0.lock().push(command.into());
        u32::try_from(command.len()).unwrap().to_le_bytes().to_vec().into()
    }

    fn power_off(&mut self) {
        self.0.lock().clear();
    }
}

fn guest() -> (Guest, Chip) {
    let chip = Chip::default();
    (Guest::new(|board| board.plug_tpm(Box::new(chip.clone()))), chip)
}

fn submit(guest: &Guest, command: &[u8]) {
    let buffer = u64::from(get(guest, TPM + 0x5c));
    (buffer..).zip(command).for_each(|(address, byte)| guest.store(address, &[*byte]));
    assert!(guest.board.write_memory(START, &[1, 0, 0, 0]).is_none());
}

fn response(guest: &Guest) -> [u32; 2] {
    guest.run_devices();
    assert_eq!(get(guest, START), 0);
    let buffer = u64::from_le_bytes(guest.load(TPM + 0x68));
    [0, 4].map(|it| get(guest, buffer + it))
}

#[test]
fn a_driver_takes_the_locality_and_polls_for_a_response_that_replaces_its_command() {
    let (guest, chip) = guest();
    // SeaBIOS and OVMF choose their driver by the interface's type.
    assert_eq!(get(&guest, TPM + 0x30) & 0xff, 0x11);
    let state = || [0, 0x0c, 0x40, 0x44].map(|it| get(&guest, TPM + it));
    assert_eq!(state(), [0x81, 0, 0, 2]);
    set(&guest, TPM + 0x08, 1);
    set(&guest, TPM + 0x40, 1);
    assert_eq!(state(), [0x83, 1, 0, 0]);
    submit(&guest, &COMMAND);
    assert_eq!(get(&guest, START), 1);
    assert_eq!(response(&guest), [11, 0]);
    assert_eq!(*chip.0.lock(), [COMMAND]);
    for (size, taken) in [(0, 10), (0xff, 0xf80)] {
        submit(&guest, &[0x80, 1, size, size, size, size]);
        assert_eq!(response(&guest), [taken, 0]);
    }

    submit(&guest, &COMMAND);
    guest.board.reset();
    assert_eq!((response(&guest), chip.0.lock().len()), ([0, 0], 0));
}

#[test]
fn a_restored_guest_gets_a_new_tpm_that_has_been_started_for_it() {
    let (saved, _) = guest();
    submit(&saved, &COMMAND);
    response(&saved);
    submit(&saved, &COMMAND);
    let (copy, chip) = guest();
    copy.board.restore(&saved.board.save().unwrap()).unwrap();
    assert_eq!(response(&copy), [11, 0]);
    assert_eq!(Vec::from_iter(chip.0.lock().iter().map(|it| it[9])), [0x44, 0x7b]);
}
