//! The local sockets that the display and the sound need.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use lacuna_protocol::{DesktopNeeds, DisplayServer};

use super::files::{config_folders, paths_in, within};

/// An abstract socket's name begins with a NUL.
pub fn allowed_sockets(needs: DesktopNeeds) -> Vec<PathBuf> {
    let display = match needs.display {
        Some(DisplayServer::X11) => x11(&env::var("DISPLAY").unwrap_or_default()),
        Some(DisplayServer::Wayland) => named("WAYLAND_DISPLAY", paths_in("XDG_RUNTIME_DIR")),
        None => Vec::new(),
    };
    if needs.sound { [display, pulseaudio(), pipewire()].concat() } else { display }
}

fn x11(display: &str) -> Vec<PathBuf> {
    let Some(number) = display.trim_start_matches("unix").strip_prefix(':') else {
        return Vec::new();
    };
    let path = format!("/tmp/.X11-unix/X{}", number.split('.').next().unwrap_or_default());
    vec![format!("\0{path}").into(), path.into()]
}

/// For a variable that holds a path, or a name in one of the folders.
fn named(variable: &str, folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let Some(name) = env::var_os(variable) else { return Vec::new() };
    [paths_in(variable), folders.iter().map(|folder| folder.join(&name)).collect()].concat()
}

fn pipewire() -> Vec<PathBuf> {
    let mut folders = ["PIPEWIRE_RUNTIME_DIR", "XDG_RUNTIME_DIR"].map(paths_in).concat();
    folders.push("/run/pipewire".into());
    [within(folders.clone(), "pipewire-0"), named("PIPEWIRE_REMOTE", folders)].concat()
}

fn pulseaudio() -> Vec<PathBuf> {
    let system = ["/run", "/var/run"].map(PathBuf::from);
    let folders = within(paths_in("XDG_RUNTIME_DIR").into_iter().chain(system), "pulse");
    let usual = within(paths_in("PULSE_RUNTIME_PATH").into_iter().chain(folders), "native");
    let settings = [
        ["ALSA_CONFIG_PATH", "PULSE_CLIENTCONFIG"].map(paths_in).concat(),
        within(env::home_dir(), ".asoundrc .pulse/client.conf"),
        within(config_folders(), "alsa/asoundrc pulse/client.conf"),
        within(["/etc".into()], "asound.conf pulse/client.conf"),
    ];
    let texts = settings.concat().into_iter().flat_map(fs::read_to_string);
    let variable = env::var("PULSE_SERVER").map(|servers| format!("server {servers}"));
    usual.into_iter().chain(texts.chain(variable).flat_map(|text| servers_in(&text))).collect()
}

/// The paths that follow `server` in ALSA's settings, or `default-server` in PulseAudio's.
fn servers_in(settings: &str) -> Vec<PathBuf> {
    let mut servers = Vec::new();
    for line in settings.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let words = line.split(|letter: char| letter.is_whitespace() || "\"'=;{}".contains(letter));
        let values = words.skip_while(|word| !word.ends_with("server"));
        let paths = values.map(|word| Path::new(word.trim_start_matches("unix:")));
        servers.extend(paths.filter(|path| path.is_absolute()).map(PathBuf::from));
    }
    servers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_display_has_sockets() {
        let sockets = ["\0/tmp/.X11-unix/X12", "/tmp/.X11-unix/X12"].map(PathBuf::from);
        assert_eq!([x11(":12.0"), x11("unix:12")], [sockets.clone(), sockets]);
        assert!(x11("localhost:10").is_empty());
    }

    #[test]
    fn a_sound_server_is_found_in_either_kind_of_settings() {
        let settings = "pcm.default { type pulse; server \"unix:/a\" }\nfile /b\n\
            ; default-server = /c\ndefault-server = tcp:host {id}unix:/d /e";
        assert_eq!(servers_in(settings), ["/a", "/d", "/e"].map(PathBuf::from));
    }
}
