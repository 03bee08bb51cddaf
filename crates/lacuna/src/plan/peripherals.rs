//! Settles where a session's screen, console and sound go.

use anyhow::{Result, ensure};
use lacuna_protocol::SoundStreams;
use serde::{Deserialize, Serialize};

use super::HostFacts;
use crate::config::{Audio, Display, DocumentUse, Input, SessionConfig, Workload};

/// Where the serial console goes.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Console {
    None,
    /// Standard input and output.
    Streams,
    /// Standard error, since a program has the others.
    Errors,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Peripherals {
    /// The whole screen of `--display direct` counts as one.
    pub has_window: bool,
    pub console: Console,
    pub sound: Option<SoundStreams>,
    /// A checkpoint's guest keeps its screen and its sound card, even if the session does not use them.
    pub has_screen: bool,
    pub card: Option<SoundStreams>,
}

fn wants_window(config: &SessionConfig, by_default: bool) -> bool {
    config.display.map_or(by_default, |display| display != Display::None)
}

fn wanted_sound(config: &SessionConfig, by_default: bool) -> Option<SoundStreams> {
    match config.audio {
        None => by_default.then_some(SoundStreams::Out),
        Some(Audio::None) => None,
        Some(Audio::Out) => Some(SoundStreams::Out),
        Some(Audio::Duplex) => Some(SoundStreams::Duplex),
    }
}

impl Peripherals {
    /// Of the host's facts, it needs only those of the display and of the saved machine.
    pub fn choose(config: &SessionConfig, host: &HostFacts) -> Result<Self> {
        let has_display = host.window_system.is_some() || config.is_direct();
        if config.role.is_survey() {
            let sound = Some(SoundStreams::Out);
            return Ok(Self {
                has_window: true,
                console: Console::Streams,
                sound,
                has_screen: false,
                card: sound,
            });
        }
        if config.role.is_template() {
            return Ok(Self::unattended(config, has_display || config.is_desktop_guest()));
        }
        let saved = host.saved.as_ref();
        let may_have_window = saved.is_none_or(|facts| facts.keyboard.is_some());
        let has_window = wants_window(config, has_display && may_have_window);
        let needs_window = config.document_use() == Some(DocumentUse::View);
        ensure!(
            may_have_window || !has_window && !needs_window,
            "the checkpoint's guest has no screen; create it with --display window"
        );
        ensure!(
            has_display || !has_window,
            "--display window needs a desktop, and neither WAYLAND_DISPLAY nor DISPLAY is set; use --display none"
        );
        ensure!(
            has_window || config.hardware.input != Some(Input::Window),
            "--input window needs --display window"
        );
        ensure!(
            has_window || !needs_window,
            "`lacuna open` needs a desktop to show its window on: WAYLAND_DISPLAY or DISPLAY must be set, and --display cannot be none"
        );
        ensure!(
            has_window || !host.is_from_launcher,
            "with --display none the session needs a terminal; run it in one"
        );
        let sound = wanted_sound(
            config,
            has_window
                && !config.is_safe_copy()
                && saved.is_none_or(|it| it.sound == Some(SoundStreams::Out)),
        );
        let card = saved.map_or(sound, |facts| facts.sound);
        ensure!(
            sound.is_none() || sound == card,
            "the checkpoint's guest has another sound card; create it with the same --audio"
        );
        let console = match config.workload {
            _ if config.role.is_child() || config.role.is_gateway() => Console::None,
            Workload::Guest(_) if config.console || !has_window && !config.is_safe_copy() => {
                Console::Streams
            }
            Workload::Exec(_) if config.console => Console::Errors,
            _ => Console::None,
        };
        Ok(Self {
            has_window,
            console,
            sound,
            has_screen: has_window || saved.is_some() && may_have_window,
            card,
        })
    }

    /// A machine that boots to be saved has the devices that its sessions will use.
    fn unattended(config: &SessionConfig, has_display: bool) -> Self {
        let has_screen = wants_window(config, has_display);
        let console = if config.console { Console::Errors } else { Console::None };
        Self {
            has_window: false,
            console,
            sound: None,
            has_screen,
            card: wanted_sound(config, has_screen),
        }
    }

    /// What a Linux kernel's command line says to write to the console that the user sees.
    pub fn linux_console(self) -> &'static str {
        if self.has_screen && self.console == Console::None {
            "console=tty0"
        } else {
            "console=ttyS0"
        }
    }
}
