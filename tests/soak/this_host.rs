//! `lacuna verify --this-host`, where the lab is the user's machine.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::path::Path;
use std::process::Command;

use lacuna_lab::residue::texts_after;
use lacuna_lab::seat::{self, LOAD_MODULES, START_DESKTOP, Screenshot};
use lacuna_lab::sound::{SoundServer, start_server};
use lacuna_lab::verify::describe_rows;
use lacuna_lab::{Lab, Plan, SharedLab, card, eventually};
use serde_json::Value;

const HOST: Plan = Plan { memory_mib: 1536, with_lacuna_modules: true, ..Plan::named("this-host") };
const INSERT: &str = "/emulated/busybox insmod $STATE/lacuna";

/// Each channel that has a record, as "CHANNEL LEVEL STANDING".
fn standings(lab: &Lab) -> Vec<String> {
    let report: Value = serde_json::from_str(&lab.sh("as-tester lacuna doctor --json")).unwrap();
    let describe = |row: &Value| {
        let [channel, level, checked] = ["channel", "level", "checked"].map(|it| row[it].as_str());
        Some(format!("{} {} {}", channel?, level?, checked?))
    };
    report["channels"].as_array().unwrap().iter().filter_map(describe).collect()
}

fn doctor(lab: &Lab, options: &str) -> String {
    let text = lab.sh(&format!("as-tester lacuna doctor {options}"));
    println!("{text}");
    text.replace('\n', " ")
}

/// A program of the host's reads one session's image, which leaves it in the page cache.
fn a_leak_on_a_stock_kernel_fails_and_lowers_the_level(lab: &Lab) {
    let mut verify = lab.spawn("lacuna verify --this-host --json 2>&1 >/tmp/report");
    verify.expect("starting four sessions");
    lab.sh("cat /var/tmp/lacuna-verify.*/warden*/image >/dev/null");
    let finished = verify.finish();
    assert_eq!(finished.status, 1, "{finished:?}");
    let report: Value = serde_json::from_str(&lab.sh("cat /tmp/report")).unwrap();
    assert_eq!(
        describe_rows(&report),
        [
            "memory stock power-off: scrubbed holds",
            "memory stock warden killed: scrubbed holds",
            "memory stock monitor killed: scrubbed holds",
            "memory stock all killed: scrubbed left_as_stated",
            "disk stock power-off: scrubbed holds",
            "disk stock warden killed: scrubbed markers_left",
            "disk stock monitor killed: scrubbed holds",
            "disk stock all killed: scrubbed left_as_stated",
            "console stock power-off: exposed not_claimed",
            "files stock power-off: exposed not_claimed",
            "token stock power-off: scrubbed holds",
        ],
        "{report:#}{}",
        finished.output
    );
    assert!(report["machine"]["searched"].as_str().unwrap().contains("/proc/kcore"));
    assert!(report["rows"][0]["control"]["swap"].as_u64() > Some(0));
    assert_eq!(
        standings(lab),
        ["memory scrubbed passed", "disk exposed failed", "token scrubbed passed"]
    );
    assert!(doctor(lab, "").contains("FAILED their check on this machine: disk."));
    let refused = lab.try_sh("truncate -s 1M /var/tmp/empty; lacuna run --net none --disk /var/tmp/empty --require disk=scrubbed");
    assert!(refused.errors.contains("failed its check"), "{refused:?}");
}

/// The swap is a file that was never written, which its file system reads as zeros.
fn a_locked_down_kernel_passes_through_the_module(lab: &Lab) {
    lab.sh(&format!(
        "swapoff /dev/vdb; fallocate -l 256M /var/tmp/swap; chmod 600 /var/tmp/swap; mkswap -q /var/tmp/swap; swapon /var/tmp/swap
        {INSERT}/lacuna_scan.ko; lacuna-lab-probe scan-forms
        mountpoint -q /sys/kernel/security || mount -t securityfs none /sys/kernel/security
        echo confidentiality >/sys/kernel/security/lockdown; hostname alices-laptop; chmod 666 /dev/lacuna-scan"
    ));
    for closed in ["head -c 1 /proc/kcore", "as-tester cat /dev/lacuna-scan"] {
        assert!(lab.try_sh(closed).errors.contains("not permitted"), "{closed}");
    }
    let report = lab.sh("lacuna verify --this-host");
    println!("{report}");
    assert_eq!(report.matches("sealed").count(), 9);
    assert_eq!(report.matches("  holds\n").count(), 9);
    for words in
        ["lockdown confidentiality", "through lacuna_scan, and 0.2 GiB of swap", "- video memory"]
    {
        assert!(report.contains(words), "{words}");
    }
    assert!(!report.contains("alice") && !report.contains("/var/tmp"));
    assert_eq!(
        standings(lab),
        ["memory sealed passed", "disk sealed passed", "token sealed passed"]
    );
    assert!(doctor(lab, "").contains("checked on this machine: memory, disk, token."));
}

