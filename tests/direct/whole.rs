//! A whole session under `--require sealed`: the user types, sees a page that came through a tunnel, and hears a sound.

use std::path::Path;
use std::process::Command;

use lacuna_lab::desktop_guest::{self, LINK_INTO_CACHE};
use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::machine_control::ask;
use lacuna_lab::residue::{Copies, count_spread_in_ram, marker, search};
use lacuna_lab::seat::{self, KILL_ALL, LOAD_MODULES, START_DESKTOP, Screenshot, pixel_forms};
use lacuna_lab::sound::{SoundServer, start_server};
use lacuna_lab::{Lab, Plan, Process, SharedLab, card, eventually, input, keys, world};
use serde_json::json;

const COMMAND: &str = "lacuna run --desktop --display direct --audio out --net wireguard:/tmp/tunnel.conf --require sealed";
const SEALED: [u8; 3] = [0x1b, 0x7a, 0x48];
const GUESTS_WALLPAPER: [u8; 3] = [0x24, 0x40, 0x4f];

const LAPTOP: Plan = Plan {
    memory_mib: 2560,
    with_lacuna_modules: true,
    modules: "virtio-gpu evdev psmouse uinput e1000e snd-hda-codec-generic snd-hda-intel",
    make_images: desktop_guest::copy_into,
    equip,
    ..Plan::named("direct-whole")
};

fn equip(qemu: &mut Command, state: &Path) {
    seat::add_virtio_gpu(qemu, state);
    card::add(qemu, state);
    world::add_card(qemu, state);
}

/// The world serves a script, which shows the page and plays the sound once the right letters are typed.
fn serve(world: &Lab, letters: &[u8], page: &[u8], sound: &[u8]) {
    let [letters, sound] = [letters, sound].map(|it| str::from_utf8(it).unwrap());
    let page = lacuna_base::text::hex(page);
    let script = format!(
        r#"printf '\033[41m\033[2J'; until [ "$typed" = {letters} ]; do read -r typed </dev/tty; done
        perl -e 'print "P6 640 480 255\n", pack("H*", "{page}") x 38400' >page.ppm; gpicview page.ppm &
        perl -e 'print "{sound}" x 1024 while 1' | pacat --rate=48000 --latency-msec=2000
        "#
    );
    std::fs::write(world.state().join("script"), script).unwrap();
    world.sh(
        "setsid -f /emulated/busybox nc -l -p 80 -e cat $STATE/script </dev/null >/dev/null 2>&1",
    );
}

fn wait_to_see(lab: &Lab, name: &str, is_wanted: impl Fn(&Screenshot) -> bool) {
    eventually(name, || {
        // The guest is emulated within an emulator, and can take longer than the session takes to lock.
        input::tap(lab, "shift");
        std::thread::sleep(std::time::Duration::from_secs(2));
        is_wanted(&Screenshot::take(lab, name))
    });
}

/// Clicks the last icon of the guest's panel.
fn open_terminal(lab: &Lab) {
    let send = |kind: &str, data| {
        ask(lab, "input-send-event", json!({ "events": [{ "type": kind, "data": data }] }));
        std::thread::sleep(std::time::Duration::from_secs(1));
    };
    // Lacuna doubles such quick motions.
    for (axis, value) in [("x", -600), ("y", 600), ("x", 112), ("y", -10)] {
        send("rel", json!({ "axis": axis, "value": value }));
    }
    for down in [true, false] {
        send("btn", json!({ "button": "left", "down": down }));
    }
}

fn work_and_kill(plan: Plan, start: impl Fn(&Lab) -> Process, is_back: fn(&Screenshot) -> bool) {
    world::with(&SharedLab::new(plan), |lab, world| {
        let (codes, letters): (Vec<_>, Vec<_>) = input::keys("whole").into_iter().unzip();
        let [guests, shown] = pixel_forms("page");
        let page = Vec::from_iter(guests.chunks(4).flat_map(|it| [it[2], it[1], it[0]]));
        let sound = marker("sound");
        serve(world, &letters, &page, &sound);
        card::plug(lab);
        lab.sh(&format!(
            "{LOAD_MODULES}; /emulated/busybox insmod $STATE/lacuna/lacuna_snd.ko
            {LINK_INTO_CACHE}"
        ));
        let earlier = keys::EarlierRam::copy(lab);

        let mut session = start(lab);
        session.expect("every channel is sealed");
        wait_to_see(lab, "booted", |screen| screen.share_of(GUESTS_WALLPAPER) > 0.7);
        let is_panel = |pixel: &[u8; 3]| *pixel != GUESTS_WALLPAPER && *pixel != [0; 3];
        wait_to_see(lab, "panel", |screen| {
            let row = &screen.pixels[screen.pixels.len() - 20 * screen.width..][..screen.width];
            is_panel(&row[600]) && row[225] != row[600]
        });
        assert!(Screenshot::take(lab, "sealed").share_of(SEALED) > 0.0, "the bar is green");
        open_terminal(lab);
        wait_to_see(lab, "terminal", |screen| screen.share_of([0; 3]) > 0.2);
        seat::type_text(lab, "bash </dev/tcp/page.test/80\n");
        let is_red = |pixel: &&[u8; 3]| pixel[0] > 0x90 && pixel[1] < 0x30;
        wait_to_see(lab, "fetched", |screen| screen.pixels.iter().filter(is_red).count() > 50_000);
        seat::type_text(lab, &format!("{}\n", str::from_utf8(&letters).unwrap()));
        wait_to_see(lab, "page", |screen| screen.shows_marker("page"));
        card::wait_for_bytes(lab, "the sound is heard", &sound);

        let markers = [&page[..], &shown, &letters, &sound];
        assert!(search(lab, markers).iter().all(|copies| copies.ram > 0), "the control");
        let keys = earlier.newer_keys(lab);
        assert!(keys.len() >= 6, "the search misses the keys of the channels");
        lab.sh(&format!("{KILL_ALL}; {UNTIL_ERASED}"));
        session.wait();
        assert_eq!(search(lab, markers), [Copies::NONE; 4]);
        assert_eq!(count_spread_in_ram(lab, &codes), 0);
        keys::assert_gone(lab, keys);
        Screenshot::once(lab, "afterwards", is_back);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn from_a_desktop_nothing_is_left_after_a_kill_and_the_desktop_is_back() {
    fn start(lab: &Lab) -> Process<'_> {
        lab.sh(START_DESKTOP);
        start_server(lab, SoundServer::PipeWire);
        Screenshot::once(lab, "before", Screenshot::shows_desktop);
        let mut session = lab.spawn(&format!("on-desktop '{COMMAND}'"));
        seat::give_password(&mut session);
        session
    }
    work_and_kill(Plan { systemd: true, ..LAPTOP }, start, Screenshot::shows_desktop);
}

#[test]
#[ignore = "`make soak` runs it"]
fn as_root_on_a_bare_terminal_nothing_is_left_after_a_kill_and_the_console_is_back() {
    fn start(lab: &Lab) -> Process<'_> {
        lab.sh(seat::START_CONSOLE);
        lab.spawn(&format!("exec {COMMAND} 2>&1"))
    }
    work_and_kill(Plan { name: "direct-whole-bare", ..LAPTOP }, start, Screenshot::shows_console);
}
