//! The verdict, and a line for each channel, in words that need no knowledge of Linux.

use super::diagnosis::Diagnosis;
use super::reasons::row;
use crate::config::{Channel, Level};
use crate::host::verified::Standing;
use crate::plan::levels::ChannelLevel;
use crate::ui::message::wrapped;

pub fn verdict(diagnosis: &Diagnosis, is_emulated: bool) -> &'static str {
    match diagnosis.level(Channel::Memory) {
        _ if is_emulated => "With --emulate, nothing in a session is private.",
        _ if diagnosis.failure("kvm").or(diagnosis.failure("scratch")).is_some() => {
            "Private sessions cannot start on this computer yet."
        }
        Some(Level::Sealed) if diagnosis.unsealed().next().is_none() => {
            "Such a session is wholly sealed, if you avoid the channels marked exposed."
        }
        Some(Level::Sealed) => {
            "A session's memory is sealed here, but other parts of it can leave traces."
        }
        Some(Level::Scrubbed) => {
            "Sessions work here and are wiped at the end, but they can leave traces."
        }
        _ => "Sessions work here, but this computer can keep all that was in them.",
    }
}

pub fn channels(diagnosis: &Diagnosis) -> String {
    let line = |it: &ChannelLevel| {
        row(&it.channel.to_string(), &it.level.to_string(), &meaning(it.channel, it.level))
    };
    diagnosis.channels.iter().map(line).chain(standings(diagnosis)).collect()
}

/// What `lacuna verify --this-host` has recorded.
fn standings(diagnosis: &Diagnosis) -> impl Iterator<Item = String> {
    let sentences = [
        (Standing::Passed, "These were checked on this machine"),
        (Standing::Failed, "These FAILED their check on this machine"),
        (
            Standing::StaleFailure,
            "These FAILED a check that is now stale, and stay exposed until a new one passes",
        ),
        (
            Standing::Stale,
            "These have a stale check, since the kernel, a driver or Lacuna has changed",
        ),
    ];
    sentences.into_iter().filter_map(|(standing, sentence)| {
        let names: Vec<_> =
            diagnosis.with_standing(standing).map(|it| it.channel.to_string()).collect();
        (!names.is_empty()).then(|| wrapped("", &format!("{sentence}: {}.", names.join(", "))))
    })
}

/// It must hold whatever the reason for the level is.
fn meaning(channel: Channel, level: Level) -> String {
    let subject = match channel {
        Channel::Memory => "What the session has in memory",
        Channel::Disk => "What it reads and writes on disk",
        Channel::Console => "Text in a terminal, if you use one,",
        Channel::Display => "What it shows",
        Channel::Input => "What you type and click",
        Channel::Clipboard => "Text that you copy in or out",
        Channel::Audio => "Its sound",
        Channel::Network => "What it sends, and to whom,",
        Channel::Usb => "The data of its USB devices",
        Channel::Files => "Which shared files it opened",
        Channel::Token => "Its use of the keys that you lend",
    };
    let fate = match level {
        Level::Sealed => "cannot be recovered",
        Level::Scrubbed => "is wiped; traces can stay",
        Level::Exposed => "can stay behind",
    };
    format!("{subject} {fate}.")
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn each_channel_takes_one_line_at_each_level_that_it_can_have() {
        for &channel in Channel::value_variants() {
            let levels = if channel == Channel::Console {
                &[Level::Exposed]
            } else {
                Level::value_variants()
            };
            for &level in levels {
                let line = row("", "", &meaning(channel, level));
                assert_eq!(line.lines().count(), 1, "{line}");
            }
        }
    }
}
