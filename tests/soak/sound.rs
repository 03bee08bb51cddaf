//! Sound under `lacuna exec`, where the host's own settings for ALSA name a server that is not there.

use std::fs;

use lacuna_lab::{eventually, lacuna_apart, native_spawn, pulse};

#[test]
fn a_program_of_the_hosts_plays_on_alsas_default_device() {
    is_heard("aplay -d 3 -f dat /dev/urandom");
}

#[test]
fn a_client_of_pulseaudio_gets_a_server_in_the_guest() {
    is_heard(
        "until pactl list short sinks | grep alsa; do sleep 1; done; head -c 2M /dev/urandom | pacat",
    );
}

#[test]
fn so_does_a_client_of_pipewire() {
    is_heard(
        "until pw-cli list-objects Node | grep alsa_output; do sleep 1; done; head -c 2M /dev/urandom | pw-cat --playback --raw -",
    );
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn is_heard(script: &str) {
    let folder = tempfile::tempdir().unwrap();
    let _server = pulse::start(folder.path());
    let _recorder = native_spawn(pulse::client(folder.path(), "parec").args(["--raw", "heard"]));
    let command = "exec --emulate --net=none --audio=out -- sh -c";
    let played =
        native_spawn(lacuna_apart(folder.path()).args(command.split(' ')).arg(script)).finish();
    assert_eq!(played.status, 0, "{played:#?}");
    eventually("it is heard", || {
        let heard = fs::read(folder.path().join("heard")).unwrap_or_default();
        heard.iter().filter(|&&byte| byte != 0).count() > 100_000
    });
}
