//! `lacuna_snd`, on an emulated HD Audio card.

use lacuna_lab::card::{self, VOICE};
use lacuna_lab::experiment::finding;
use lacuna_lab::probe_guest::{PCM, keep_running};
use lacuna_lab::residue::Copies;
use lacuna_lab::sound::{HIGH, LOW};
use lacuna_lab::{Lab, eventually};

use crate::with_modules;

const STOP_PLAYING: &str = "kill $!; wait; while killall -q aplay; do sleep 0.2; done";

fn with_sound_module(case: impl Fn(&Lab)) {
    with_modules(|lab| card::with_module(lab, || case(lab)));
}

#[test]
#[ignore = "`make soak` runs it"]
fn two_sessions_play_and_record_at_once_and_outlive_the_card() {
    with_sound_module(|lab| {
        let [mut first, mut second] =
            ["low", "high"].map(|name| card::boot(lab, name, "--require audio=sealed"));
        let play = |tone| keep_running(&format!("while cat {tone}; do :; done | aplay {PCM}"));
        first.ask(&play("low"));
        card::wait_to_hear(lab, &[LOW]);
        second.ask(&play("high"));
        card::wait_to_hear(lab, &[LOW, HIGH]);

        first.ask(&format!("{STOP_PLAYING}; arecord {PCM} >/dev/null 2>&1 &"));
        card::wait_to_hear(lab, &[HIGH]);
        lacuna_lab::sound::wait_to_record(&mut second, VOICE);
        first.ask("kill $!; wait");
        lacuna_lab::sound::wait_to_record(&mut first, VOICE);
        first.power_off();

        lab.sh("echo 1 >/sys/class/sound/card0/device/remove");
        second.ask(&format!("{STOP_PLAYING}; aplay {PCM} low"));
        assert!(second.power_off().errors.contains("has lost its sound card"));
    });
}

#[test]
fn a_kill_leaves_no_sample_and_no_key() {
    with_sound_module(|lab| {
        assert_eq!(finding(lab, "as-tester", "audio").0, "sealed");
        assert_eq!(card::left_after_a_kill(lab, "module"), [Copies::NONE; 2]);
    });
}

#[test]
fn the_control_through_alsa_leaves_what_was_played_and_what_was_recorded() {
    with_modules(|lab| {
        card::plug(lab);
        assert_eq!(finding(lab, "as-tester", "audio").0, "exposed");
        let left = card::left_after_a_kill(lab, "alsa");
        assert!(left.iter().all(|copies| copies.ram > 0), "{left:?}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_card_that_is_taken_or_forbidden_is_left_alone_and_named() {
    with_sound_module(|lab| {
        assert_eq!(lab.sh("as-tester lacuna-lab-probe rule sound"), "sound holds");
        lab.sh(lacuna_lab::experiment::UNTIL_ERASED);
        let fix = |before: &str| lab.sh(&format!("{before}; as-tester lacuna doctor --json"));
        assert!(fix("exec 3>/dev/snd/pcmC0D0p").contains("needs a free card"));
        assert!(fix("chmod 600 /dev/snd/pcm*").contains("adduser $USER audio"));
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_card_is_used_only_while_the_user_listens_to_it() {
    const PACTL: &str = "as-tester pactl -s /tmp/pulse";
    const CARD: &str = "/proc/asound/card0/pcm0p/sub0/status";
    with_sound_module(|lab| {
        let mut server = lab.spawn(
            r#"cat >/tmp/sinks.pa <<END
load-module module-native-protocol-unix socket=/tmp/pulse auth-anonymous=1
load-module module-null-sink sink_name=speakers sink_properties='alsa.card=0 alsa.device=0'
load-module module-null-sink sink_name=headphones sink_properties=device.bus=bluetooth
END
            as-tester pulseaudio -n -F /tmp/sinks.pa --exit-idle-time=-1"#,
        );
        let listen_on = |sink: &str| {
            lab.sh(&format!("until {PACTL} set-default-sink {sink}; do sleep 0.5; done"))
        };
        let user = "as-tester env PULSE_SERVER=/tmp/pulse";
        listen_on("headphones");
        assert_eq!(finding(lab, user, "audio").0, "exposed");
        listen_on("speakers");
        assert_eq!(finding(lab, user, "audio").0, "sealed");

        let run = lacuna_lab::probe_guest::run_in_lab();
        let mut guest = lab.spawn(&format!(
            "as-tester \"env PULSE_SERVER=/tmp/pulse {run} --audio out --require audio=sealed\" 2>&1"
        ));
        guest.enter_guest();
        assert_ne!(lab.sh(&format!("cat {CARD}")), "closed");
        listen_on("headphones");
        eventually("the card is released", || lab.sh(&format!("cat {CARD}")) == "closed");
        // A session that ends while the sound server settles says nothing.
        guest.expect("has gone silent");
        guest.power_off();
        lab.sh(&format!("{PACTL} exit"));
        server.wait();
    });
}
