//! The volume keys, which the user's desktop does not get while a session has the keyboard.

use std::path::Path;
use std::process::Command;

use lacuna_lab::card::{self, hear, hum_in};
use lacuna_lab::input::tap;
use lacuna_lab::probe_guest::{self, LOAD_SOUND};
use lacuna_lab::seat::{self, LOAD_MODULES, START_DESKTOP};
use lacuna_lab::sound::{SoundServer, start_server};
use lacuna_lab::{Plan, SharedLab, eventually};

use crate::HOST;
use crate::desktop::wait_for_desktop;

const HUM: i16 = 0x0808;

fn equip(qemu: &mut Command, state: &Path) {
    seat::add_virtio_gpu(qemu, state);
    card::add(qemu, state);
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_keys_change_the_desktops_volume_and_the_sealed_sound_follows() {
    let modules = "virtio-gpu evdev psmouse uinput snd-hda-codec-generic snd-hda-intel";
    let plan = Plan {
        name: "direct-volume",
        systemd: true,
        modules,
        make_images: probe_guest::make,
        equip,
        ..HOST
    };
    SharedLab::new(plan).with(|lab| {
        card::plug(lab);
        lab.sh(&format!(
            "{LOAD_MODULES}; /emulated/busybox insmod $STATE/lacuna/lacuna_snd.ko\n{START_DESKTOP}"
        ));
        start_server(lab, SoundServer::PipeWire);
        wait_for_desktop(lab, "before-volume");
        let mut guest = lab.spawn(&format!(
            "on-desktop \"{} --display direct --console --audio out --require audio=sealed\"",
            probe_guest::run_in_lab()
        ));
        seat::give_password(&mut guest);
        guest.enter_guest();
        guest.ask(LOAD_SOUND);
        hum_in(&mut guest, HUM);
        hear(lab, HUM);

        let press = |key: &str, volume: &str| {
            tap(lab, key);
            eventually(&format!("{key} gives {volume}"), || {
                lab.sh("as-tester wpctl get-volume @DEFAULT_AUDIO_SINK@").ends_with(volume)
            });
        };
        lab.sh("as-tester host-volume 55");
        press("volumedown", "0.50");
        // Half on the server's scale is an eighth.
        hear(lab, HUM / 8);
        press("audiomute", "0.50 [MUTED]");
        hear(lab, 0);
        press("volumeup", "0.55");
        press("volumedown", "0.50");
        hear(lab, HUM / 8);
        guest.power_off();
    });
}
