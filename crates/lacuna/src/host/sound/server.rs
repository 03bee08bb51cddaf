//! Where the host's own programs play and record, and how loudly.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::card::Pcm;
use super::child::{RunningTool, ask};
use crate::host::thread::spawn_thread;
use crate::host::{entries, read};

/// Marks the sinks that carry the host's sound to a session's card.
pub const MIX_PROPERTY: &str = "lacuna.mix";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoundServer {
    PipeWire,
    PulseAudio,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeviceKind {
    Sink,
    Source,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Volume {
    /// As the desktop shows it, where 1 is 100%.
    pub level: f32,
    pub is_muted: bool,
}

impl Volume {
    /// Both servers use a cubic scale.
    pub fn amplitude(self) -> f32 {
        if self.is_muted { 0.0 } else { self.level.powi(3) }
    }
}

#[derive(Clone)]
pub struct ServerDevice {
    pub name: String,
    /// `None` for Bluetooth, a filter or the network.
    pub pcm: Option<Pcm>,
    pub volume: Volume,
    properties: BTreeMap<String, String>,
}

impl ServerDevice {
    /// Both servers' tools print a property as `name = "value"`.
    fn new(text: &str, kind: DeviceKind, volume: Volume) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once(" = "));
        let properties: BTreeMap<String, String> = pairs
            .map(|(key, value)| (key.trim_matches(['\t', ' ', '*']), value.trim_matches('"')))
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        let mut device = Self { name: String::new(), pcm: None, volume, properties };
        let number = |name| device.property(name).parse().ok();
        let is_capture = kind == DeviceKind::Source;
        let is_monitor = device.property("device.class") == "monitor"
            || is_capture && device.property("media.class") == "Audio/Sink";
        let numbers = number("alsa.card").zip(number("alsa.device")).filter(|_| !is_monitor);
        device.pcm = numbers.map(|(card, device)| Pcm { card, device, is_capture });
        device.name = device.property("node.name").into();
        device
    }

    /// One that it lacks is empty.
    pub fn property(&self, name: &str) -> &str {
        self.properties.get(name).map_or("", String::as_str)
    }

    pub fn is_mix(&self) -> bool {
        !self.property(MIX_PROPERTY).is_empty()
    }
}

impl DeviceKind {
    fn word(self) -> &'static str {
        if self == Self::Sink { "sink" } else { "source" }
    }

    fn in_wpctl(self) -> &'static str {
        if self == Self::Sink { "@DEFAULT_AUDIO_SINK@" } else { "@DEFAULT_AUDIO_SOURCE@" }
    }
}

impl SoundServer {
    /// The one that answers. PipeWire may be running for video alone, or in PulseAudio's place.
    pub fn of_host() -> Option<Self> {
        match ask("pactl", &["info"]) {
            Some(about) if !about.contains("(on PipeWire") => Some(Self::PulseAudio),
            _ => ask("wpctl", &["status"]).map(|_| Self::PipeWire),
        }
    }

    pub fn default_device(self, kind: DeviceKind) -> Option<ServerDevice> {
        match self {
            Self::PipeWire => {
                let node = ask("wpctl", &["inspect", kind.in_wpctl()])?;
                from_wpctl(&node, &ask("wpctl", &["get-volume", kind.in_wpctl()])?, kind)
            }
            Self::PulseAudio => from_pactl(|arguments| ask("pactl", arguments), kind),
        }
    }

    /// Whether a microphone that it has open may be in use. PulseAudio also keeps idle ones open.
    pub fn may_be_recording(self) -> bool {
        let is_running =
            |source: &str| source.ends_with("RUNNING") && !source.contains(".monitor\t");
        self == Self::PipeWire
            || ask("pactl", &["list", "short", "sources"])
                .is_none_or(|it| it.lines().any(is_running))
    }

    /// Of the default device.
    pub fn set_volume(self, kind: DeviceKind, Volume { level, is_muted }: Volume) {
        let values = [
            ("mute", u8::from(is_muted).to_string()),
            ("volume", format!("{:.0}%", level * 100.0)),
        ];
        for (setting, value) in values {
            let word = kind.word();
            let (tool, command, device) = match self {
                Self::PipeWire => ("wpctl", format!("set-{setting}"), kind.in_wpctl().into()),
                Self::PulseAudio => (
                    "pactl",
                    format!("set-{word}-{setting}"),
                    format!("@DEFAULT_{}@", word.to_uppercase()),
                ),
            };
            ask(tool, &[&command, &device, &value]);
        }
    }

    /// Calls `on_change` whenever a default device or its volume may have changed.
    pub fn watch(self, on_change: impl Fn() + Send + 'static) -> io::Result<RunningTool> {
        let (program, argument, signs) = match self {
            Self::PipeWire => ("pw-dump", "--monitor", ["\"channelVolumes\":", "default.audio."]),
            Self::PulseAudio => ("pactl", "subscribe", [" on sink #", " on server"]),
        };
        let (tool, output) = RunningTool::start(program, &[argument])?;
        spawn_thread("sound-server", move || {
            let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            let is_sign = |line: &str| signs.iter().any(|sign| line.contains(sign));
            lines.filter(|line| is_sign(&String::from_utf8_lossy(line))).for_each(|_| on_change());
        })?;
        Ok(tool)
    }
}

