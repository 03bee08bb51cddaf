//! `lacuna_snd` on an emulated USB sound card, whose driver copies the samples into its URBs.

use std::fs;

use lacuna_lab::experiment::{FILL, UNTIL_ERASED, kill_cgroup};
use lacuna_lab::probe_guest::{self, LOAD_SOUND, PCM, keep_running};
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::usb::{self, Plugged};
use lacuna_lab::{Lab, Plan, Process, SharedLab, eventually};
use serde_json::json;

use crate::kernels::under_kasan;

const SEALED: &str = "--require audio=sealed";
const HOST: Plan = Plan {
    with_lacuna_modules: true,
    modules: "xhci-pci snd-usb-audio",
    make_images: probe_guest::make,
    equip: |qemu, state| {
        usb::add_controller(qemu, state);
        qemu.args(["-audiodev", "wav,id=headset,path=../headset,out.mixing-engine=off"]);
    },
    ..Plan::named("usb-sound")
};

fn plug(lab: &Lab) -> Plugged<'_> {
    let headset = Plugged::new(lab, "audio", 1, json!({ "audiodev": "headset" }));
    lab.sh("until [ -e /dev/snd/controlC0 ]; do sleep 0.1; done; chmod 666 /dev/snd/*C0*
        echo 'pcm.default { type hw; card 0 }' >/tmp/alsa.conf");
    headset
}

/// A session in the cgroup `seed`, which plays the seed's marker.
fn play<'a>(lab: &'a Lab, seed: &str, options: &str) -> Process<'a> {
    let run = probe_guest::run_in_lab();
    let mut guest = lab.spawn(&format!(
        "{}; as-tester \"env ALSA_CONFIG_PATH=/tmp/alsa.conf {run} --audio out {options}\"",
        in_cgroup(seed, 400)
    ));
    guest.enter_guest();
    guest.ask(&format!("{LOAD_SOUND}; {FILL}"));
    guest.ask(&keep_running(&format!("fill {} 99999 | aplay {PCM}", marker_in_guest(seed))));
    let heard = || fs::read(lab.state().with_file_name("headset")).unwrap_or_default();
    let played = marker(seed);
    eventually("the marker is played", || heard().windows(played.len()).any(|it| it == played));
    guest
}

fn left_after(lab: &Lab, seed: &str, mut guest: Process, kill: &str) -> Copies {
    lab.sh(kill);
    guest.wait();
    lab.sh(UNTIL_ERASED);
    search(lab, [&marker(seed)])[0]
}

/// The control, which runs before `lacuna_snd` is loaded.
fn assert_plain_alsa_leaves_samples(lab: &Lab) {
    assert!(left_after(lab, "alsa", play(lab, "alsa", ""), &kill_cgroup("alsa")).ram > 0);
}

#[test]
fn no_ending_and_no_unplugging_leaves_a_sample_but_the_control_does() {
    SharedLab::new(HOST).with(|lab| {
        lab.sh("load-modules; /emulated/busybox modprobe -a xhci-pci snd-usb-audio");
        let headset = plug(lab);
        assert_plain_alsa_leaves_samples(lab);

        lab.sh("dmesg -C; /emulated/busybox insmod $STATE/lacuna/lacuna_snd.ko");
        let kills = [
            ("all", kill_cgroup("all")),
            ("warden", "pkill -KILL -u tester -x lacuna".into()),
            ("monitor", "pkill -KILL -u tester -x lacuna-monitor".into()),
        ];
        for (seed, kill) in kills {
            assert_eq!(
                left_after(lab, seed, play(lab, seed, SEALED), &kill),
                Copies::NONE,
                "{seed}"
            );
        }
        play(lab, "off", SEALED).power_off();
        assert_eq!(search(lab, [&marker("off")]), [Copies::NONE]);

        let guest = play(lab, "pulled", SEALED);
        drop(headset);
        assert_eq!(left_after(lab, "pulled", guest, &kill_cgroup("pulled")), Copies::NONE);
        lab.sh("/emulated/busybox rmmod lacuna_snd; ! dmesg | grep -A 30 -e WARNING -e BUG");
    });
}

/// This kernel has no ftrace, so each kprobe is a breakpoint until it is optimized, a few milliseconds later.
#[test]
fn probes_that_are_still_breakpoints_miss_no_buffer_and_pass_lockdep() {
    const OPTIMIZING: &str = "/proc/sys/debug/kprobes-optimization";
    SharedLab::new(under_kasan(HOST)).with(|lab| {
        lab.sh(&format!("dmesg -C; echo 0 >{OPTIMIZING}; load-modules; echo 1 >{OPTIMIZING}"));
        let _headset = plug(lab);
        assert_plain_alsa_leaves_samples(lab);

        lab.sh(&format!(
            "/emulated/busybox insmod $STATE/lacuna/lacuna_snd.ko; echo 0 >{OPTIMIZING}"
        ));
        let guest = play(lab, "trap", SEALED);
        lab.sh(&format!("echo 1 >{OPTIMIZING}"));
        assert_eq!(left_after(lab, "trap", guest, &kill_cgroup("trap")), Copies::NONE);
        // Lockdep turns itself off at its first complaint.
        lab.sh("! dmesg | grep -A 30 -e WARNING -e BUG && grep -q 'debug_locks: *1' /proc/lockdep_stats");
    });
}