#[test]
fn a_failure_lowers_a_level_a_change_makes_that_stale_and_a_pass_is_recorded() {
    SharedLab::new(HOST).with(|lab| {
        a_leak_on_a_stock_kernel_fails_and_lowers_the_level(lab);
        lab.sh("load-modules");
        assert_eq!(
            standings(lab),
            ["memory sealed stale", "disk exposed stale_failure", "token sealed stale"]
        );
        assert!(doctor(lab, "").contains("stale"));
        a_locked_down_kernel_passes_through_the_module(lab);
        assert_eq!(
            lab.sh("stat -c '%U %a' /var/lib/lacuna /var/lib/lacuna/*"),
            "root 755\nroot 644"
        );
        assert_eq!(lab.sh("find /var/tmp /sys/fs/cgroup -maxdepth 1 -name 'lacuna-verify*'"), "");
        lab.sh("! dmesg | grep -e WARNING -e BUG");
    });
}

fn equip_laptop(qemu: &mut Command, state: &Path) {
    seat::add_virtio_gpu(qemu, state);
    card::add(qemu, state);
}

#[test]
fn from_a_desktop_it_asks_for_root_and_checks_the_screen_the_keyboard_and_sound() {
    let laptop = Plan {
        name: "this-host-desktop",
        memory_mib: 2048,
        systemd: true,
        modules: "virtio-gpu evdev psmouse uinput snd-hda-codec-generic snd-hda-intel",
        equip: equip_laptop,
        ..HOST
    };
    SharedLab::new(laptop).with(|lab| {
        card::plug(lab);
        lab.sh(&format!("{LOAD_MODULES}; {INSERT}/lacuna_snd.ko; usermod -aG sudo tester"));
        lab.sh(START_DESKTOP);
        start_server(lab, SoundServer::PipeWire);
        let mut verify = lab.spawn("on-desktop 'lacuna verify --this-host --all'");
        verify.expect("root is needed to search");
        seat::give_password_to_sudo(&mut verify);

        verify.expect("start again.");
        verify.expect("    ");
        let controls_keys = verify.expect("\n");
        verify.send(&format!("x{}", controls_keys.replace(' ', "")));
        verify.expect("press Enter to start it");
        verify.send("\n");
        seat::give_password(&mut verify);
        // The test reads the keys from a variable of the guest's shell, in the lab's RAM.
        let mut keys = None;
        eventually("the guest asks for keys", || {
            let is_new = |it: &String| *it != controls_keys && it.split_whitespace().count() == 10;
            keys = texts_after(lab, "wanted=", controls_keys.len()).into_iter().find(is_new);
            keys.is_some()
        });
        Screenshot::once(lab, "question", |screen| screen.share_of([0; 3]) > 0.8);
        seat::type_text(lab, &keys.unwrap().replace(' ', ""));
        Screenshot::once(lab, "stripes", |screen| screen.share_of([0xff; 3]) > 0.05);
        verify.expect("Pause any other sound");
        Screenshot::once(lab, "afterwards", Screenshot::shows_desktop);
        verify.send("\n");
        card::wait_for_bytes(lab, "the buzz is heard", b"\0\xff\0\xff\xff\0\xff\0");

        let finished = verify.finish();
        println!("{}", finished.output);
        assert_eq!((finished.status, finished.output.matches("  holds\n").count()), (0, 12));
        assert!(finished.output.contains("virtio_gpu 1af4:1050"));
        let checked = lab.sh("on-desktop 'lacuna doctor --display direct'").replace('\n', " ");
        assert!(
            checked
                .contains("checked on this machine: memory, disk, display, input, audio, token."),
            "{checked}"
        );
    });
}
