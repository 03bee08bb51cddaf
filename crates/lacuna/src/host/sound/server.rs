//! Where the host's own programs play their sound.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoundOutput {
    /// Device 0 of this ALSA card, which is the analogue one. HDMI's have higher numbers.
    Card(u8),
    /// Bluetooth, HDMI, a filter or the network.
    Other,
}

impl SoundOutput {
    /// `None` if that cannot be told.
    pub fn of_host(has_server_process: bool) -> Option<Self> {
        if has_server_process || has_server_socket() {
            from_server(|program| {
                let mut command = Command::new("timeout");
                command.args(["--signal=KILL", "10", program]);
                command
            })
        } else {
            from_alsa()
        }
    }
}

/// A server can be another user's, or start only when it is first used.
fn has_server_socket() -> bool {
    let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let own = runtime.iter().flat_map(|it| [it.join("pulse/native"), it.join("pipewire-0")]);
    env::var_os("PULSE_SERVER").is_some()
        || own.chain(["/run/pulse/native".into()]).any(|socket| socket.exists())
}

/// PipeWire's own tool comes with it, and PulseAudio's works with both.
fn from_server(command: impl Fn(&str) -> Command) -> Option<SoundOutput> {
    let ask = |program, arguments: &[&str]| {
        let mut command = command(program);
        let run = command.args(arguments).env("LC_ALL", "C").stdin(Stdio::null()).output().ok()?;
        run.status.success().then(|| String::from_utf8_lossy(&run.stdout).into_owned())
    };
    let pulse = || {
        let about = ask("pactl", &["info"])?;
        let default = about.lines().find_map(|line| line.strip_prefix("Default Sink: "))?;
        let sinks = ask("pactl", &["list", "sinks"])?;
        let is_default =
            |sink: &&str| sink.lines().any(|line| line.strip_prefix("\tName: ") == Some(default));
        sinks.split("\nSink #").find(is_default).map(from_properties)
    };
    pulse().or_else(|| Some(from_properties(&ask("wpctl", &["inspect", "@DEFAULT_AUDIO_SINK@"])?)))
}

/// Both tools print a property as `name = "value"`.
fn from_properties(sink: &str) -> SoundOutput {
    let number = |name: &str| {
        let mut properties = sink.lines().filter_map(|line| line.split_once(" = "));
        let (_, value) =
            properties.find(|(key, _)| key.trim_start_matches(['\t', ' ', '*']) == name)?;
        value.trim_matches('"').parse().ok()
    };
    match (number("alsa.card"), number("alsa.device")) {
        (Some(card), Some(0)) => SoundOutput::Card(card),
        _ => SoundOutput::Other,
    }
}

/// ALSA's default is card 0, unless a variable or a file of settings says otherwise.
fn from_alsa() -> Option<SoundOutput> {
    if let Some(card) = env::var_os("ALSA_PCM_CARD").or_else(|| env::var_os("ALSA_CARD")) {
        return card.to_str()?.parse().ok().map(SoundOutput::Card);
    }
    let home = env::home_dir().unwrap_or_default();
    let config = env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    let settings =
        [Path::new("/etc/asound.conf"), &home.join(".asoundrc"), &config.join("alsa/asoundrc")];
    (!settings.into_iter().any(Path::exists)).then_some(SoundOutput::Card(0))
}

#[cfg(test)]
mod tests {
    use lacuna_testkit::{apart, pulse};

    use super::*;

    #[test]
    fn only_the_default_sink_counts() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let output = || {
            from_server(|program| match program {
                "pactl" => pulse::client(folder, program),
                _ => apart(folder, "false"),
            })
        };
        assert_eq!(output(), None);
        let _server = pulse::start(folder);
        let sinks = [
            ("speakers", "alsa.card=0 alsa.device=0", SoundOutput::Card(0)),
            ("speakers2", "alsa.card=2 alsa.device=0 device.bus=usb", SoundOutput::Card(2)),
            ("hdmi", "alsa.card=0 alsa.device=3", SoundOutput::Other),
            ("headphones", "device.bus=bluetooth", SoundOutput::Other),
        ];
        let pactl = |arguments: &[&str]| {
            assert!(
                pulse::client(folder, "pactl").args(arguments).output().unwrap().status.success()
            );
        };
        for (name, properties, _) in sinks {
            let settings = format!("sink_name={name} sink_properties='{properties}'");
            pactl(&["load-module", "module-null-sink", &settings]);
        }
        for (name, _, expected) in sinks {
            pactl(&["set-default-sink", name]);
            assert_eq!(output(), Some(expected), "{name}");
        }
    }

    #[test]
    fn wireplumbers_form_is_read_too() {
        let node = "id 47, type PipeWire:Interface:Node\n    alsa.card = \"1\"\n    \
            alsa.card_name = \"HDA Intel PCH\"\n    alsa.device = \"0\"\n  * media.class = \"Audio/Sink\"\n";
        assert_eq!(from_properties(node), SoundOutput::Card(1));
    }
}
