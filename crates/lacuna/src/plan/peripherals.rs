//! Settles where a session's screen, console and sound go.

use anyhow::{Result, ensure};
use lacuna_protocol::Streams;

use crate::cli::checkpoint::Origin;
use crate::cli::options::{Audio, Display, Input, SessionOptions};
use crate::host::display::WindowSystem;
use crate::host::launcher;
use crate::runner::System;

/// Where the serial console goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Console {
    None,
    /// Standard input and output.
    Streams,
    /// Standard error, since a program has the others.
    Errors,
}

#[derive(Clone, Copy)]
pub struct Peripherals {
    pub has_window: bool,
    pub console: Console,
    pub sound: Option<Streams>,
    /// What the guest has, which a checkpoint settles even if the session does not use it.
    pub has_screen: bool,
    pub card: Option<Streams>,
}

fn wants_window(options: &SessionOptions, by_default: bool) -> bool {
    options.display.map_or(by_default, |display| display == Display::Window)
}

fn wanted_sound(options: &SessionOptions, by_default: bool) -> Option<Streams> {
    match options.audio {
        None => by_default.then_some(Streams::Out),
        Some(Audio::None) => None,
        Some(Audio::Out) => Some(Streams::Out),
        Some(Audio::Duplex) => Some(Streams::Duplex),
    }
}

impl Peripherals {
    pub fn choose(system: System) -> Result<Self> {
        let options = system.options();
        let has_display = options.in_emulated_host || WindowSystem::of_host().is_some();
        if options.role.is_template() {
            return Ok(Self::unattended(
                options,
                has_display || system.guest().is_some_and(|it| it.desktop),
            ));
        }
        let saved = options.origin.as_ref().map(Origin::facts);
        let may_have_window = saved.is_none_or(|facts| facts.keyboard.is_some());
        let has_window = wants_window(options, has_display && may_have_window);
        ensure!(
            may_have_window || !has_window && system.document().is_none(),
            "the checkpoint's guest has no screen; create it with --display window"
        );
        ensure!(
            has_display || !has_window,
            "--display window needs a desktop, and neither WAYLAND_DISPLAY nor DISPLAY is set; use --display none"
        );
        ensure!(
            has_window || options.hardware.input != Some(Input::Window),
            "--input window needs --display window"
        );
        ensure!(
            has_window || system.document().is_none(),
            "`lacuna open` needs a desktop, and a window on it"
        );
        ensure!(
            has_window || !launcher::is_in_window(),
            "with --display none the session needs a terminal; run it in one"
        );
        let sound = wanted_sound(
            options,
            has_window && saved.is_none_or(|it| it.sound == Some(Streams::Out)),
        );
        let card = saved.map_or(sound, |facts| facts.sound);
        ensure!(
            sound.is_none() || sound == card,
            "the checkpoint's guest has another sound card; create it with the same --audio"
        );
        let console = match system {
            _ if options.role.is_child() => Console::None,
            System::Guest(_) if options.console || !has_window => Console::Streams,
            System::Host(_) if options.console => Console::Errors,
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
    fn unattended(options: &SessionOptions, has_display: bool) -> Self {
        let has_screen = wants_window(options, has_display);
        let console = if options.console { Console::Errors } else { Console::None };
        Self {
            has_window: false,
            console,
            sound: None,
            has_screen,
            card: wanted_sound(options, has_screen),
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
