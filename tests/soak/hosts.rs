//! The claims that `doctor` makes about hosts that are set up in other ways.

use lacuna_lab::experiment::{
    Ending, POWER_OFF, Residue, Trial, as_user, finding, kill_both, lacuna, make_image,
};
use lacuna_lab::{Lab, Plan, SharedLab};

const HOST: Plan = Plan { make_images: make_image, ..Plan::named("hosts") };

#[test]
fn with_init_on_free_killing_both_processes_leaves_no_marker() {
    SharedLab::new(Plan { kernel_options: "init_on_free=1", ..HOST }).with(|lab| {
        let (level, reason) = finding(lab, "as-tester", "memory");
        assert!(level == "scrubbed" && !reason.contains("killed at once"), "{reason}");
        let trial = Trial::start(lab, &as_user(), false);
        assert_eq!(trial.end_and_lose_key(Ending::Run(&kill_both())).1, Residue::NONE);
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
        let ending = Ending::TurnOff("/emulated/busybox poweroff -f");
        assert_eq!(Trial::start(lab, &as_user(), true).end_and_lose_key(ending).1, Residue::NONE);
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
        let outside_systemd = "setpriv --reuid tester --regid tester --init-groups";
        assert_eq!(finding(lab, outside_systemd, "memory").0, "exposed");
        let (_, residue) =
            Trial::start(lab, &format!("{outside_systemd} {}", lacuna()), false).end(POWER_OFF);
        assert!(residue.of_ram.swap > 0 && residue.of_writes.disk == 0, "{residue:?}");
    });
}
