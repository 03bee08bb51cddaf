//! Sound through the desktop process and cpal, to a PulseAudio that has no card.

use std::fs;
use std::path::Path;

use lacuna_images::recipe::cache_folder;
use lacuna_lab::desk::output;
use lacuna_lab::desktop::with_packages;
use lacuna_lab::probe_guest::{LOAD_SOUND, PCM};
use lacuna_lab::sound::{LOW, exact_seconds};
use lacuna_lab::{
    Process, apart, eventually, lacuna_apart, native_sh, native_spawn, pipewire, pulse,
    release_folder,
};

use crate::{boot_probe, in_turn};

pub fn tone_is_heard(folder: &Path, guest: &mut Process) {
    let _ = fs::remove_file(folder.join("heard"));
    let _recorder = native_spawn(pulse::client(folder, "parec").args([
        "--rate=48000",
        "--raw",
        "--latency-msec=100",
        "heard",
    ]));
    eventually("a second of the tone has come out right", || {
        guest.ask(&format!("cat low low | aplay {PCM} || :"));
        exact_seconds(&fs::read(folder.join("heard")).unwrap_or_default(), &[LOW]) >= 1.0
    });
}

fn tone_is_recorded(folder: &Path, guest: &mut Process) {
    assert_eq!(pulse::list(folder, "source-outputs"), "");
    fs::write(folder.join("low"), lacuna_lab::sound::tone(&[LOW], 440 * LOW).repeat(240)).unwrap();
    let _player =
        native_spawn(pulse::client(folder, "pacat").args(["--rate=48000", "--raw", "low"]));
    lacuna_lab::sound::wait_to_record(guest, LOW);
    eventually("the microphone is closed", || pulse::list(folder, "source-outputs").is_empty());
}

#[test]
fn a_tone_plays_and_a_lost_server_costs_only_the_sound() {
    in_turn(|folder| {
        let server = pulse::start(folder);
        let report = output(lacuna_apart(folder).args(["doctor", "--json"]));
        assert!(report.contains("PulseAudio gets the samples"), "{report}");
        let mut guest = boot_probe(folder, &mut lacuna_apart(folder), &["--audio=out"]);
        assert_eq!(guest.ask(&format!("{LOAD_SOUND}; echo /dev/snd/pcm*")), "/dev/snd/pcmC0D0p");
        tone_is_heard(folder, &mut guest);
        eventually("the speaker is let go", || pulse::list(folder, "sink-inputs").is_empty());

        guest.ask(&format!("cat low low low | aplay {PCM} &"));
        eventually("it plays", || !pulse::list(folder, "sink-inputs").is_empty());
        drop(server);
        guest.ask(&format!("wait $! && aplay {PCM} low"));
        let _server = pulse::start(folder);
        tone_is_heard(folder, &mut guest);
        assert!(guest.power_off().errors.contains("the host has no working speaker"));
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn sound_comes_back_after_its_process_is_killed() {
    in_turn(|folder| {
        let _server = pulse::start(folder);
        let mut lacuna = apart(folder, "sh");
        lacuna
            .args(["-c", r#"echo $$ >warden; exec "$0" "$@""#])
            .arg(release_folder().join("lacuna"));
        let mut guest = boot_probe(folder, &mut lacuna, &["--audio=out"]);
        guest.ask(&format!("{LOAD_SOUND}; cat low low low | aplay {PCM} &"));
        eventually("it plays", || !pulse::list(folder, "sink-inputs").is_empty());
        native_sh(
            folder,
            "for p in $(cat /proc/$(cat warden)/task/*/children); do ! grep -q desktop /proc/$p/comm || kill -KILL $p; done",
        );
        guest.ask("wait $! || :");
        tone_is_heard(folder, &mut guest);
        assert!(guest.power_off().errors.contains("the process that plays the sound starts anew"));
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn pipewires_own_plug_in_plays_and_records_in_the_sandbox() {
    in_turn(|folder| {
        let _server = pipewire::start(folder);
        let lacuna = || {
            let mut lacuna = with_packages(folder, release_folder().join("lacuna"));
            lacuna.env("XDG_CACHE_HOME", cache_folder().unwrap().with_file_name(""));
            lacuna
        };
        let report = output(lacuna().args(["doctor", "--json"]));
        assert!(report.contains("PipeWire gets the samples"), "{report}");
        let mut guest = boot_probe(folder, &mut lacuna(), &["--audio=duplex"]);
        guest.ask(LOAD_SOUND);
        tone_is_heard(folder, &mut guest);
        tone_is_recorded(folder, &mut guest);
        let errors = guest.power_off().errors;
        assert_eq!(errors.lines().count(), 1, "{errors}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn with_duplex_the_microphone_is_open_while_the_guest_records() {
    in_turn(|folder| {
        let _server = pulse::start(folder);
        let mut guest = boot_probe(folder, &mut lacuna_apart(folder), &["--audio=duplex"]);
        guest.ask(LOAD_SOUND);
        tone_is_recorded(folder, &mut guest);
        guest.power_off();
    });
}
