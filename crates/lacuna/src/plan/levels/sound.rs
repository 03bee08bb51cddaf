//! The level of sound.

use super::{Channel, ChannelLevel, Level, as_safe_as_memory, finding};
use crate::host::sound::{SoundObstacle, SoundPath};

pub fn audio(route: &SoundPath, memory: Level) -> ChannelLevel {
    let (server, obstacle) = match route {
        SoundPath::Desktop { server, obstacle } => (server, obstacle),
        SoundPath::Card(card) => {
            let reason = format!(
                "The kernel module decrypts sound straight into the buffer of card {card}, and zeroes it there. Its keys are no safer than memory. Other programs find that card's device busy meanwhile."
            );
            return as_safe_as_memory(Channel::Audio, memory, &reason);
        }
    };
    let reason = match server {
        Some(server) => format!("{server} gets the samples, and its memory can keep them."),
        None => "No sound server is running. ALSA, or a server that it starts, gets the samples, and its buffers can keep them.".into(),
    };
    let fix = match obstacle {
        SoundObstacle::NoCoreModule => {
            "Sealed sound needs the kernel modules: see the line for modules in `lacuna doctor`. Then run `sudo modprobe lacuna_snd`."
        }
        SoundObstacle::NotLoaded => "Run `sudo modprobe lacuna_snd`.",
        SoundObstacle::OtherOutput => {
            "lacuna_snd plays only where you are listening, and only on an HD Audio card's speakers or headphone jack. Make that the default output: Lacuna asks `pactl` or `wpctl` for it, and without a sound server takes the card whose number is in ALSA_CARD."
        }
        SoundObstacle::Denied => {
            "lacuna_snd needs your access to the card: run `sudo adduser $USER audio`, and log in again."
        }
        SoundObstacle::Busy => {
            "lacuna_snd needs a free card: stop what is playing or recording, and wait a few seconds for the sound server to let go."
        }
    };
    finding(Channel::Audio, Level::Exposed, &[&reason], &[fix, "Or use --audio none."])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sound_through_the_module_is_as_safe_as_memory_and_otherwise_names_its_server() {
        assert_eq!(audio(&SoundPath::Card(0), Level::Sealed).level, Level::Sealed);
        assert_eq!(audio(&SoundPath::Card(0), Level::Scrubbed).level, Level::Scrubbed);
        let route = SoundPath::Desktop { server: Some("PipeWire"), obstacle: SoundObstacle::Busy };
        let finding = audio(&route, Level::Sealed);
        assert_eq!(finding.level, Level::Exposed);
        assert!(finding.reason.starts_with("PipeWire") && finding.fix.contains("free card"));
    }
}
