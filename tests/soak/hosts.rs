//! The claims that `doctor` makes about hosts that are set up in other ways.

use lacuna_lab::experiment::{
    AS_TESTER, FILL, POWER_OFF, Residue, Trial, TrialEnding, as_user, finding, kill_both, lacuna,
    make_image,
};
use lacuna_lab::residue::{marker, marker_in_guest, search};
use lacuna_lab::saved::{MARKED, provide, wake};
use lacuna_lab::{Lab, Plan, SharedLab};

const HOST: Plan = Plan { make_images: make_image, ..Plan::named("hosts") };

#[test]
fn with_init_on_free_killing_both_processes_leaves_no_marker() {
    SharedLab::new(Plan { kernel_options: "init_on_free=1", ..HOST }).with(|lab| {
        let (level, reason) = finding(lab, "as-tester", "memory");
        assert!(level == "scrubbed" && !reason.contains("killed at once"), "{reason}");
        let trial = Trial::start(lab, &as_user(), false);
        assert_eq!(trial.end_and_lose_key(TrialEnding::Run(&kill_both())).1, Residue::NONE);
    });
}

#[test]
fn without_memfd_secret_an_inhibitor_is_held_and_an_orderly_end_leaves_nothing() {
    SharedLab::new(Plan { kernel_options: "secretmem.enable=0", systemd: true, ..HOST }).with(
        |lab| {
            // The lab has no polkit, so logind grants the lock only to root.
            let (level, reason) = finding(lab, "as-tester", "memory");
            assert!(level == "exposed" && reason.contains("Nothing stops hibernation"), "{reason}");
            let (level, reason) = finding(lab, "", "memory");
            assert!(level == "exposed" && reason.contains("inhibitor"), "{reason}");

            let locks = "systemd-inhibit --list | grep -c Lacuna || :";
            let trial = Trial::start(lab, &lacuna(), false);
            assert_eq!(lab.sh(locks), "1");
            assert_eq!(trial.end_and_lose_key(POWER_OFF), (0, Residue::NONE));
            assert_eq!(lab.sh(locks), "0");
        },
    );
}

#[test]
fn with_the_modules_a_forced_power_off_leaves_nothing_in_ram() {
    SharedLab::new(Plan { with_lacuna_modules: true, ..HOST }).with(|lab| {
        lab.sh("load-modules");
        let ending = TrialEnding::TurnOff("/emulated/busybox poweroff -f");
        assert_eq!(Trial::start(lab, &as_user(), true).end_and_lose_key(ending).1, Residue::NONE);
    });
}

/// Kills both processes of a session while the host reclaims memory. Returns the markers in swap.
fn swapped_in_a_kill(lab: &Lab, prefix: &str, seed: &str) -> usize {
    let mut guest = wake(lab.spawn(&format!(
        "mkdir -p /sys/fs/cgroup/doomed; echo $$ >/sys/fs/cgroup/doomed/cgroup.procs
        {prefix} env XDG_DATA_HOME=/var/tmp/data lacuna run --net none --from marked"
    )));
    guest.ask(&format!("{FILL}; (fill {} 12000 >/tmp/marked)", marker_in_guest(seed)));
    // Reclaim must find the pages within the moment between their release and their end.
    lab.sh(
        "monitor=$(pgrep -x lacuna-monitor); cd /sys/fs/cgroup$(cut -d : -f 3 /proc/$monitor/cgroup); cd ${PWD%/session}
        sh -c 'while :; do echo 64M swappiness=200 >../memory.reclaim; done' 2>/dev/null &
        sleep 1; echo 1 >cgroup.kill; sleep 3; kill $!; wait",
    );
    guest.wait();
    search(lab, [&marker(seed)])[0].swap
}

#[test]
fn a_scope_keeps_pinned_pages_from_swap_when_both_processes_are_killed_under_pressure() {
    SharedLab::new(Plan { systemd: true, ..HOST }).with(|lab| {
        lab.sh("echo +memory >/sys/fs/cgroup/cgroup.subtree_control");
        provide(lab, "marked", MARKED);
        let leaks = |prefix: &str, name: &str| {
            let is_named = finding(lab, prefix, "memory").1.contains("can be swapped");
            let rounds =
                (0..10).map(|round| swapped_in_a_kill(lab, prefix, &format!("{name}{round}")));
            let swapped: Vec<_> = rounds.collect();
            eprintln!("{name}: {swapped:?}");
            (is_named, swapped.iter().any(|&markers| markers > 0))
        };
        assert_eq!(leaks(AS_TESTER, "control"), (true, true));
        assert_eq!(leaks("as-tester", "scope"), (false, false));
    });
}

fn without_udmabuf(case: impl Fn(&Lab)) {
    SharedLab::new(Plan { systemd: true, ..HOST }).with(|lab| {
        lab.sh("chmod 600 /dev/udmabuf");
        case(lab);
    });
}

#[test]
fn without_udmabuf_a_scope_keeps_swap_and_disk_clean_and_doctor_names_compaction() {
    without_udmabuf(|lab| {
        let (level, reason) = finding(lab, "as-tester", "memory");
        assert!(
            level == "scrubbed" && reason.contains("cgroup") && reason.contains("compaction"),
            "{reason}"
        );
        let (status, residue) = Trial::start(lab, &as_user(), false).end_and_lose_key(POWER_OFF);
        assert!(status == 0 && residue.outside_ram() == 0, "{residue:?}");
        assert!(residue.of_ram.ram > 0, "compaction left no copy, so the other tests prove little");
        assert_eq!(
            lab.sh(
                "journalctl -q | grep -c marked.qcow2 || :; find /sys/fs/cgroup -name 'lacuna-*'"
            ),
            "0"
        );
    });
}

#[test]
fn with_neither_the_level_is_exposed_and_swap_gets_the_markers() {
    without_udmabuf(|lab| {
        assert_eq!(finding(lab, AS_TESTER, "memory").0, "exposed");
        let (_, residue) =
            Trial::start(lab, &format!("{AS_TESTER} {}", lacuna()), false).end(POWER_OFF);
        assert!(residue.of_ram.swap > 0 && residue.of_writes.disk == 0, "{residue:?}");
    });
}

#[test]
fn without_xsave_doctor_and_run_name_what_kvm_lacks() {
    SharedLab::new(Plan { kernel_options: "noxsave", ..HOST }).with(|lab| {
        assert!(lab.sh("lacuna doctor --json").contains("lacks KVM_CAP_XCRS"));
        let run = lab.try_sh("lacuna run --net none");
        assert!(run.status == 1 && run.errors.contains("Remove `noxsave`"), "{run:?}");
    });
}
