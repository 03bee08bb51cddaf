//! The bus itself, with a device that is made for the purpose.

use std::sync::Arc;

use lacuna_devices::WriteEffect;
use lacuna_devices::layout::{SERIAL_PORT, first_bar_address, pci_line};
use lacuna_devices::pci::GuestPciAddress;
use lacuna_devices::state::{BoardState, DeviceState, EncodedState};
use lacuna_sandbox::Policy;
use lacuna_test_driver::Guest;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::asserted;
use crate::hostile::seeded;
use crate::probe::*;

const THIRD: GuestPciAddress = GuestPciAddress::new(SLOT, 2);
const BAR_0: u64 = 0x9000_0000;
const BAR_4: u64 = 0x9001_0000;
const MSI: u8 = 0x40;
const MSIX: u8 = 0x50;
const LINE: u8 = pci_line(SLOT);
const APIC: u32 = 0xfee0_0000;

fn unplaced() -> Guest {
    Guest::new(|board| Probe::plug(board, "first", FIRST))
}

fn placed() -> Guest {
    let guest = unplaced();
    place_bars(&guest, FIRST);
    guest
}

fn messages(guest: &Guest) -> Vec<u32> {
    let messages = std::mem::take(&mut *guest.recorder.messages.lock());
    assert!(messages.iter().all(|&(address, _)| address == u64::from(APIC)));
    messages.into_iter().map(|(_, data)| data).collect()
}

/// `granted` is the logarithm of the number of vectors.
fn enable_msi(guest: &Guest, granted: u32) {
    for (offset, value) in [(4, APIC), (12, 0x40), (0, (1 | granted << 4) << 16)] {
        write_config(guest, FIRST, MSI + offset, value);
    }
}

#[test]
fn each_kind_of_bar_tells_its_size() {
    let guest = unplaced();
    let sizes = [0x10, 0x14, 0x18, 0x1c, 0x20, 0x24].map(|offset| {
        write_config(&guest, FIRST, offset, u32::MAX);
        read_config(&guest, FIRST, offset)
    });
    assert_eq!(sizes, [0xffff_f000, 0xffff_ffe1, 0x4, 0xffff_fffe, 0xffff_e000, 0xffff_fffd]);
}

#[test]
fn a_bar_answers_within_its_size_while_its_kind_is_enabled() {
    let guest = placed();
    let in_memory = [BAR_0 + 0xfff, BAR_0 + 0x1000, (16 << 30) - 1, 16 << 30, BAR_4 + 7, 0xc000];
    let in_ports = [0xc01f, 0xc020, 0xc103, 0xc104];
    let answers =
        || (in_memory.map(|at| guest.load::<2>(at)), in_ports.map(|at| guest.input::<2>(at)));
    let (memory, ports) = answers();
    const NONE: [u8; 2] = [0xff; 2];
    assert_eq!(memory, [[0, 0xff], NONE, [2, 0xff], NONE, [4, 7], NONE]);
    assert_eq!(ports, [[1, 0x1f], NONE, [5, 3], NONE]);
    write_config(&guest, FIRST, 0x04, 0x1);
    assert_eq!(answers(), ([NONE; 6], ports));
    write_config(&guest, FIRST, 0x04, 0x2);
    assert_eq!(answers(), (memory, [NONE; 4]));
}

#[test]
fn without_firmware_only_the_first_bar_is_placed() {
    let guest = unplaced();
    write_config(&guest, FIRST, 0x04, 0x3);
    assert_eq!(guest.load(first_bar_address(SLOT) + 5), [0, 5]);
    assert_eq!((guest.input(1), guest.load(1)), ([0xff], [0xff]), "no BAR answers at zero");
}

#[test]
fn fixed_ranges_always_answer_and_no_bar_covers_one() {
    let guest = unplaced();
    assert_eq!([guest.input(FIXED_PORT + 3), guest.load(FIXED_MEMORY + 9)], [[10, 3], [11, 9]]);
    assert!(
        guest.board.write_memory(FIXED_MEMORY + POWER_OFF, &[1]) == Some(WriteEffect::PowerOff)
    );
    write_config(&guest, FIRST, 0x24, SERIAL_PORT.into());
    write_config(&guest, FIRST, 0x04, 0x1);
    assert!(guest.board.write_port(SERIAL_PORT, b"a") == Some(WriteEffect::Transmit(b'a')));
}

#[test]
fn a_name_an_address_or_a_range_that_is_taken_is_refused() {
    let board = unplaced().board;
    let mut with_ranges = Probe::default();
    with_ranges.has_fixed_ranges = true;
    for refusal in [
        Probe::plug(&board, "first", THIRD),
        board.plug_pci("other", FIRST, Arc::new(Probe::default())),
        board.plug("other", Arc::new(with_ranges)),
    ] {
        assert!(
            refusal.unwrap_err().to_string().contains("first has its name or one of its addresses")
        );
    }
}

