//! Settles where a session's screen, console and sound go.

use anyhow::{Result, ensure};
use lacuna_protocol::Streams;

use crate::host::display::WindowSystem;
use crate::launcher;
use crate::options::{Audio, Display, Input};
use crate::run::System;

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
}

impl Peripherals {
    pub fn choose(system: System) -> Result<Self> {
        let options = system.options();
        let has_display = options.in_emulated_host || WindowSystem::of_host().is_some();
        let has_window = options.display.map_or(has_display, |display| display == Display::Window);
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
        let sound = match options.audio {
            None => has_window.then_some(Streams::Out),
            Some(Audio::None) => None,
            Some(Audio::Out) => Some(Streams::Out),
            Some(Audio::Duplex) => Some(Streams::Duplex),
        };
        let console = match system {
            System::Guest(_) if options.console || !has_window => Console::Streams,
            System::Host(_) if options.console => Console::Errors,
            _ => Console::None,
        };
        Ok(Self { has_window, console, sound })
    }

    /// What a Linux kernel's command line says to write to the console that the user sees.
    pub fn linux_console(self) -> &'static str {
        if self.console == Console::Streams { "console=ttyS0" } else { "console=tty0" }
    }
}
