//! A marker that exists only in the guest's vector registers, of which KVM keeps a copy.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use lacuna_lab::Lab;
use lacuna_lab::residue::{Copies, marker, search};

use crate::LAB;

/// A boot sector that inverts the 16 bytes at its offset 0x100 into registers, and halts.
const PROGRAM: &[&[u8]] = &[
    b"\xfa\x31\xc0\x8e\xd8",                     // cli; ds = 0
    b"\x0f\x20\xe0\x80\xcc\x02\x0f\x22\xe0",     // turn on SSE in cr4
    b"\x0f\x10\x06\x00\x7d",                     // movups xmm0, [0x7d00]
    b"\x66\x0f\x76\xc9\x0f\x57\xc1\x0f\x28\xf8", // xmm0 = !xmm0; xmm7 = xmm0
    b"\xba\xf8\x03\xb0@\xee\xf4",                // print '@'; hlt
];

fn left_after(lab: &Lab, seed: &str, ending: &str) -> Copies {
    let marker = marker(seed);
    let mut sector = PROGRAM.concat();
    sector.resize(0x100, 0);
    sector.extend(marker.iter().map(|byte| !byte));
    sector.resize(510, 0);
    sector.extend([0x55, 0xaa]);
    // SeaBIOS boots only a disk that has a whole cylinder.
    sector.resize(1 << 20, 0);
    std::fs::write(lab.state().join(seed), sector).unwrap();

    let mut session = lab.spawn(&format!("lacuna run $STATE/{seed} --memory 32 --cpus 1"));
    session.expect("@");
    lab.sh("sleep 1");
    assert_ne!(search(lab, [&marker]), [Copies::NONE], "the marker was not planted");
    lab.sh(ending);
    session.wait();
    search(lab, [&marker])[0]
}

#[test]
fn the_monitor_overwrites_them_even_when_the_warden_is_killed() {
    LAB.with(|lab| {
        assert_eq!(left_after(lab, "stopped", "lacuna stop"), Copies::NONE);
        assert_eq!(
            left_after(lab, "orphaned", "kill -KILL $(lacuna list | awk 'NR == 2 { print $2 }')"),
            Copies::NONE
        );
    });
}

/// Only the monitor's own process may write a vCPU's registers.
#[test]
fn killing_the_monitor_leaves_them_in_ram_as_doctor_says() {
    LAB.with(|lab| {
        assert!(crate::memory_finding(lab, "").1.contains("registers"));
        let left = left_after(lab, "killed", "kill -KILL $(pidof lacuna-monitor)");
        assert!(left.ram > 0 && left == Copies { ram: left.ram, ..Copies::NONE }, "{left:?}");
    });
}
