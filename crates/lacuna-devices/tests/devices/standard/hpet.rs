use std::time::Duration;

use lacuna_devices::layout::HPET_ADDRESS;

use super::{get, guest, restored, set, set_address};
use crate::asserted;

const HPET: u64 = HPET_ADDRESS as u64;

#[test]
fn the_counter_runs_only_while_it_is_enabled_and_a_timer_interrupts_by_line_or_message() {
    let guest = guest();
    assert_eq!([4, 0xf0].map(|it| get(&guest, HPET + it)), [10_000_000, 0]);
    for (register, value) in [
        (0x100, 5 << 9 | 6),
        (0x108, 100),
        (0x120, 1 << 14 | 4),
        (0x128, 100),
        (0x130, 0xfee0_0000_0000_0031),
    ] {
        set_address(&guest, HPET + register, value);
    }
    set(&guest, HPET + 0x10, 1);
    std::thread::sleep(Duration::from_millis(1));
    set(&guest, HPET + 0x10, 0);
    let counter = get(&guest, HPET + 0xf0);
    assert!(counter >= 100_000);
    assert_eq!(*guest.recorder.messages.lock(), [(0xfee0_0000, 0x31)]);
    let copy = restored(&guest);
    assert!(asserted(&copy, 5) && get(&copy, HPET + 0xf0) == counter);
    set(&copy, HPET + 0x20, 1);
    assert!(!asserted(&copy, 5));
}