#[test]
fn functions_of_a_slot_have_their_own_registers_and_share_its_line() {
    let guest = placed();
    let is_multi_function = || read_config(&guest, FIRST, 0x0c) >> 23 & 1 == 1;
    assert!(!is_multi_function() && read_config(&guest, THIRD, 0) == u32::MAX);
    Probe::plug(&guest.board, "third", THIRD).unwrap();
    assert!(is_multi_function() && read_config(&guest, THIRD, 0) == 0x5678_1234);

    place_bars(&guest, THIRD);
    let its_bar = BAR_0 + (2 << 20);
    guest.store(its_bar + 8, &[7]);
    assert_eq!([guest.load(BAR_0), guest.load(its_bar)], [[0, 0, 0], [0, 0, 7]]);
    [BAR_0 + RAISE, its_bar + RAISE, BAR_0 + LOWER]
        .into_iter()
        .for_each(|at| guest.store(at, &[0]));
    assert!(asserted(&guest, LINE));
    guest.board.unplug("third");
    assert!(!asserted(&guest, LINE) && !is_multi_function());
    assert_eq!(guest.load(its_bar), [0xff]);
}

#[test]
fn intx_can_be_disabled_and_then_shows_only_in_the_status() {
    let guest = placed();
    assert_eq!(
        read_config(&guest, FIRST, 0x3c),
        1 << 8 | u32::from(lacuna_devices::layout::pic_line(FIRST.slot()))
    );
    guest.store(BAR_0 + RAISE, &[0]);
    assert!(asserted(&guest, LINE) && !guest.board.has_system());
    write_config(&guest, FIRST, 0x04, 0x407);
    assert!(!asserted(&guest, LINE) && read_config(&guest, FIRST, 0x04) >> 19 & 1 == 1);
}

#[test]
fn msi_has_the_vector_in_as_many_bits_as_were_granted() {
    let guest = placed();
    assert_eq!(read_config(&guest, FIRST, MSI), 0x0084_5005);
    // The last grant is more than was offered.
    for (granted, expected) in [(0, [0x40; 3]), (1, [0x40, 0x41, 0x41]), (7, [0x40, 0x43, 0x41])] {
        enable_msi(&guest, granted);
        [0, 3, 13].into_iter().for_each(|vector| guest.store(BAR_0 + RAISE, &[vector]));
        assert_eq!(messages(&guest), expected);
    }
    assert!(!asserted(&guest, LINE) && guest.board.has_system());
}

#[test]
fn msix_keeps_a_masked_vector_pending_and_comes_before_msi() {
    let guest = placed();
    enable_msi(&guest, 0);
    guest.store(BAR_4 + MSIX_TABLE + 32, &u64::from(APIC).to_le_bytes());
    guest.store(BAR_4 + MSIX_TABLE + 40, &0x62_u64.to_le_bytes());
    write_config(&guest, FIRST, MSIX, 0xc000 << 16);
    [1, 2, 3, 200].into_iter().for_each(|vector| guest.store(BAR_0 + RAISE, &[vector]));
    guest.store(BAR_4 + MSIX_PENDING, &[0]);
    assert_eq!((messages(&guest), guest.load(BAR_4 + MSIX_PENDING)), (vec![], [0b110]));
    write_config(&guest, FIRST, MSIX, 0x8000 << 16);
    assert_eq!((messages(&guest), guest.load(BAR_4 + MSIX_PENDING)), (vec![0x62], [0b010]));
    assert_eq!(guest.load(BAR_4 + MSIX_TABLE + 48), [4, 48], "past the table, the device answers");
}

#[test]
fn a_restore_brings_back_what_a_reset_takes() {
    let guest = placed();
    enable_msi(&guest, 0);
    guest.store(BAR_0 + 8, &[7]);
    let state = guest.board.save().unwrap();
    guest.board.reset();
    assert_eq!((guest.load(BAR_0), guest.input(FIXED_PORT)), ([0xff], [10, 0, 0]));
    assert!(!guest.board.has_system());
    guest.board.restore(&state).unwrap();
    guest.store(BAR_0 + RAISE, &[0]);
    assert_eq!((guest.load(BAR_0), messages(&guest)), ([0, 0, 7], vec![0x40]));
}

#[test]
fn a_device_that_was_not_saved_starts_from_reset() {
    let guest = placed();
    guest.store(BAR_0 + 8, &[7]);
    guest.board.restore(&Guest::new(|_| Ok(())).board.save().unwrap()).unwrap();
    assert_eq!(guest.input(FIXED_PORT), [10, 0, 0]);
}

