use lacuna_lab::experiment::FILL;
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search, tamper_with_swap};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Lab, Process};

use crate::with_modules;

/// The cgroup has the seed's name.
fn filled<'a>(lab: &'a Lab, seed: &str, limit_mib: u32, options: &str, mib: u32) -> Process<'a> {
    let cgroup = in_cgroup(seed, limit_mib);
    let mut guest = lab.spawn(&format!("{cgroup}; as-tester lacuna run --net none {options}"));
    guest.enter_guest();
    guest.ask(&format!("{FILL}; marked() {{ fill {} {}; }}", marker_in_guest(seed), mib * 256));
    guest.ask("mount -t tmpfs -o size=90% tmpfs /mnt && marked >/mnt/marked");
    guest
}

const READ_BACK: &str = r#"[ "$(marked | md5sum)" = "$(md5sum </mnt/marked)" ]"#;

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn swapped_mib(lab: &Lab, cgroup: &str) -> u64 {
    lab.sh(&format!("cat /sys/fs/cgroup/{cgroup}/memory.swap.current")).parse::<u64>().unwrap()
        >> 20
}

#[test]
fn a_guest_half_as_large_again_as_its_cgroup_reads_all_back_and_swap_has_no_marker() {
    with_modules(|lab| {
        let mut guest = filled(lab, "large", 64, "--memory 256", 96);
        assert!(swapped_mib(lab, "large") >= 32);
        assert_ne!(lab.sh("cat /proc/$(pidof lacuna-monitor)/oom_score_adj"), "0");
        guest.ask(READ_BACK);
        let [live] = search(lab, [&marker("large")]);
        assert!(live.ram > 0 && live == Copies { ram: live.ram, ..Copies::NONE }, "{live:?}");
        guest.power_off();
        assert_eq!(search(lab, [&marker("large")]), [Copies::NONE]);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_hosts_own_pressure_swaps_a_session_too() {
    with_modules(|lab| {
        let mut guest = filled(lab, "pressed", 2000, "", 16);
        let press = "unshare -m sh -ec 'mount -t tmpfs -o size=2G tmpfs /mnt
            dd if=/dev/zero of=/mnt/large bs=1M count=1500 status=none'";
        assert!((0..8).any(|_| lab.sh(press).is_empty() && swapped_mib(lab, "pressed") >= 12));
        guest.ask(READ_BACK);
        assert_eq!(search(lab, [&marker("pressed")])[0].swap, 0);
        guest.power_off();
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn changed_ciphertext_ends_the_session_before_the_guest_sees_it() {
    with_modules(|lab| {
        let guest = filled(lab, "tampered", 400, "", 8);
        lab.sh("echo 400M >/sys/fs/cgroup/tampered/memory.reclaim || :");
        assert!(tamper_with_swap(lab) > 2000);
        guest.send(&format!("{READ_BACK}; echo \"survived $?\"\n"));
        let finished = guest.finish();
        assert!(finished.errors.contains("was changed in swap"), "{finished:#?}");
        assert!(finished.status == 1 && !finished.output.contains("survived"), "{finished:#?}");
        assert_eq!(search(lab, [&marker("tampered")]), [Copies::NONE]);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn keep_in_ram_swaps_no_page_and_needs_the_ram() {
    with_modules(|lab| {
        let guest = filled(lab, "kept", 400, "--keep-in-ram", 8);
        lab.sh("echo 400M >/sys/fs/cgroup/kept/memory.reclaim || :");
        assert!(search(lab, [&marker("kept")])[0].ram >= 8 * 256 * 255);
        assert!(swapped_mib(lab, "kept") < 4);
        guest.power_off();

        let refused =
            lab.try_sh(&format!("{}; lacuna run --net none --keep-in-ram", in_cgroup("tight", 64)));
        assert!(refused.errors.contains("more than this host has (64 MiB)"), "{refused:#?}");
    });
}
