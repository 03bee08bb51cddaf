//! After how long the user's desktop locks itself.

use std::process::{Command, Stdio};
use std::time::Duration;

/// GNOME's and KDE's default, and that for a desktop whose setting is not known.
const USUAL_SECONDS: u64 = 300;

fn output_of(line: &str) -> Option<String> {
    let mut words = line.split(' ');
    let output = Command::new(words.next()?).args(words).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// `desktop` is `XDG_CURRENT_DESKTOP`. `None` if the user has turned that lock off.
pub fn limit(desktop: &str) -> Option<Duration> {
    limit_from(desktop, output_of)
}

fn limit_from(desktop: &str, output_of: impl Fn(&str) -> Option<String>) -> Option<Duration> {
    // gsettings puts the type before a number.
    let number = |text: Option<String>| text?.rsplit(' ').next()?.parse::<u64>().ok();
    let (is_on, seconds) = match desktop.rsplit(':').next() {
        Some("GNOME") => {
            let get = |key| output_of(&format!("gsettings get org.gnome.desktop.{key}"));
            (get("screensaver lock-enabled"), number(get("session idle-delay")))
        }
        Some("KDE") => {
            let get = |key| {
                let request = format!("--file kscreenlockerrc --group Daemon --key {key}");
                [6, 5].iter().find_map(|major| output_of(&format!("kreadconfig{major} {request}")))
            };
            (get("Autolock"), number(get("Timeout")).map(|minutes| minutes.saturating_mul(60)))
        }
        _ => (None, None),
    };
    let seconds = seconds.unwrap_or(USUAL_SECONDS).min(u32::MAX.into());
    (is_on.as_deref() != Some("false") && seconds > 0).then(|| Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(desktop: &str, settings: &[(&str, &str)]) -> Option<u64> {
        let answer = |line: &str| {
            settings.iter().find(|(key, _)| line.ends_with(key)).map(|(_, value)| (*value).into())
        };
        limit_from(desktop, answer).map(|limit| limit.as_secs())
    }

    #[test]
    fn the_desktops_own_setting_is_followed() {
        assert_eq!(seconds("ubuntu:GNOME", &[("idle-delay", "uint32 120")]), Some(120));
        assert_eq!(seconds("GNOME", &[("idle-delay", "uint32 0")]), None);
        assert_eq!(seconds("GNOME", &[("lock-enabled", "false")]), None);
        assert_eq!(seconds("KDE", &[("Timeout", "10"), ("Autolock", "")]), Some(600));
        assert_eq!(seconds("KDE", &[("Timeout", "10"), ("Autolock", "false")]), None);
    }

    #[test]
    fn a_setting_that_cannot_be_read_still_locks() {
        assert_eq!([seconds("sway", &[]), seconds("KDE", &[("Timeout", "")])], [Some(300); 2]);
    }
}
