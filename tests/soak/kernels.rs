//! The modules on kernels other than Debian's stock one.

use std::path::PathBuf;
use std::sync::Once;

use lacuna_images::recipe::DEBIAN;
use lacuna_lab::experiment::{
    FILL, Residue, Trial, TrialEnding, UNTIL_ERASED, as_user, finding, kill_both, kill_cgroup,
    make_image,
};
use lacuna_lab::kernel::lasting_folder;
use lacuna_lab::planted::Planted;
use lacuna_lab::registers::{KILL_ALL, Registers, left_after};
use lacuna_lab::residue::{Copies, marker_in_guest, search};
use lacuna_lab::seat::{self, Screenshot};
use lacuna_lab::system_registers::{self, KINDS_ON_AMD};
use lacuna_lab::world::{self, BRIDGE};
use lacuna_lab::{
    Lab, Plan, SharedLab, card, eventually, input, native_sh, probe_guest, release_folder, stress,
    usb,
};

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

pub fn backports() -> PathBuf {
    static BUILT: Once = Once::new();
    let script = r#""$TESTS/images/backports-kernel" lacuna backports-kernel"#;
    BUILT.call_once(|| drop(native_sh(release_folder(), script)));
    release_folder().join("backports-kernel")
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn kasan() -> PathBuf {
    let folder = lasting_folder("kasan");
    let script = format!(r#""$TESTS/images/kasan-kernel" busybox {}"#, folder.display());
    native_sh(&DEBIAN.get().unwrap(), &script);
    folder
}

/// KASAN spoils the kernel's first estimate of the TSC's rate. Its built-in KVM keeps that one, and then gives guests
/// no working timer. So another kernel measures it.
fn with_tsc_rate(options: &str) -> &'static str {
    let last_estimate =
        r"dmesg | sed -n 's/.*tsc: .* \([0-9]*\)\.\([0-9]*\) MHz.*/\1\2/p' | tail -n 1";
    let khz = SharedLab::new(Plan::named("clock")).with(|lab| lab.sh(last_estimate));
    format!("{options} tsc_early_khz={khz}").leak()
}

pub fn under_kasan(plan: Plan) -> Plan {
    Plan { kernel: Some(kasan), kernel_options: with_tsc_rate(plan.kernel_options), ..plan }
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

/// Draws on the direct display, types, moves the mouse, and kills every process. Returns the copies of the
/// picture as it is shown, and of the input.
fn left_of_a_direct_session(lab: &Lab, seed: &str) -> [usize; 2] {
    let (cgroup, run) = (stress::in_cgroup(seed, 600), probe_guest::run_in_lab());
    let mut guest =
        lab.spawn(&format!("{cgroup}; exec {run} --display direct --audio none --console"));
    guest.enter_guest();
    let draw = "dd of=/dev/fb0 bs=64k iflag=fullblock 2>/dev/null";
    guest.ask(&format!("{FILL}; (fill {} 400 | {draw})", marker_in_guest(seed)));
    Screenshot::once(lab, seed, |screen| screen.shows_marker(seed));
    guest.ask("stty -echo </dev/tty1; sleep 9999 </dev/tty1 & sleep 1");
    input::type_and_move(lab, seed);
    let typed = input::typed_forms(seed);
    eventually("the guest has the letters", || search(lab, [&typed[0]])[0].ram > 0);
    lab.sh(&kill_cgroup(seed));
    guest.wait();
    let of_input = typed.iter().map(|form| search(lab, [form])[0]).sum::<Copies>();
    [seat::search_pixels(lab, seed).into_iter().sum(), of_input].map(Copies::total)
}

#[test]
fn the_newest_backports_kernel_seals_the_direct_display_and_its_input() {
    let plan = Plan {
        kernel: Some(backports),
        with_lacuna_modules: true,
        modules: seat::DESKTOP_MODULES,
        make_images: probe_guest::make_with_agent,
        equip: seat::add_virtio_gpu,
        ..Plan::named("kernels-direct")
    };
    SharedLab::new(plan).with(|lab| {
        lab.sh(&format!("{}; {}; dmesg -C", seat::START_CONSOLE, seat::LOAD_MODULES));
        lab.sh("until grep -q 'PS/2.*Mouse' /proc/bus/input/devices; do sleep 0.1; done");
        let levels = lab.sh("lacuna doctor --json --display direct");
        let levels: serde_json::Value = serde_json::from_str(&levels).unwrap();
        for channel in ["display", "input"] {
            let mut rows = levels["channels"].as_array().unwrap().iter();
            let row = rows.find(|row| row["channel"] == channel).unwrap();
            assert_eq!(row["level"], "sealed", "{row}");
        }
        assert_eq!(left_of_a_direct_session(lab, "sealed"), [0, 0]);
        lab.sh("/emulated/busybox rmmod lacuna_display
            timeout 60 sh -c 'until /emulated/busybox rmmod lacuna_input; do sleep 0.2; done'");
        let left = left_of_a_direct_session(lab, "control");
        assert!(!left.contains(&0), "the control: {left:?}");
        assert_eq!(lab.kernel_warnings(), "");
    });
}

#[test]
fn the_newest_backports_kernel_builds_them_with_dkms_and_seals_a_session() {
    world::with(&SharedLab::new(Plan { kernel: Some(backports), ..HOST }), |lab, _| {
        assert!(!lab.sh("uname -r").starts_with("6.12."));
        a_bridge_leaves_nothing(lab);
        lab.sh("unload-modules");
        assert_ne!(left_after(lab, "control", KILL_ALL), Registers::NONE);
        let system = |seed| system_registers::left_after(lab, seed, KINDS_ON_AMD, KILL_ALL);
        assert_eq!(system("system-control"), KINDS_ON_AMD);
        lab.sh("load-modules");
        assert_eq!(finding(lab, "", "memory").0, "sealed");
        assert_eq!(system("system-sealed"), [""; 0]);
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
    world::with(&SharedLab::new(under_kasan(HOST)), |lab, _| {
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
