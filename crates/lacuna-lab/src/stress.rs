//! The seeded stress of the kernel modules, which are loaded.

pub use lacuna_verify::scripts::in_cgroup;

use crate::Lab;
use crate::experiment::UNTIL_ERASED;

/// As an ordinary user, who is short of memory. It must leave no warning in the log, and no page.
pub fn run(lab: &Lab, seed: u64, rounds: u32) {
    let name = format!("stress{seed}");
    let group = format!("/sys/fs/cgroup/{name}");
    let swapped = || lab.sh("grep ^nr_vmscan_write /proc/vmstat");

    let before = swapped();
    let mut stress = lab.spawn(&format!(
        "dmesg -C; {}; as-tester lacuna-lab-probe stress {seed} {rounds}",
        in_cgroup(&name, 28)
    ));
    stress.expect("a guest ran");
    assert_ne!(kernel_pages(lab, &group), "0", "the count of pages misses a live session's");
    let finished = stress.finish();
    assert_eq!((finished.status, &*finished.errors), (0, ""));
    assert_ne!(swapped(), before, "nothing was swapped");

    assert_no_page_is_left(lab, &group);
    lab.sh("unload-modules; load-modules");
    assert_eq!(lab.kernel_warnings(), "");
}

fn kernel_pages(lab: &Lab, cgroup: &str) -> String {
    lab.sh(&format!("lacuna-lab-probe charged {cgroup}"))
}

pub fn assert_no_page_is_left(lab: &Lab, cgroup: &str) {
    // The kernel frees some of a dead process after a grace period.
    lab.sh(&format!("{UNTIL_ERASED}; sleep 3"));
    // A leaked page that is in swap would not be counted.
    lab.sh("swapoff /dev/vdb; swapon /dev/vdb");
    assert_eq!(kernel_pages(lab, cgroup), "0", "pages leaked");
    assert_eq!(lab.sh(&format!("grep '^shmem ' {cgroup}/memory.stat")), "shmem 0");
}
