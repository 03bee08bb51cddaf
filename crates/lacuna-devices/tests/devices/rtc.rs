use std::time::{Duration, Instant};

use lacuna_test_driver::Guest;

use crate::{asserted, guest};

fn read(guest: &Guest, index: u8) -> u8 {
    guest.output(0x70, &[index]);
    guest.input::<1>(0x71)[0]
}

fn write(guest: &Guest, values: &[(u8, u8)]) {
    for &(index, value) in values {
        guest.output(0x70, &[index]);
        guest.output(0x71, &[value]);
    }
}

#[test]
fn it_is_valid_idle_and_shows_the_hosts_year() {
    let guest = guest();
    assert_eq!((read(&guest, 0x0a) & 0x80, read(&guest, 0x0d)), (0, 0x80));
    let year = format!("{:02x}{:02x}", read(&guest, 0x32), read(&guest, 9));
    assert_eq!(year, time::UtcDateTime::now().year().to_string());
}

#[test]
fn a_time_that_the_guest_sets_survives_a_reset_and_shows_in_each_format() {
    let guest = guest();
    write(
        &guest,
        &[
            (0x0b, 0x82),
            (0x32, 0x19),
            (9, 0x96),
            (8, 2),
            (7, 0x29),
            (4, 0x15),
            (2, 0),
            (0x0b, 0x02),
        ],
    );
    guest.board.reset();
    assert_eq!([9, 8, 7, 6, 4].map(|index| read(&guest, index)), [0x96, 2, 0x29, 5, 0x15]);
    write(&guest, &[(0x0b, 0x04)]);
    assert_eq!([9, 7, 4].map(|index| read(&guest, index)), [96, 29, 0x83]);
}

#[test]
fn each_kind_of_interrupt_is_raised_and_acknowledged() {
    for kind in [0x10, 0x20, 0x40] {
        let guest = guest();
        guest.with_workers(|| {
            write(&guest, &[(1, 0xff), (3, 0xff), (5, 0xff), (0x0b, 0x02 | kind)]);
            let started = Instant::now();
            while !asserted(&guest, 8) {
                assert!(started.elapsed() < Duration::from_secs(60), "no interrupt came");
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        assert_eq!(read(&guest, 0x0c) & (0x80 | kind), 0x80 | kind);
        assert!(!asserted(&guest, 8));
    }
}
