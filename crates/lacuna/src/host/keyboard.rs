//! The host's keyboard layout. Keys reach the guest as positions on the keyboard, so it needs the same layout.

use std::sync::LazyLock;

use super::desktop_settings::DesktopSettings;
use super::display::{WindowSystem, variable};
use super::read;

const FIELDS: [&str; 4] = ["MODEL", "LAYOUT", "VARIANT", "OPTIONS"];
/// XKB has no room for more.
const MOST_LAYOUTS: usize = 4;

/// A value for each of [`FIELDS`].
#[derive(Default, PartialEq)]
pub struct KeyboardLayout([String; 4]);

impl KeyboardLayout {
    pub fn of_host() -> &'static Self {
        static LAYOUT: LazyLock<KeyboardLayout> = LazyLock::new(|| {
            let from_file = |path| KeyboardLayout::parse(&read(path), "XKB", '=');
            KeyboardLayout::choose(
                KeyboardLayout::new(|field| variable(&format!("XKB_DEFAULT_{field}"))),
                || {
                    KeyboardLayout::of_desktop(
                        &WindowSystem::of_host()?,
                        &DesktopSettings::of_host(),
                    )
                },
                from_file("/etc/default/keyboard").or_else(|| from_file("/etc/vconsole.conf")),
            )
        });
        &LAYOUT
    }

    /// The first of these that names a layout decides. But Plasma copies the system's layout into the environment,
    /// whatever the user has chosen, so variables that only repeat it come after the desktop's settings.
    fn choose(
        environment: Option<Self>,
        desktop: impl FnOnce() -> Option<Self>,
        system: Option<Self>,
    ) -> Self {
        let is_copied = environment == system;
        environment.filter(|_| !is_copied).or_else(desktop).or(system).unwrap_or_default()
    }

    fn of_desktop(window_system: &WindowSystem, settings: &DesktopSettings) -> Option<Self> {
        match window_system {
            WindowSystem::X11 => Self::parse(&(settings.run)("setxkbmap -query")?, "", ':'),
            // There, the X server's layout need not be the desktop's.
            WindowSystem::Wayland(_) => Self::of_gnome(settings).or_else(|| Self::of_kde(settings)),
        }
    }

    /// The layout that is in use comes first, since the guest starts with the first.
    fn of_gnome(settings: &DesktopSettings) -> Option<Self> {
        // The values look like `[('xkb', 'de+nodeadkeys'), ('ibus', 'anthy')]` and `['caps:escape']`.
        let strings = |key| {
            let list = settings.gnome("input-sources", key)?;
            Some(Vec::from_iter(list.split('\'').skip(1).step_by(2).map(String::from)))
        };
        let (sources, recent) = (strings("sources")?, strings("mru-sources").unwrap_or_default());
        let mut sources = Vec::from_iter(sources.chunks_exact(2).filter(|it| it[0] == "xkb"));
        sources.sort_by_key(|source| !recent.starts_with(source));
        let split = sources.iter().map(|it| it[1].split_once('+').unwrap_or((&it[1], "")));
        let (layouts, variants): (Vec<_>, Vec<_>) = split.take(MOST_LAYOUTS).unzip();
        Self::new(|field| match field {
            "LAYOUT" => Some(layouts.join(",")),
            "VARIANT" => Some(variants.join(",")),
            "OPTIONS" => Some(strings("xkb-options")?.join(",")),
            _ => None,
        })
    }

    fn of_kde(settings: &DesktopSettings) -> Option<Self> {
        let get = |key| settings.kde("kxkbrc", "Layout", key);
        let layouts = get("LayoutList").filter(|list| !list.is_empty())?;
        Self::new(|field| match field {
            "LAYOUT" => Some(layouts.clone()),
            "VARIANT" => get("VariantList"),
            // KWin ignores them without that setting.
            "OPTIONS" if get("ResetOldOptions")? == "true" => get("Options"),
            "MODEL" => get("Model"),
            _ => None,
        })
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

    fn under_wayland(desktop: &str, values: &[(&str, &str)]) -> Option<String> {
        DesktopSettings::with_values(desktop, values, |settings| {
            KeyboardLayout::of_desktop(&WindowSystem::Wayland(None), settings).map(|it| it.file())
        })
    }

    #[test]
    fn gnomes_layouts_come_with_the_one_in_use_first() {
        let sources = ("sources", "[('xkb', 'us'), ('ibus', 'anthy'), ('xkb', 'de+nodeadkeys')]");
        let layout = |recent| under_wayland("ubuntu:GNOME", &[sources, ("mru-sources", recent)]);
        assert_eq!(layout("[('xkb', 'de+nodeadkeys'), ('xkb', 'us')]").unwrap(), GERMAN);
        for recent in ["@a(ss) []", "[('xkb', 'fr')]", "[('ibus', 'anthy')]"] {
            assert!(layout(recent).unwrap().contains("\"us,de\""), "{recent}");
        }
        let options = ("xkb-options", "['caps:escape', 'compose:ralt']");
        assert!(under_wayland("GNOME", &[sources, options]).unwrap().contains("escape,compose"));
        assert_eq!(under_wayland("GNOME", &[("sources", "@a(ss) []"), options]), None);
        assert_eq!(under_wayland("sway", &[sources]), None);
    }

    #[test]
    fn kdes_options_count_only_while_they_are_turned_on() {
        let layout = |is_on| {
            let lists = [("LayoutList", "de,us"), ("VariantList", "nodeadkeys,")];
            let options = [("Options", "caps:escape"), ("ResetOldOptions", is_on)];
            under_wayland("KDE", &[lists, options].concat()).unwrap()
        };
        assert_eq!(layout(""), GERMAN);
        assert!(layout("true").contains("caps:escape"));
        assert_eq!(under_wayland("KDE", &[("LayoutList", "")]), None);
    }

    #[test]
    fn the_environment_overrules_the_desktop_unless_it_only_repeats_the_systems_layout() {
        let named = |name: &str| KeyboardLayout::parse(&format!("layout: {name}"), "", ':');
        for (sources, expected) in [
            (["fr", "de", "us"], "fr"),
            (["us", "de", "us"], "de"),
            (["", "de", "us"], "de"),
            (["us", "", "us"], "us"),
        ] {
            let [environment, desktop, system] = sources.map(named);
            assert_eq!(KeyboardLayout::choose(environment, || desktop, system).0[1], expected);
        }
    }

    #[test]
    fn a_value_that_a_shell_would_run_is_dropped() {
        assert!(KeyboardLayout::parse("XKBLAYOUT=\"$(reboot)\"", "XKB", '=').is_none());
    }
}
