//! `lacuna_snd` on a desktop: a sound server has the card, and the host's programs are playing.

use std::fs;

use lacuna_lab::card::{self, VOICE, hear, hum_in, wait_for_bytes};
use lacuna_lab::experiment::{FILL, UNTIL_ERASED, finding};
use lacuna_lab::probe_guest::{self, LOAD_SOUND, PCM, keep_running};
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};
use lacuna_lab::sound::{SoundServer, exact_seconds, start_server, stop_server, with_hum};
use lacuna_lab::{Lab, Plan, Process, SharedLab, eventually, keys};

static LAB: SharedLab = SharedLab::new(Plan {
    systemd: true,
    with_lacuna_modules: true,
    modules: card::DRIVERS,
    make_images: probe_guest::make,
    equip: card::add,
    ..Plan::named("shared-card")
});

const SEALED: &str = "--audio out --require audio=sealed";
/// The sample that `host-hum` plays, and those of two guests.
const HUM: i16 = 0x0101;
const FIRST: i16 = 0x0808;
const SECOND: i16 = 0x1010;
/// It changes if the card is closed or stopped.
const PLAYER: &str = "grep -e owner_pid /proc/asound/card0/pcm0p/sub0/status";
const NEWEST_WARDEN: &str = "$(pgrep -n -u tester -x lacuna)";
/// Freezes them first, so that none sees another die.
const KILL_ALL: &str = "groups=$(for warden in $(pgrep -u tester -x lacuna); do
        echo /sys/fs/cgroup$(cut -d: -f3 /proc/$warden/cgroup); done)
    for file in freeze kill; do for group in $groups; do echo 1 >$group/cgroup.$file; done; done";

fn on_desktop(server: SoundServer, case: impl Fn(&Lab)) {
    LAB.with(|lab| {
        lab.sh("[ -e /dev/lacuna ] || load-modules");
        start_server(lab, server);
        if server == SoundServer::PulseAudio {
            lab.sh("as-tester \"sh -c 'pactl set-default-sink \\$(pactl get-default-sink)'\"");
        }
        lab.sh("as-tester host-hum");
        hear(lab, HUM);
        case(lab);
        stop_server(lab);
    });
}

fn with_module(server: SoundServer, case: impl Fn(&Lab)) {
    on_desktop(server, |lab| card::with_module(lab, || case(lab)));
}

fn boot<'a>(lab: &'a Lab, options: &str) -> Process<'a> {
    let mut guest = lab.spawn(&format!("as-tester \"{} {options}\"", probe_guest::run_in_lab()));
    guest.enter_guest();
    guest.ask(&format!("{LOAD_SOUND}; {FILL}"));
    guest
}

/// The server has the card again, plays on it, and has no trace of a stand-in.
fn assert_host_is_as_before(lab: &Lab) {
    lab.sh(UNTIL_ERASED);
    hear(lab, HUM);
    let devices = || lab.sh("as-tester pactl list | grep -c -e lacuna.mix -e Lacuna || :");
    eventually("the stand-ins are gone", || devices() == "0");
    assert_eq!(lab.sh("as-tester pactl list short sources | grep -c alsa_input"), "1");
    let stored = "cd /lab/home; cat .local/state/wireplumber/* .config/pulse/*-default-* 2>&1 | grep -ci lacuna || :";
    eventually("no setting names a stand-in", || lab.sh(stored) == "0");
}

/// Ends a session while it plays a marker over the host's sound, and returns the copies of the marker and of the sum.
fn left_after(lab: &Lab, options: &str, seed: &str, ending: Option<&str>) -> [Copies; 2] {
    let (alone, older_keys) = (marker(seed), keys::all(lab));
    let mixed = with_hum(&alone);
    let mut guest = boot(lab, options);
    guest.ask(&keep_running(&format!("fill {} 99999 | aplay {PCM}", marker_in_guest(seed))));
    wait_for_bytes(lab, "both sounds are played", &mixed);
    eventually("the sum is in RAM", || search(lab, [&mixed])[0].ram > 0);
    let keys = &keys::all(lab) - &older_keys;
    assert!(keys.len() >= 2, "the search misses the keys of the two directions");
    match ending {
        None => drop(guest.power_off()),
        Some(kill) => {
            lab.sh(kill);
            guest.wait();
        }
    }
    lab.sh(UNTIL_ERASED);
    let left = search(lab, [&alone, &mixed]);
    keys::assert_gone(lab, keys);
    left
}

fn every_ending_leaves_nothing(server: SoundServer) {
    with_module(server, |lab| {
        let player = lab.sh(PLAYER);
        assert_eq!(finding(lab, "as-tester", "audio").0, "sealed");
        let refused =
            format!("as-tester \"{} --audio out --require sealed\"", probe_guest::run_in_lab());
        assert!(lab.try_sh(&refused).errors.contains("console is exposed"));
        assert_eq!(lab.sh(PLAYER), player, "the host's sound was interrupted");

        let endings = [
            ("all", Some(KILL_ALL.into())),
            ("off", None),
            ("warden", Some(format!("kill -KILL {NEWEST_WARDEN}"))),
            ("monitor", Some("pkill -KILL -u tester -x lacuna-monitor".into())),
        ];
        for (name, ending) in endings {
            let left = left_after(lab, SEALED, &format!("{server:?}-{name}"), ending.as_deref());
            assert_eq!(left, [Copies::NONE; 2], "{name}");
            assert_host_is_as_before(lab);
        }
    });
}

