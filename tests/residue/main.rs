//! What a session leaves in the host's RAM, swap, disk and kernel log. The host is a stock kernel
//! under systemd, and sessions belong to an ordinary user with an 8 MiB limit on locked memory.

mod cgroups;
mod registers;

use lacuna_lab::experiment::{Trial, TrialEnding, as_user, finding, kill_both, make_image};
use lacuna_lab::{Plan, SharedLab, verify};

static LAB: SharedLab =
    SharedLab::new(Plan { systemd: true, make_images: make_image, ..Plan::named("residue") });

/// Its control is that of the other tests too.
#[test]
fn verify_finds_nothing_after_a_power_off_or_a_kill_and_catches_qemu() {
    let cases = [
        "stock power-off: scrubbed",
        "stock warden killed: scrubbed",
        "stock monitor killed: scrubbed",
        "modules all killed: sealed",
    ];
    let expected =
        ["memory", "disk"].map(|channel| cases.map(|case| format!("{channel} {case} holds")));
    assert_eq!(LAB.alone(|| verify::rows(&[])), expected.concat());
}

#[test]
fn killing_both_at_once_leaves_pages_in_ram_as_doctor_says_but_no_key() {
    LAB.with(|lab| {
        let (level, reason) = finding(lab, "as-tester", "memory");
        assert!(
            level == "scrubbed"
                && reason.contains("is pinned")
                && reason.contains("killed at once"),
            "{reason}"
        );
        let (_, residue) =
            Trial::start(lab, &as_user(), false).end_and_lose_key(TrialEnding::Run(&kill_both()));
        assert!(residue.of_ram.ram > 0 && residue.outside_ram() == 0, "{residue:?}");
    });
}
