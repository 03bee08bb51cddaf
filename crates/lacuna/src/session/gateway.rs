//! Runs a session's gateway, which is a session of its own in another process, and tells the user how far Tor is.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_protocol::Descriptor;
use lacuna_protocol::network::{LinkEnd, NetworkConfig};

use super::helper::{HelperSession, spawn_without_signals};
use crate::config::SessionConfig;
use crate::ui::message::say;
use crate::ui::queue::{confirm, is_in_window, note_in_window};

/// Tor's bootstrap has a connection to a relay from this percentage on.
const CONNECTED: u8 = 15;
const STALL: Duration = Duration::from_secs(45);
const LONGEST_LINE: u64 = 16;

/// Dropping it ends the gateway, and waits for its wipe.
pub struct GatewaySession {
    is_ending: Arc<AtomicBool>,
    _helper: HelperSession,
    /// It ends once Tor is ready, or can no longer be.
    pub until_ready: Option<PipeReader>,
}

impl GatewaySession {
    /// Also returns the session's end of the link.
    pub fn start(config: &SessionConfig) -> Result<(Self, NetworkConfig)> {
        let ((progress, output), (until_ready, waited_for)) = (io::pipe()?, io::pipe()?);
        let (_helper, link) =
            HelperSession::start(config, OwnedFd::from(output).into(), "the gateway: ")?;
        let is_ending = Arc::<AtomicBool>::default();
        let (is_tor, has_ended) = (config.is_tor_gateway(), is_ending.clone());
        let mut bootstrap = Bootstrap {
            has_bridges: config.network.net_only,
            patience: if config.emulate { 5 * STALL } else { STALL },
            waited_for: is_tor.then_some(waited_for),
            ..Bootstrap::default()
        };
        spawn_without_signals(move || {
            bootstrap.follow(progress, warn);
            if !has_ended.load(Ordering::Acquire) {
                warn("the gateway has ended, so the session has no network");
            }
        })?;
        let end = if is_tor { LinkEnd::BehindTor } else { LinkEnd::BehindImage };
        Ok((Self { is_ending, _helper, until_ready: Some(until_ready) }, linked(end, link)?))
    }
}

impl Drop for GatewaySession {
    fn drop(&mut self) {
        self.is_ending.store(true, Ordering::Release);
    }
}

pub fn linked(end: LinkEnd, stream: UnixStream) -> io::Result<NetworkConfig> {
    stream.set_nonblocking(true).map(|()| NetworkConfig::Linked(end, Descriptor::new(stream)))
}

/// The user may be looking at either.
fn warn(text: &str) {
    say(text);
    if !is_in_window() {
        note_in_window(text);
    }
}

/// The gateway's guest is hostile too. It can only choose among Lacuna's own sentences, and each comes once.
#[derive(Default)]
struct Bootstrap {
    has_bridges: bool,
    patience: Duration,
    waited_for: Option<PipeWriter>,
    percent: Option<u8>,
    told: Vec<&'static str>,
}

const WRONG_CLOCK: &str =
    "Tor says that the clock is wrong; set the host's date and time, and start the session again";

impl Bootstrap {
    fn likely_cause(&self) -> &'static str {
        match self.percent {
            Some(CONNECTED..) => {
                "Tor has reached a relay, and gets no further; the network may be slow, or the host's clock wrong"
            }
            _ if self.has_bridges => {
                "Tor reaches none of its bridges; check that the host is online, or get new bridges"
            }
            _ => {
                "Tor reaches no relay; check that the host is online and past any login page. If the network blocks Tor, use --tor-bridge"
            }
        }
    }

    /// Reads the lines of guest-image/tor/start-tor.sh, until they end.
    fn follow(&mut self, lines: PipeReader, mut warn: impl FnMut(&str)) {
        let (mut lines, mut deadline) = (BufReader::new(lines), None);
        loop {
            let has_line = !lines.buffer().is_empty()
                || until_ready(lines.get_ref(), PollFlags::IN, deadline).unwrap_or(true);
            let mut line = Vec::new();
            if has_line
                && !matches!(
                    lines.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line),
                    Ok(1..)
                )
            {
                return;
            }
            let warning = match String::from_utf8_lossy(&line).trim() {
                _ if !has_line => deadline.take().map(|_| self.likely_cause()),
                "clock" => Some(WRONG_CLOCK),
                number => {
                    if let Some(percent @ 0..=100) =
                        number.parse().ok().filter(|it| Some(*it) > self.percent)
                    {
                        deadline = (percent < 100).then(|| Instant::now() + self.patience);
                        self.show(percent);
                    }
                    None
                }
            };
            if let Some(warning) = warning.filter(|it| !self.told.contains(it)) {
                self.told.push(warning);
                warn(warning);
            }
        }
    }

    fn show(&mut self, percent: u8) {
        let words = match percent {
            100 => "Tor is connected".into(),
            _ => format!("Connecting to Tor: {percent}%"),
        };
        confirm(&words);
        let quarter = self.percent.replace(percent).map(|it| it / 25);
        if !is_in_window() && quarter != Some(percent / 25) {
            say(&words.replacen("Connecting", "connecting", 1));
        }
        self.waited_for.take_if(|_| percent == 100);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// The lines come, and then nothing until the first warning.
    fn warnings(lines: &'static str, has_bridges: bool, patience: Duration) -> Vec<String> {
        let ((reader, mut writer), mut warnings) = (io::pipe().unwrap(), Vec::new());
        writer.write_all(lines.as_bytes()).unwrap();
        let mut writer = Some(writer);
        Bootstrap { has_bridges, patience, ..Bootstrap::default() }.follow(reader, |it| {
            warnings.push(it.into());
            writer = None;
        });
        warnings
    }

    #[test]
    fn a_stall_names_its_likely_cause_and_the_guest_cannot_repeat_or_word_a_warning() {
        let cases = [
            ("0\n5\n", false, "--tor-bridge"),
            ("0\n", true, "new bridges"),
            ("0\n25\n5\n", false, "slow"),
        ];
        for (lines, has_bridges, advice) in cases {
            assert!(warnings(lines, has_bridges, Duration::ZERO)[0].contains(advice), "{lines}");
        }
        assert_eq!(
            warnings("0\nclock\nclock\n101\nmy own words, at any length\n", false, STALL),
            [WRONG_CLOCK]
        );
    }
}