#[test]
fn every_ending_leaves_no_sample_and_returns_the_card_to_pipewire() {
    every_ending_leaves_nothing(SoundServer::PipeWire);
}

#[test]
fn every_ending_leaves_no_sample_and_returns_the_card_to_pulseaudio() {
    every_ending_leaves_nothing(SoundServer::PulseAudio);
}

#[test]
fn the_control_through_the_server_leaves_samples() {
    on_desktop(SoundServer::PipeWire, |lab| {
        lab.sh("echo 'pcm.!default { type pulse }' >/lab/home/.asoundrc");
        assert_eq!(finding(lab, "as-tester", "audio").0, "exposed");
        let left = left_after(lab, "--audio out", "control", Some(KILL_ALL));
        assert!(left[0].ram > 0, "{left:?}");
    });
    // WirePlumber remembers each program that has played through it, and the other cases look there.
    LAB.with(|lab| drop(lab.sh("cd /lab/home; rm -rf .asoundrc .local/state/wireplumber")));
}

fn sessions_share_the_card_and_follow_the_volume(server: SoundServer) {
    with_module(server, |lab| {
        let [mut first, mut second] = [(); 2].map(|()| boot(lab, SEALED));
        hum_in(&mut first, FIRST);
        hum_in(&mut second, SECOND);
        hear(lab, HUM + FIRST + SECOND);
        // Half on the servers' scale is an eighth.
        lab.sh("as-tester host-volume 50");
        hear(lab, (HUM + FIRST + SECOND) / 8);
        first.power_off();
        hear(lab, (HUM + SECOND) / 8);
        lab.sh("as-tester host-volume 100");
        hear(lab, HUM + SECOND);

        let mut third = boot(lab, SEALED);
        lab.sh(KILL_ALL);
        second.wait();
        third.wait();
        assert_host_is_as_before(lab);
    });
}

#[test]
fn sessions_share_pipewires_card() {
    sessions_share_the_card_and_follow_the_volume(SoundServer::PipeWire);
}

#[test]
fn sessions_share_pulseaudios_card() {
    sessions_share_the_card_and_follow_the_volume(SoundServer::PulseAudio);
}

fn start_call(lab: &Lab) {
    lab.sh("setsid as-tester host-record </dev/null >$STATE/call 2>/dev/null &");
    assert_call_goes_on(lab);
}

fn assert_call_goes_on(lab: &Lab) {
    let heard = || fs::read(lab.state().join("call")).unwrap_or_default();
    let before = heard().len() / 4 * 4;
    eventually("the call hears the microphone", || {
        exact_seconds(&heard()[before..], &[VOICE]) > 0.1
    });
}

#[test]
fn a_call_keeps_its_microphone_under_pipewire_and_a_plug_is_followed() {
    const JACK: &str = "printf 'state.Intel.control.99 { iface CARD name \"Headphone Jack\" value %s \
        comment { access \"read write user\" type BOOLEAN count 1 } }' $1 | alsactl -I -f - restore 0";
    with_module(SoundServer::PipeWire, |lab| {
        let set_jack = |is_plugged: bool| lab.sh(&format!("set -- {is_plugged}; {JACK}"));
        set_jack(false);
        start_call(lab);
        let duplex = format!("as-tester \"{} {SEALED}\"", probe_guest::run_in_lab());
        assert!(lab.try_sh(&duplex.replace(" out ", " duplex ")).errors.contains("End that call"));

        let mut guest = boot(lab, SEALED);
        hum_in(&mut guest, FIRST);
        hear(lab, HUM + FIRST);
        assert_call_goes_on(lab);

        let mix = || lab.sh("pgrep -f 'pw-cat.*lacuna[.]mix' || :");
        let before = mix();
        set_jack(true);
        eventually("the card has been given back and taken again", || {
            ![&*before, ""].contains(&&*mix())
        });
        hear(lab, HUM + FIRST);
        assert_call_goes_on(lab);

        lab.sh(KILL_ALL);
        guest.wait();
        assert_host_is_as_before(lab);
        assert_call_goes_on(lab);
    });
}

#[test]
fn a_call_keeps_pulseaudios_card_and_the_user_is_told() {
    with_module(SoundServer::PulseAudio, |lab| {
        assert!(boot(lab, SEALED).power_off().errors.contains("cannot use its microphone"));
        start_call(lab);
        let guest = boot(lab, "--audio out");
        assert_call_goes_on(lab);
        let errors = guest.power_off().errors;
        assert!(errors.contains("a program is using the microphone") && errors.contains("audio"));
    });
}
