//! What a host writes to its swap when it hibernates during a session.

use lacuna_lab::experiment::{Residue, Trial, TrialEnding, as_user, finding, make_image};
use lacuna_lab::residue::search;
use lacuna_lab::{Lab, Plan, SharedLab, workspace};

/// Nothing blocks its hibernation, and the image can be searched. It has one processor, because
/// Linux hangs when hibernation leaves only the isolated one.
const SLEEPER: Plan = Plan {
    kernel_options: "secretmem.enable=0 hibernate=nocompress nr_cpus=1",
    with_lacuna_modules: true,
    make_images: make_image,
    ..Plan::named("hibernation")
};

const HIBERNATE: TrialEnding = TrialEnding::TurnOff(
    "cat /sys/block/vdb/dev >/sys/power/resume; echo shutdown >/sys/power/disk; echo disk >/sys/power/state",
);

fn has_image(lab: &Lab) -> bool {
    search(lab, [b"S1SUSPEND"])[0].swap > 0
}

#[test]
fn the_hibernation_image_holds_no_marker_and_no_key() {
    SharedLab::new(SLEEPER).with(|lab| {
        lab.sh("load-modules");
        let (_, residue) = Trial::start(lab, &as_user(), true).end_and_lose_key(HIBERNATE);
        assert!(has_image(lab));
        assert_eq!(residue, Residue::NONE);
    });
}

#[test]
fn the_control_without_the_modules_hibernates_the_markers() {
    let plan = Plan { name: "hibernation-control", with_lacuna_modules: false, ..SLEEPER };
    SharedLab::new(plan).with(|lab| {
        let (_, residue) = Trial::start(lab, &as_user(), true).end(HIBERNATE);
        assert!(has_image(lab) && residue.of_ram.swap > 100_000, "{residue:?}");
    });
}

/// The host is set up as Debian 12's kernel is: no udmabuf, no `memfd_secret`, and pages that are zeroed
/// when they are allocated.
#[test]
fn the_packages_hook_ends_a_frozen_session_before_hibernation_but_not_before_a_suspend() {
    const HOOK: &str = "/lib/systemd/system-sleep/lacuna";
    let plan = Plan {
        name: "hibernation-hook",
        kernel_options: "secretmem.enable=0 hibernate=nocompress nr_cpus=1 init_on_alloc=1",
        with_lacuna_modules: false,
        systemd: true,
        ..SLEEPER
    };
    SharedLab::new(plan).with(|lab| {
        let source = workspace().join("crates/lacuna/debian/lacuna.system-sleep");
        std::fs::copy(source, lab.state().join("hook")).unwrap();
        lab.sh(&format!("chmod 600 /dev/udmabuf; rm -f {HOOK}"));
        assert_eq!(finding(lab, "as-tester", "memory").0, "exposed");
        lab.sh(&format!("install $STATE/hook {HOOK}"));
        assert_eq!(finding(lab, "as-tester", "memory").0, "scrubbed");

        let mut guest = lab.spawn(&as_user());
        guest.enter_guest();
        lab.sh(&format!("SYSTEMD_SLEEP_ACTION=suspend {HOOK} pre suspend-then-hibernate"));
        assert_eq!(guest.ask("echo alive"), "alive");
        lab.sh(&format!("SYSTEMD_SLEEP_ACTION=hibernate {HOOK} pre suspend-then-hibernate"));
        let ended = guest.finish();
        assert!(ended.status == 1 && ended.errors.contains("began to hibernate"), "{ended:?}");

        let trial = Trial::start(lab, &as_user(), true);
        let (_, residue) = trial.end(TrialEnding::TurnOff(
            r"printf '[Sleep]\nHibernateMode=shutdown\n' >/etc/systemd/sleep.conf
            cat /sys/block/vdb/dev >/sys/power/resume
            systemctl freeze user.slice; /lib/systemd/systemd-sleep hibernate",
        ));
        assert!(has_image(lab) && residue.outside_ram() == 0, "{residue:?}");
    });
}
