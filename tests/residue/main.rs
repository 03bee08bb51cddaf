//! What a session leaves in the host's RAM, swap, disk and kernel log. The host is a stock kernel
//! under systemd, and sessions belong to an ordinary user with an 8 MiB limit on locked memory.

mod registers;

use lacuna_lab::experiment::{
    Ending, MONITOR, POWER_OFF, Residue, Trial, as_user, finding, kill_both, make_image, qemu_on,
};
use lacuna_lab::{Plan, SharedLab};

static LAB: SharedLab =
    SharedLab::new(Plan { systemd: true, make_images: make_image, ..Plan::named("residue") });

fn leaves_nothing(ending: Ending, status: u8, huge_pages: bool) {
    LAB.with(|lab| {
        let outcome = Trial::start(lab, &as_user(), huge_pages).end_and_lose_key(ending);
        assert_eq!(outcome, (status, Residue::NONE));
    });
}

#[test]
fn power_off_leaves_nothing() {
    leaves_nothing(POWER_OFF, 0, false);
}

#[test]
fn killing_the_monitor_leaves_nothing() {
    leaves_nothing(Ending::Run(&format!("kill -KILL {MONITOR}")), 1, true);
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
            Trial::start(lab, &as_user(), false).end_and_lose_key(Ending::Run(&kill_both()));
        assert!(residue.of_ram.ram > 0 && residue.outside_ram() == 0, "{residue:?}");
    });
}

#[test]
fn the_control_qemu_snapshot_is_caught_in_ram_disk_and_swap() {
    LAB.with(|lab| {
        let qemu = &qemu_on("/images/marked.qcow2");
        let (_, residue) = Trial::start(lab, qemu, false).end(POWER_OFF);
        let Residue { of_ram, of_writes, of_reads } = residue;
        assert!(
            of_ram.ram > 0 && of_ram.swap > 0 && of_writes.disk > 0 && of_reads.ram > 0,
            "{residue:?}"
        );
        // QEMU's reads went through the page cache, where they would outlast this trial.
        lab.sh("echo 1 >/proc/sys/vm/drop_caches");
    });
}
