//! `lacuna_snd`, on an emulated HD Audio card.

use lacuna_lab::Lab;
use lacuna_lab::card::{self, VOICE};
use lacuna_lab::experiment::finding;
use lacuna_lab::probe_guest::{PCM, keep_running};
use lacuna_lab::residue::Copies;
use lacuna_lab::sound::{HIGH, LOW};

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
        assert!(second.power_off().errors.contains("the sound card has failed"));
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
fn a_card_that_is_taken_or_forbidden_is_left_alone_and_named() {
    with_sound_module(|lab| {
        assert_eq!(lab.sh("as-tester lacuna-lab-probe rule sound"), "sound holds");
        lab.sh(lacuna_lab::experiment::UNTIL_ERASED);
        let fix = |before: &str| lab.sh(&format!("{before}; as-tester lacuna doctor --json"));
        assert!(fix("exec 3>/dev/snd/pcmC0D0p").contains("needs a free card"));
        assert!(fix("chmod 600 /dev/snd/pcm*").contains("adduser $USER audio"));
    });
}
