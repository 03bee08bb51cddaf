//! PipeWire and WirePlumber outside the lab, with no card. The functions of [`pulse`] work with them too.

use std::fs;
use std::path::Path;

use crate::desk::output;
use crate::desktop::with_packages;
use crate::{Process, eventually, native_spawn, pulse};

const SINK: &str =
    "context.objects = [{ factory = adapter, args = { factory.name = support.null-audio-sink,
    node.name = null-sink, media.class = Audio/Sink, audio.position = [FL, FR] } }]";

/// It is the default ALSA device of programs that are [`with_packages`] in this folder, through PipeWire's own plug-in.
pub fn start(folder: &Path) -> [Process<'static>; 3] {
    fs::write(folder.join("alsa.conf"), "pcm.default { type pipewire }").unwrap();
    let address = format!(
        r#"pulse.properties = {{ server.address = ["unix:{}/server"] }}"#,
        folder.display()
    );
    for (program, settings) in [("pipewire", SINK), ("pipewire-pulse", &address)] {
        let place = folder.join(format!(".config/pipewire/{program}.conf.d"));
        fs::create_dir_all(&place).unwrap();
        fs::write(place.join("test.conf"), settings).unwrap();
    }
    let server = native_spawn(&mut with_packages(folder, "pipewire"));
    eventually("PipeWire runs", || folder.join("pipewire-0").exists());
    // This profile opens no card.
    let manager = native_spawn(with_packages(folder, "wireplumber").arg("--profile=policy"));
    let bridge = native_spawn(&mut with_packages(folder, "pipewire-pulse"));
    eventually("it has a default sink", || {
        output(pulse::client(folder, "pactl").arg("get-default-sink")).contains("null-sink")
    });
    [bridge, manager, server]
}