#[test]
fn a_saved_device_that_does_not_fit_is_refused_by_name() {
    let guest = placed();
    let restore = |name: &str, change: fn(&mut DeviceState)| {
        let mut state = guest.board.save().unwrap();
        let mut device = state.devices.remove("first").unwrap();
        change(&mut device);
        state.devices.insert(name.into(), device);
        guest.board.restore(&state).map_or_else(|error| format!("{error:#}"), |()| "fits".into())
    };
    assert_eq!(restore("first", |it| it.version = 1), "fits");
    assert!(
        restore("first", |it| it.version = 3)
            .starts_with("device `first`: it was saved as version 3 of `probe`")
    );
    assert!(
        restore("first", |it| it.model = "e1000e".into())
            .contains("as model `e1000e`, not `probe`")
    );
    assert!(
        restore("tpm\x1b[2J", |_| {})
            .contains(r"device `tpm\u{1b}[2J` of model `probe`, which this")
    );
    assert_eq!(restore("first", |it| it.pci = None), "device `first`: its saved state is damaged");
    assert_eq!(
        restore("first", |it| it.data.0.clear()),
        "device `first`: its saved state is damaged"
    );
}

#[test]
fn state_that_nests_deeply_or_claims_a_huge_length_is_refused_on_a_small_stack() {
    let with_field = |name: &str, value: &[u8]| {
        let header = [0xa1, 0x60 + u8::try_from(name.len()).unwrap()];
        EncodedState([&header, name.as_bytes(), value].concat())
    };
    let huge = |major: u8| [major | 27, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];
    let decode = move || {
        for nested in [0x81, 0x9f, 0xc6] {
            assert!(with_field("unknown", &vec![nested; 1 << 20]).decode::<BoardState>().is_err());
        }
        assert!(with_field("devices", &huge(0xa0)).decode::<BoardState>().is_err());
        assert!(with_field("data", &huge(0x40)).decode::<DeviceState>().is_err());
        assert!(with_field("model", &huge(0x60)).decode::<DeviceState>().is_err());
        assert!(EncodedState(huge(0x80).into()).decode::<Vec<u64>>().is_err());
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(decode).unwrap().join().unwrap();
}

#[test]
fn a_worker_has_its_devices_calls_and_its_back_ends_and_no_others() {
    use libc::{SYS_epoll_wait, SYS_getrandom, SYS_ppoll, SYS_pread64, SYS_pwrite64, SYS_read};
    let guest = crate::guest();
    guest.board.allow_backend("files", Policy::default().calls(&[SYS_ppoll])).unwrap();
    let workers = guest.board.workers();
    assert_eq!(workers.len(), 13);
    for worker in workers {
        if worker.name == "rtc" {
            let own = [SYS_ppoll, libc::SYS_timerfd_settime];
            assert_eq!(worker.policy, Policy::default().calls(&own));
            continue;
        }
        let own: &[_] = match worker.name {
            "disk" => &[SYS_getrandom, SYS_pread64, SYS_pwrite64],
            "cdrom" => &[SYS_getrandom, SYS_pread64],
            "rng" => &[SYS_getrandom],
            "files" => &[SYS_ppoll],
            _ => &[],
        };
        assert_eq!(worker.policy, Policy::default().calls(&[SYS_epoll_wait, SYS_read]).calls(own));
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_accesses_leave_a_bus_that_works_after_a_reset(accesses in vec((
        0..6,
        select(&[0, BAR_0, BAR_4 + MSIX_TABLE, BAR_4 + MSIX_PENDING, 0xc000, 0xcf0, u64::MAX - 0x5f][..]),
        0..0x60_u8,
        prop_oneof![Just(0), Just(u64::MAX), any::<u64>()],
        select(&[1_usize, 2, 4, 8][..]),
    ), 0..200)) {
        let guest = placed();
        for (kind, base, offset, value, len) in accesses {
            let address = base + u64::from(offset);
            let port = u16::try_from(address & 0xffff).unwrap();
            let data = &mut value.to_le_bytes()[..len];
            match kind {
                0 => write_config(&guest, FIRST, offset, u32::try_from(value >> 32).unwrap()),
                1 => guest.board.read_memory(address, data),
                2 => _ = guest.board.write_memory(address, data),
                3 => guest.board.read_port(port, data),
                4 => _ = guest.board.write_port(port, data),
                _ => guest.board.restore(&guest.board.save().unwrap()).unwrap(),
            }
        }
        guest.board.reset();
        prop_assert!(guest.recorder.asserted_lines.lock().is_empty());
        place_bars(&guest, FIRST);
        prop_assert_eq!(guest.load(BAR_0 + 1), [0, 1, 0]);
    }
}
