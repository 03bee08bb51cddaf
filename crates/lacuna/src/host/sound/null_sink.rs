//! A null sink in PulseAudio, which a script removes however the warden ends.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::server::ServerDevice;

pub struct NullSink {
    script: Child,
    pub name: String,
}

impl NullSink {
    /// PulseAudio ranks sinks by their class, form and bus. This one comes just above `sink`, so that it becomes the
    /// default by itself unless the user has chosen one, and headphones still come above both.
    pub fn above(sink: &ServerDevice, properties: &[(&str, String)]) -> Option<Self> {
        let bus = match sink.property("device.bus") {
            bus if sink.is_mix() => bus,
            "usb" => "bluetooth",
            _ => "usb",
        };
        let rank = [
            ("device.class", "sound".into()),
            ("device.form_factor", sink.property("device.form_factor").into()),
            ("device.bus", bus.into()),
        ];
        let quoted = properties
            .iter()
            .chain(&rank)
            .map(|(name, value)| format!("{name}=\"{}\"", value.replace(['"', '\'', '\\'], "")));
        let settings = format!(
            "sink_name=lacuna format=float32le rate=48000 channels=2 sink_properties='{}'",
            quoted.collect::<Vec<_>>().join(" ")
        );

        // A scope of its own spares it when Lacuna's cgroup is killed.
        let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let has_systemd = runtime.is_some_and(|it| it.join("systemd/private").exists());
        let mut command = Command::new(if has_systemd { "systemd-run" } else { "env" });
        if has_systemd {
            command.args(["--user", "--scope", "--quiet", "--collect", "--description=Lacuna"]);
        }
        command.args(["sh", "-c", "eval \"$SCRIPT\""]).env("SCRIPT", include_str!("null-sink.sh"));
        command.env("SETTINGS", settings).env("LC_ALL", "C").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut null_sink = Self { script: command.spawn().ok()?, name: String::new() };
        null_sink.name = BufReader::new(null_sink.script.stdout.take()?).lines().next()?.ok()?;
        Some(null_sink)
    }

    /// Makes it the default until its end, after which `chosen` is the default again.
    pub fn replace(&mut self, chosen: &ServerDevice) {
        if let Some(input) = &mut self.script.stdin {
            let _ended = writeln!(input, "{}", chosen.name);
        }
    }
}

impl Drop for NullSink {
    fn drop(&mut self) {
        self.script.stdin = None;
        super::child::comes_true(super::child::PATIENCE, || {
            !matches!(self.script.try_wait(), Ok(None))
        });
    }
}
