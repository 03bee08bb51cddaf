//! The modules on kernels other than Debian's stock one.

use std::path::PathBuf;

use lacuna_images::recipe::DEBIAN;
use lacuna_lab::experiment::{
    Residue, Trial, TrialEnding, UNTIL_ERASED, as_user, kill_both, make_image,
};
use lacuna_lab::planted::Planted;
use lacuna_lab::registers::{KILL_ALL, Registers, left_after};
use lacuna_lab::residue::Copies;
use lacuna_lab::world::{self, BRIDGE};
use lacuna_lab::{Lab, Plan, SharedLab, card, native_sh, probe_guest, release_folder, stress, usb};

const HOST: Plan = Plan {
    with_lacuna_modules: true,
    modules: "snd-hda-codec-generic snd-hda-intel e1000e xhci-pci usbhid hid-generic usb-storage sd_mod evdev",
    make_images: |folder| {
        make_image(folder);
        probe_guest::make(folder);
    },
    equip: |qemu, state| {
        card::add(qemu, state);
        world::add_card(qemu, state);
        usb::add_controller(qemu, state);
    },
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

/// KASAN spoils the kernel's first estimate of the TSC's rate. Its built-in KVM keeps that one, and then gives guests
/// no working timer. So another kernel measures it.
fn with_tsc_rate(options: &str) -> &'static str {
    let last_estimate =
        r"dmesg | sed -n 's/.*tsc: .* \([0-9]*\)\.\([0-9]*\) MHz.*/\1\2/p' | tail -n 1";
    let khz = SharedLab::new(Plan::named("clock")).with(|lab| lab.sh(last_estimate));
    format!("{options} tsc_early_khz={khz}").leak()
}

fn sound_leaves_nothing(lab: &Lab) {
    card::with_module(lab, || {
        assert_eq!(card::left_after_a_kill(lab, "sound"), [Copies::NONE; 2]);
        assert_eq!(lab.sh("as-tester lacuna-lab-probe rule sound"), "sound holds");
        lab.sh(UNTIL_ERASED);
    });
}

fn a_keyboard_leaves_nothing(lab: &Lab) {
    usb::with(lab, true, || {
        usb::keys_change_sides_and_leave_nothing(lab, "keyboard", "");
        let _keyboard = usb::Plugged::keyboard(lab);
        assert_eq!(lab.sh("as-tester lacuna-lab-probe rule usb"), "usb holds");
        lab.sh(&format!("{UNTIL_ERASED}; /emulated/busybox rmmod lacuna_usb"));
    });
}

fn a_bridge_leaves_nothing(lab: &Lab) {
    assert_eq!(Planted("bridge").left_after_a_kill(lab, BRIDGE, || {}), [Copies::NONE; 3]);
    assert_eq!(lab.sh("as-tester lacuna-lab-probe rule network"), "network holds");
    lab.sh(&format!("{UNTIL_ERASED}; /emulated/busybox rmmod lacuna_net"));
    assert_eq!(lab.kernel_warnings(), "");
}

#[test]
fn the_newest_backports_kernel_builds_them_with_dkms_and_seals_a_session() {
    world::with(&SharedLab::new(Plan { kernel: Some(backports), ..HOST }), |lab, _| {
        assert!(!lab.sh("uname -r").starts_with("6.12."));
        a_bridge_leaves_nothing(lab);
        lab.sh("unload-modules");
        assert_ne!(left_after(lab, "control", KILL_ALL), Registers::NONE);
        lab.sh("load-modules");
        assert_eq!(left_after(lab, "sealed", KILL_ALL), Registers::NONE);
        let trial = Trial::start(lab, &as_user(), true);
        assert_eq!(trial.end_and_lose_key(TrialEnding::Run(&kill_both())).1, Residue::NONE);
        stress::run(lab, 2, 30);
        sound_leaves_nothing(lab);
        a_keyboard_leaves_nothing(lab);
    });
}

#[test]
fn the_stress_passes_under_kasan_and_lockdep() {
    let kernel_options = with_tsc_rate(HOST.kernel_options);
    world::with(&SharedLab::new(Plan { kernel: Some(kasan), kernel_options, ..HOST }), |lab, _| {
        lab.sh("grep -q kasan_report /proc/kallsyms");
        a_bridge_leaves_nothing(lab);
        (3..5).for_each(|seed| stress::run(lab, seed, 25));
        assert_eq!(left_after(lab, "checked", KILL_ALL), Registers::NONE);
        sound_leaves_nothing(lab);
        a_keyboard_leaves_nothing(lab);
        // Lockdep turns itself off at its first complaint.
        lab.sh("grep -q 'debug_locks: *1' /proc/lockdep_stats");
        assert_eq!(lab.kernel_warnings(), "");
    });
}
