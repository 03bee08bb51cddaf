use lacuna_lab::experiment::{Ending, Residue, Trial, as_user};
use lacuna_lab::residue::search;
use lacuna_lab::{Lab, Plan, SharedLab};

use crate::{HOST, with_modules};

/// Nothing blocks its hibernation, and the image can be searched.
const SLEEPER: Plan =
    Plan { name: "hibernation", kernel_options: "secretmem.enable=0 hibernate=nocompress", ..HOST };

const HIBERNATE: Ending = Ending::TurnOff(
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

/// The lab's root file system would not survive a real sleep, so the kernel turns back once it has
/// told the modules and frozen every process.
#[test]
fn suspend_keeps_a_session_and_hibernation_ends_it_with_a_message() {
    with_modules(|lab| {
        let sleep = |state| {
            lab.sh(&format!(
                "cd /sys/power; echo freezer >pm_test; echo {state} >state; echo none >pm_test"
            ))
        };
        let mut guest = lab.spawn("as-tester lacuna run");
        guest.enter_guest();
        guest.ask("kept=yes");
        sleep("mem");
        assert_eq!(guest.ask("echo $kept"), "yes");
        sleep("disk");
        let finished = guest.finish();
        assert!(finished.status == 1 && finished.errors.contains("hibernate"), "{finished:#?}");
        assert!(lab.sh("as-tester lacuna doctor").contains("memory    sealed"));
    });
}
