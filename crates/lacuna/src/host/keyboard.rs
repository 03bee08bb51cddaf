//! The host's keyboard layout. Keys reach the guest as positions on the keyboard, so it needs the same layout.

use std::process::{Command, Stdio};

use super::display::{WindowSystem, variable};
use super::read;

const FIELDS: [&str; 4] = ["MODEL", "LAYOUT", "VARIANT", "OPTIONS"];

/// A value for each of [`FIELDS`].
#[derive(Default)]
pub struct KeyboardLayout([String; 4]);

impl KeyboardLayout {
    /// The first source that names a layout decides.
    pub fn of_host() -> Self {
        let from_environment = || Self::new(|field| variable(&format!("XKB_DEFAULT_{field}")));
        let from_x11 = || {
            // Under Wayland, the X server's layout need not be the desktop's.
            WindowSystem::of_host().filter(|system| *system == WindowSystem::X11)?;
            let query =
                Command::new("setxkbmap").arg("-query").stdin(Stdio::null()).output().ok()?;
            Self::parse(&String::from_utf8_lossy(&query.stdout), "", ':')
        };
        let from_file = |path| Self::parse(&read(path), "XKB", '=');
        from_environment()
            .or_else(from_x11)
            .or_else(|| from_file("/etc/default/keyboard"))
            .or_else(|| from_file("/etc/vconsole.conf"))
            .unwrap_or_default()
    }

    /// A guest's shell may read the values, so one with any other character counts as absent.
    fn new(value_of: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let is_plain = |value: &String| {
            value.len() < 256
                && value.chars().all(|c| c.is_ascii_alphanumeric() || "_-+,:()".contains(c))
        };
        let values = FIELDS.map(|field| value_of(field).filter(is_plain).unwrap_or_default());
        (!values[1].is_empty()).then_some(Self(values))
    }

    fn parse(text: &str, prefix: &str, separator: char) -> Option<Self> {
        Self::new(|field| {
            let lines = text.trim_start_matches('\u{feff}').lines().rev();
            let mut settings =
                lines.filter_map(|line| line.split('#').next()?.split_once(separator));
            let (_, value) = settings
                .find(|(name, _)| name.trim().eq_ignore_ascii_case(&format!("{prefix}{field}")))?;
            Some(value.trim().trim_matches(['"', '\'']).into())
        })
    }

    /// As the variables that xkbcommon reads.
    pub fn variables(&self) -> impl Iterator<Item = (String, &str)> {
        FIELDS.iter().zip(&self.0).map(|(field, value)| (format!("XKB_DEFAULT_{field}"), &**value))
    }

    /// As `/etc/default/keyboard` has it.
    pub fn file(&self) -> String {
        FIELDS
            .iter()
            .zip(&self.0)
            .map(|(field, value)| format!("XKB{field}=\"{value}\"\n"))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GERMAN: &str =
        "XKBMODEL=\"\"\nXKBLAYOUT=\"de,us\"\nXKBVARIANT=\"nodeadkeys,\"\nXKBOPTIONS=\"\"\n";

    #[test]
    fn a_file_as_people_save_it_and_setxkbmaps_answer_give_the_same_layout() {
        let file = "\u{feff}XKBVARIANT='nodeadkeys,'\r\nXKBLAYOUT=fr\r\n\r\nxkblayout=\"de,us\" # mine\r\n#XKBLAYOUT=it\r\n";
        assert_eq!(KeyboardLayout::parse(file, "XKB", '=').unwrap().file(), GERMAN);
        let answer = "rules:      evdev\nlayout:     de,us\nvariant:    nodeadkeys,\n";
        assert_eq!(KeyboardLayout::parse(answer, "", ':').unwrap().file(), GERMAN);
    }

    #[test]
    fn a_value_that_a_shell_would_run_is_dropped() {
        assert!(KeyboardLayout::parse("XKBLAYOUT=\"$(reboot)\"", "XKB", '=').is_none());
    }
}
