//! What a host writes to its swap when it hibernates during a session.

use lacuna_lab::experiment::{Ending, Residue, Trial, as_user, make_image};
use lacuna_lab::residue::search;
use lacuna_lab::{Lab, Plan, SharedLab};

/// Nothing blocks its hibernation, and the image can be searched. It has one processor, because
/// Linux hangs when hibernation leaves only the isolated one.
const SLEEPER: Plan = Plan {
    kernel_options: "secretmem.enable=0 hibernate=nocompress nr_cpus=1",
    with_lacuna_modules: true,
    make_images: make_image,
    ..Plan::named("hibernation")
};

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
