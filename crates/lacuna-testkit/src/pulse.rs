//! A PulseAudio outside the lab, with no card. Its microphone hears its speaker.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::{Process, apart, eventually, native_spawn};

/// It is the default ALSA device of programs that are [`apart`] in this folder.
pub fn start(folder: &Path) -> Process<'static> {
    let socket = folder.join("server");
    let device = format!("pcm.default {{ type pulse; server \"unix:{}\" }}", socket.display());
    fs::write(folder.join("alsa.conf"), device).unwrap();
    // PulseAudio can abort when it passes a player's shared memory on to a recorder, as in its issue 824.
    fs::write(folder.join("client.conf"), "enable-shm = no\n").unwrap();
    let mut server = apart(folder, "pulseaudio");
    server
        .env("HOME", folder)
        .env("DBUS_SESSION_BUS_ADDRESS", "disabled:")
        .args(["-n", "--exit-idle-time=-1"]);
    server.args(["-L", "module-null-sink rate=48000 format=s16le norewinds=1"]);
    server.args([
        "-L",
        &format!("module-native-protocol-unix auth-anonymous=1 socket={}", socket.display()),
    ]);
    let server = native_spawn(&mut server);
    eventually("PulseAudio runs", || list(folder, "sinks").contains("null"));
    server
}

pub fn client(folder: &Path, program: &str) -> Command {
    let mut client = apart(folder, program);
    client.env("HOME", folder).env("LC_ALL", "C");
    client.env("PULSE_CLIENTCONFIG", folder.join("client.conf"));
    client.arg(format!("--server=unix:{}", folder.join("server").display()));
    client
}

pub fn list(folder: &Path, kind: &str) -> String {
    String::from_utf8(client(folder, "pactl").args(["list", kind]).output().unwrap().stdout)
        .unwrap()
}

/// What the server reports for the one stream that plays: its buffer's, and its sink's.
pub fn latency(folder: &Path) -> Duration {
    let streams = list(folder, "sink-inputs");
    let figures =
        streams.lines().filter_map(|line| line.split_once("Latency: ")?.1.strip_suffix(" usec"));
    Duration::from_micros(figures.map(|figure| figure.parse::<u64>().unwrap()).sum())
}