fn from_wpctl(node: &str, volume: &str, kind: DeviceKind) -> Option<ServerDevice> {
    let level = volume.split_whitespace().nth(1)?.parse().ok()?;
    Some(ServerDevice::new(node, kind, Volume { level, is_muted: volume.contains("MUTED") }))
}

fn from_pactl(pactl: impl Fn(&[&str]) -> Option<String>, kind: DeviceKind) -> Option<ServerDevice> {
    fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
        text.lines().find_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix(": "))
    }
    let about = pactl(&["info"])?;
    let name =
        field(&about, if kind == DeviceKind::Sink { "Default Sink" } else { "Default Source" })?;
    let devices = pactl(&["list", &format!("{}s", kind.word())])?;
    let text = devices.split("\n\n").find(|device| field(device, "Name") == Some(name))?;
    let percents =
        field(text, "Volume")?.split(' ').filter_map(|it| it.strip_suffix('%')?.parse().ok());
    let level = percents.reduce(f32::max)? / 100.0;
    let volume = Volume { level, is_muted: field(text, "Mute") == Some("yes") };
    Some(ServerDevice { name: name.into(), ..ServerDevice::new(text, kind, volume) })
}

/// The user's sound server. PipeWire is tried last, since it may be running for video alone.
pub fn running_server() -> Option<&'static str> {
    let user = rustix::process::getuid().as_raw();
    let own = entries("/proc").filter(|it| it.metadata().is_ok_and(|about| about.uid() == user));
    let names: Vec<_> = own.map(|process| read(process.join("comm"))).collect();
    [("pulseaudio", "PulseAudio"), ("jackd", "JACK"), ("pipewire", "PipeWire")]
        .into_iter()
        .find_map(|(program, name)| {
            names.iter().any(|running| running.trim_end() == program).then_some(name)
        })
}

/// A server can also be another user's, or start only when it is first used.
pub fn has_server() -> bool {
    let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let own = runtime.iter().flat_map(|it| [it.join("pulse/native"), it.join("pipewire-0")]);
    env::var_os("PULSE_SERVER").is_some()
        || own.chain(["/run/pulse/native".into()]).any(|socket| socket.exists())
        || running_server().is_some()
}

/// Without a server. ALSA's default is card 0, unless a variable or a file of settings says otherwise.
pub fn alsas_default_card() -> Option<u8> {
    if let Some(card) = env::var_os("ALSA_PCM_CARD").or_else(|| env::var_os("ALSA_CARD")) {
        return card.to_str()?.parse().ok();
    }
    let home = env::home_dir().unwrap_or_default();
    let config = env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    let settings =
        [Path::new("/etc/asound.conf"), &home.join(".asoundrc"), &config.join("alsa/asoundrc")];
    (!settings.into_iter().any(Path::exists)).then_some(0)
}

#[cfg(test)]
mod tests {
    use lacuna_testkit::pulse;

    use super::*;

    #[test]
    fn only_the_default_sink_counts_and_its_monitor_is_no_microphone() {
        let folder = tempfile::tempdir().unwrap();
        let pactl = |arguments: &[&str]| {
            let run = pulse::client(folder.path(), "pactl").args(arguments).output().unwrap();
            run.status.success().then(|| String::from_utf8(run.stdout).unwrap())
        };
        assert!(from_pactl(pactl, DeviceKind::Sink).is_none());
        let _server = pulse::start(folder.path());
        let sinks = [
            ("speakers", "alsa.card=0 alsa.device=0", Some((0, 0))),
            ("speakers2", "alsa.card=2 alsa.device=0 device.bus=usb", Some((2, 0))),
            ("hdmi", "alsa.card=0 alsa.device=3", Some((0, 3))),
            ("headphones", "device.bus=bluetooth", None),
        ];
        for (name, properties, _) in sinks {
            let settings = format!("sink_name={name} sink_properties='{properties}'");
            pactl(&["load-module", "module-null-sink", &settings]).unwrap();
        }
        for (name, _, expected) in sinks {
            pactl(&["set-default-sink", name]).unwrap();
            pactl(&["set-sink-volume", name, "40%"]).unwrap();
            let sink = from_pactl(pactl, DeviceKind::Sink).unwrap();
            assert_eq!(sink.pcm.map(|it| (it.card, it.device)), expected, "{name}");
            assert_eq!((&*sink.name, sink.volume), (name, Volume { level: 0.4, is_muted: false }));
            assert_eq!(from_pactl(pactl, DeviceKind::Source).unwrap().pcm, None);
        }
    }

    #[test]
    fn wireplumbers_form_is_read_too() {
        let node = "id 47, type PipeWire:Interface:Node\n    alsa.card = \"1\"\n    \
            alsa.device = \"0\"\n  * media.class = \"Audio/Sink\"\n  * node.name = \"speakers\"\n";
        let read = |kind| from_wpctl(node, "Volume: 0.50 [MUTED]\n", kind).unwrap();
        let sink = read(DeviceKind::Sink);
        assert_eq!(sink.pcm, Some(Pcm { card: 1, device: 0, is_capture: false }));
        assert_eq!((&*sink.name, sink.volume), ("speakers", Volume { level: 0.5, is_muted: true }));
        assert_eq!(read(DeviceKind::Source).pcm, None);
    }
}
