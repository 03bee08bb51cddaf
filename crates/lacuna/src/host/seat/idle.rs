//! After how long the user's desktop locks itself.

use std::time::Duration;

use crate::host::desktop_settings::DesktopSettings;

/// GNOME's and KDE's default, and that for a desktop whose setting is not known.
const USUAL_SECONDS: u64 = 300;

/// `None` if the user has turned that lock off.
pub fn limit(settings: &DesktopSettings) -> Option<Duration> {
    // gsettings puts the type before a number.
    let number = |text: Option<String>| text?.rsplit(' ').next()?.parse::<u64>().ok();
    let kde = |key| settings.kde("kscreenlockerrc", "Daemon", key);
    let is_on = settings.gnome("screensaver", "lock-enabled").or_else(|| kde("Autolock"));
    let seconds = number(settings.gnome("session", "idle-delay"))
        .or_else(|| number(kde("Timeout")).map(|minutes| minutes.saturating_mul(60)));
    let seconds = seconds.unwrap_or(USUAL_SECONDS).min(u32::MAX.into());
    (is_on.as_deref() != Some("false") && seconds > 0).then(|| Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(desktop: &str, settings: &[(&str, &str)]) -> Option<u64> {
        DesktopSettings::with_values(desktop, settings, limit).map(|limit| limit.as_secs())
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
