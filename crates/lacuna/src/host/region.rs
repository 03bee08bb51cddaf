//! The host's language and time zone, which only the desktop guest is told. Windows gets the local time.

use std::path::Path;

use super::display::variable;
use super::keyboard::KeyboardLayout;

/// The file that the desktop guest reads through fw_cfg.
pub fn with_keyboard_layout() -> String {
    KeyboardLayout::of_host().file() + &file()
}

/// Whether a file from [`with_keyboard_layout`] names a language, or a time zone other than UTC.
pub fn is_told_in(file: &str) -> bool {
    file.lines().filter_map(|line| line.split_once('=')).any(|(name, value)| match name {
        "LOCALE" => !value.trim_matches('"').is_empty(),
        "ZONE" => !matches!(value.trim_matches('"'), "" | "UTC" | "Etc/UTC"),
        _ => false,
    })
}

/// For a guest whose RTC shows local time.
pub fn utc_offset_seconds() -> i32 {
    time::UtcOffset::current_local_offset().map_or(0, time::UtcOffset::whole_seconds)
}

/// As lines like the keyboard layout's. A setting that the host lacks is empty.
fn file() -> String {
    let locale = ["LC_ALL", "LC_MESSAGES", "LANG"].into_iter().find_map(variable);
    let linked = || Some(Path::new("/etc/localtime").read_link().ok()?.to_str()?.into());
    lines(&locale.unwrap_or_default(), &variable("TZ").or_else(linked).unwrap_or_default())
}

/// The guest's shell reads the values, so one with any other character counts as absent.
fn lines(locale: &str, zone: &str) -> String {
    let plain = |value: String, signs: &str| {
        let is_plain = value.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it));
        if is_plain && value.len() < 64 { value } else { String::new() }
    };
    // As in "sr_RS.UTF-8@latin". The guest always uses UTF-8.
    let (name, modifier) = locale.split_at(locale.find('@').unwrap_or(locale.len()));
    let name = name.split('.').next().filter(|it| it.contains('_')).unwrap_or_default();
    let zone = zone.rsplit("zoneinfo/").next().unwrap_or_default().trim_start_matches(':');
    format!(
        "LOCALE=\"{}\"\nZONE=\"{}\"\n",
        plain(format!("{name}{modifier}"), "_@"),
        plain(zone.into(), "_+-/")
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_plain_language_and_zone_reach_the_guest() {
        for (locale, zone, expected) in [
            ("de_DE.UTF-8", "../usr/share/zoneinfo/Europe/Berlin", ["de_DE", "Europe/Berlin"]),
            ("sr_RS.utf8@latin", ":Etc/GMT+1", ["sr_RS@latin", "Etc/GMT+1"]),
            ("C.UTF-8", "UTC", ["", "UTC"]),
            ("a_$(id)", "../../etc/shadow", ["", ""]),
        ] {
            let [language, place] = expected;
            assert_eq!(
                super::lines(locale, zone),
                format!("LOCALE=\"{language}\"\nZONE=\"{place}\"\n")
            );
        }
    }
}
