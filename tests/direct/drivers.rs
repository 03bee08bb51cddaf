//! The drivers that show video memory: bochs in place from a buffer that the module adopts, and cirrus by copying from
//! pages that the module exports, as Intel's drivers import them.

use std::path::Path;
use std::process::Command;

use lacuna_lab::residue::Copies;
use lacuna_lab::seat::{LOAD_MODULES, pixel_forms, search_pixels};
use lacuna_lab::{Lab, Plan, Process, SharedLab, machine_control};
use serde_json::json;

use crate::console::{kill_all, start};
use crate::{HOST, display_level};

/// Makes an input device that has `codes`, each as `TYPE:CODE`, and gives it time to be opened. It then sends the
/// events, each as `TYPE CODE VALUE`, and lasts as long as the result.
pub fn press_on_new_device<'a>(lab: &'a Lab, codes: &str, events: &str) -> Process<'a> {
    // The numbers are those of `linux/uinput.h`.
    let program = r#"open U, "+<", "/dev/uinput" or die;
        for (split " ", $ARGV[0]) { ($type, $code) = split ":"; ioctl U, 0x40045564, 0 + $type;
            ioctl U, $type == 5 ? 0x4004556d : 0x40045565, 0 + $code }
        $about = pack "S4 Z80 L", 0x19, 0, 0, 0, "test", 0; ioctl U, 0x405c5503, $about or die; ioctl U, 0x5501, 0 or die;
        sleep 10; syswrite U, pack "(x16 S S l)*", split(" "), 0, 0, 0 for split ";", $ARGV[1];
        $| = 1; print "sent\n"; <STDIN>"#;
    let mut device = lab.spawn(&format!(
        "/emulated/busybox modprobe uinput; exec perl -e '{program}' '{codes}' '{events}'"
    ));
    device.expect("sent");
    device
}

/// Counts the picture in the card's first BAR. A Cirrus card keeps it without each pixel's fourth byte.
fn in_video_memory(lab: &Lab, shown: &[u8]) -> usize {
    let bar = lab.sh("head -n 1 /sys/class/drm/card0/device/resource");
    let edges = Vec::from_iter(bar.split(' ').map(|it| u64::from_str_radix(&it[2..], 16).unwrap()));
    // Beyond that, a Cirrus card's BAR has registers.
    let size = (edges[1] + 1 - edges[0]).min(16 << 20);
    let dump = lab.state().with_file_name("video-memory");
    machine_control::ask(
        lab,
        "pmemsave",
        json!({ "val": edges[0], "size": size, "filename": dump }),
    );
    let packed = Vec::from_iter(shown.chunks(4).flat_map(|pixel| &pixel[..3]).copied());
    let dump = std::fs::read(dump).unwrap();
    dump.windows(shown.len()).filter(|it| *it == shown || it.starts_with(&packed)).count()
}

/// Returns the copies in video memory after a power-off, and after a kill of every process.
fn left_in_video_memory(plan: Plan, exporter: &str) -> [usize; 2] {
    SharedLab::new(plan).with(|lab| {
        lab.sh(&format!(
            "/emulated/busybox modprobe -a {}; {LOAD_MODULES}; dmesg -C",
            plan.modules
        ));
        assert_eq!(display_level(lab), "scrubbed");
        let left = ["power-off", "killed"].map(|seed| {
            let (guest, [_, shown]) = (start(lab, seed), pixel_forms(seed));
            assert!(in_video_memory(lab, &shown) > 10_000, "the control");
            let about = lab.sh("grep -hs exp_name /proc/$(pgrep -x lacuna-desktop)/fdinfo/* || :");
            assert!(about.ends_with(exporter), "{about}");
            match seed {
                "killed" => kill_all(lab, seed, guest),
                _ => drop(guest.power_off()),
            }
            assert_eq!(search_pixels(lab, seed), [Copies::NONE; 2]);
            in_video_memory(lab, &shown)
        });
        assert_eq!(lab.kernel_warnings(), "");
        left
    })
}

fn add(qemu: &mut Command, state: &Path, card: &str) {
    machine_control::add(qemu, state);
    qemu.args(["-device", &format!("{card},id=screen")]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_adopted_buffer_in_video_memory_is_zeroed_after_a_kill() {
    let equip = |qemu: &mut _, state: &_| add(qemu, state, "bochs-display,xres=800,yres=600");
    let plan = Plan { name: "direct-bochs", modules: "bochs evdev", equip, ..HOST };
    assert_eq!(left_in_video_memory(plan, "drm"), [0, 0]);
}

#[test]
#[ignore = "`make soak` runs it"]
fn exported_pages_are_zeroed_after_a_kill_and_a_shadow_planes_copy_after_a_power_off() {
    let equip = |qemu: &mut _, state: &_| add(qemu, state, "cirrus-vga");
    let plan = Plan { name: "direct-cirrus", modules: "cirrus evdev", equip, ..HOST };
    assert_eq!(left_in_video_memory(plan, "lacuna_display")[0], 0);
}
