//! Devices that stand in for a reserved card in the sound server, so that the host's programs go on playing and
//! recording. Samples flow only from the server to the module, so the server never has a session's.

use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use lacuna_erase::module::sound;
use serde_json::{Map, Value};

use super::card::Pcm;
use super::child::{PATIENCE, RunningTool, ask, comes_true};
use super::null_sink::NullSink;
use super::server::{MIX_PROPERTY, ServerDevice, SoundServer};
use crate::host::thread::spawn_thread;

/// The samples that are carried at once, which last 5.3 ms.
const CHUNK: usize = 512;
const SUFFIX: &str = " (shared with Lacuna)";

/// A sink whose sound is mixed into the session's card. The fields are dropped in this order.
pub struct HostMix {
    recorder: RunningTool,
    null_sink: Option<NullSink>,
    /// The bits of a factor for the samples.
    gain: Arc<AtomicU32>,
}

impl HostMix {
    /// It is silent until it has a gain.
    pub fn start(session: Arc<OwnedFd>, server: SoundServer, sink: &ServerDevice) -> Option<Self> {
        let format = ["--rate=48000", "--channels=2"];
        let (null_sink, (mut recorder, samples)) = match server {
            SoundServer::PipeWire => {
                // Until such a node has run, it does not take a volume.
                let settings = [
                    ("media.class", "Audio/Sink"),
                    ("node.autoconnect", "false"),
                    ("node.always-process", "true"),
                ];
                let node = format!("--properties={}", twin_of(sink, &settings));
                // Versions without this option take raw samples for granted.
                let raw = ask("pw-cat", &["--help"])?.contains("--raw").then_some("--raw");
                let own = ["--record", "--format=f32", "--latency=1024", &node, "-"];
                let arguments: Vec<_> = raw.into_iter().chain(format).chain(own).collect();
                (None, RunningTool::start("pw-cat", &arguments).ok()?)
            }
            SoundServer::PulseAudio => {
                let null_sink =
                    NullSink::above(sink, &properties_like(sink, "device.description"))?;
                let device = format!("--device={}.monitor", null_sink.name);
                let own = ["--raw", "--format=float32le", "--latency-msec=20", &device];
                let arguments = [&own[..], &format, &["--client-name=Lacuna"]].concat();
                (Some(null_sink), RunningTool::start("parec", &arguments).ok()?)
            }
        };
        let gain = Arc::new(AtomicU32::new(0));
        let shared = gain.clone();
        spawn_thread("host-sound", move || carry(samples, &session, &shared)).ok()?;
        // Until it is there, the loss of the card would send the host's sound to some other output.
        let mark = format!("\"{MIX_PROPERTY}\": {}", std::process::id());
        let is_there = null_sink.is_some()
            || comes_true(PATIENCE, || recorder.has_ended() || pipewire_has(sink, &mark));
        (is_there && !recorder.has_ended()).then_some(Self { recorder, null_sink, gain })
    }

    pub fn is_own(device: &ServerDevice) -> bool {
        device.property(MIX_PROPERTY) == std::process::id().to_string()
    }

    pub fn set_gain(&self, gain: f32) {
        self.gain.store(gain.to_bits(), Ordering::Relaxed);
    }

    /// PulseAudio keeps a reserved card's sink, and stays with it if the user has chosen it.
    pub fn replace(&mut self, chosen: &ServerDevice) {
        self.null_sink.iter_mut().for_each(|it| it.replace(chosen));
    }

    pub fn has_ended(&mut self) -> bool {
        self.recorder.has_ended()
    }
}

#[expect(clippy::cast_possible_truncation, reason = "it saturates, as a sample should")]
fn carry(mut samples: impl Read, session: &OwnedFd, gain: &AtomicU32) {
    let mut chunk = [[0; 4]; CHUNK];
    while samples.read_exact(chunk.as_flattened_mut()).is_ok() {
        let scale = 32768.0 * f32::from_bits(gain.load(Ordering::Relaxed));
        let scaled = chunk.map(|bytes| (f32::from_le_bytes(bytes) * scale).round() as i16);
        // The server's clock is not the card's, so now and then a chunk finds no room.
        let _dropped = sound::play_host_sound(session.as_fd(), &scaled);
    }
}

/// Has PipeWire open the card's microphone without the rest of the card, for as long as the result lives.
pub fn lend_microphone(source: &ServerDevice, pcm: Pcm) -> Option<RunningTool> {
    let path = format!("hw:{},{}", pcm.card, pcm.device);
    let settings = [
        ("factory.name", "api.alsa.pcm.source"),
        ("media.class", "Audio/Source"),
        ("api.alsa.path", &path),
        ("audio.channels", source.property("audio.channels")),
    ];
    let arguments = ["--monitor", "create-node", "adapter", &twin_of(source, &settings)];
    let (tool, mut chatter) = RunningTool::start("pw-cli", &arguments).ok()?;
    spawn_thread("host-microphone", move || std::io::copy(&mut chatter, &mut std::io::sink()))
        .ok()?;
    Some(tool)
}

/// Whether any node with this device's name has this text in its description.
pub fn pipewire_has(device: &ServerDevice, text: &str) -> bool {
    ask("pw-dump", &[&device.name]).is_some_and(|nodes| nodes.contains(text))
}

fn properties_like(
    device: &ServerDevice,
    description: &'static str,
) -> Vec<(&'static str, String)> {
    let copies = ["alsa.card", "alsa.device"].map(|name| (name, device.property(name).into()));
    let own = [
        (description, format!("{}{SUFFIX}", device.property(description).trim_end_matches(SUFFIX))),
        (MIX_PROPERTY, std::process::id().to_string()),
    ];
    [copies, own].concat()
}

/// WirePlumber knows devices by name, so it ranks a node with the same name and priority as it ranked the card's,
/// and sends it the same streams. It is told to store nothing about that node.
fn twin_of(device: &ServerDevice, settings: &[(&str, &str)]) -> String {
    let copies = ["node.name", "priority.session"].map(|name| (name, device.property(name)));
    let unstored = [("state.restore-props", "false"), ("state.restore-target", "false")];
    let like = properties_like(device, "node.description");
    let all = like.iter().map(|(name, value)| (*name, value.as_str()));
    let all = all.chain(copies).chain(unstored).chain(settings.iter().copied());
    let given = all.filter(|(_, value)| !value.is_empty());
    Value::from(given.map(|(name, value)| (name.into(), value.into())).collect::<Map<_, _>>())
        .to_string()
}
