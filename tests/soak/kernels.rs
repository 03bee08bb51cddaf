//! The modules on kernels other than Debian's stock one.

use std::path::PathBuf;

use lacuna_emulator::recipe::DEBIAN;
use lacuna_lab::experiment::{
    Ending, Residue, Trial, UNTIL_ERASED, as_user, kill_both, make_image,
};
use lacuna_lab::registers::{KILL_ALL, Registers, left_after};
use lacuna_lab::residue::Copies;
use lacuna_lab::{Lab, Plan, SharedLab, card, native_sh, probe_guest, release_folder, stress};

const HOST: Plan = Plan {
    with_lacuna_modules: true,
    modules: card::DRIVERS,
    make_images: |folder| {
        make_image(folder);
        probe_guest::make(folder);
    },
    equip: card::add,
    ..Plan::named("kernels")
};

fn backports() -> PathBuf {
    native_sh(release_folder(), r#""$TESTS/images/backports-kernel" lacuna backports-kernel"#);
    release_folder().join("backports-kernel")
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn kasan() -> PathBuf {
    // Kbuild cannot work in a path with spaces, which a checkout may have.
    let folder = format!("/var/tmp/lacuna-kasan-{}", rustix::process::getuid().as_raw());
    let own_folder = format!("mkdir -p {folder}; [ -O {folder} ] && [ ! -L {folder} ] || exit");
    let script = format!(r#"{own_folder}; "$TESTS/images/kasan-kernel" busybox {folder}"#);
    native_sh(&DEBIAN.get().unwrap(), &script);
    folder.into()
}

fn sound_leaves_nothing(lab: &Lab) {
    card::with_module(lab, || {
        assert_eq!(card::left_after_a_kill(lab, "sound"), [Copies::NONE; 2]);
        assert_eq!(lab.sh("as-tester lacuna-lab-probe rule sound"), "sound holds");
        lab.sh(UNTIL_ERASED);
    });
}

#[test]
fn the_newest_backports_kernel_builds_them_with_dkms_and_seals_a_session() {
    SharedLab::new(Plan { kernel: Some(backports), ..HOST }).with(|lab| {
        assert!(!lab.sh("uname -r").starts_with("6.12."));
        assert_ne!(left_after(lab, "control", KILL_ALL), Registers::NONE);
        lab.sh("load-modules");
        assert_eq!(left_after(lab, "sealed", KILL_ALL), Registers::NONE);
        let trial = Trial::start(lab, &as_user(), true);
        assert_eq!(trial.end_and_lose_key(Ending::Run(&kill_both())).1, Residue::NONE);
        stress::run(lab, 2, 30);
        sound_leaves_nothing(lab);
    });
}

#[test]
fn the_stress_passes_under_kasan_and_lockdep() {
    SharedLab::new(Plan { kernel: Some(kasan), ..HOST }).with(|lab| {
        lab.sh("dmesg | grep -q KernelAddressSanitizer; load-modules");
        (3..5).for_each(|seed| stress::run(lab, seed, 25));
        assert_eq!(left_after(lab, "checked", KILL_ALL), Registers::NONE);
        sound_leaves_nothing(lab);
        // Lockdep turns itself off at its first complaint.
        lab.sh("grep -q 'debug_locks: *1' /proc/lockdep_stats");
        assert_eq!(lab.sh("dmesg --level warn,err,crit,alert,emerg"), "");
    });
}
