//! What the user is told as a session starts.

use std::io::IsTerminal;

use super::System;
use crate::cli::options::{Input, Role};
use crate::host::image::Chain;
use crate::host::scratch::Scratch;
use crate::plan::levels::{self, Finding};
use crate::plan::peripherals::{Console, Peripherals};
use crate::ui::message::say;

pub fn introduce(
    system: System,
    peripherals: Peripherals,
    findings: &[Finding],
    chains: &[Chain],
    scratch: Option<&Scratch>,
) {
    let options = system.options();
    if let Some(scratch) = scratch.filter(|scratch| scratch.fell_back) {
        say(&format!(
            "no disk is writable, so the guest's writes take RAM, in the tmpfs {}; --scratch DIR chooses a folder",
            scratch.place
        ));
    }
    for path in chains.iter().flat_map(Chain::losing_access_time) {
        say(&format!(
            "{} is another user's, so its access time may show that it was used",
            path.display()
        ));
    }
    let summary = levels::summary(findings);
    let escape = match peripherals {
        _ if system.runs_program() => "",
        Peripherals { has_window: true, .. } => {
            " Ctrl+Alt+Shift+Backspace in the window ends the session."
        }
        // Its prompt was printed before it was saved.
        Peripherals { console: Console::Streams, .. }
            if options.origin.is_some() && std::io::stdin().is_terminal() =>
        {
            " Press Enter for a prompt; Ctrl-] twice ends the session."
        }
        _ if std::io::stdin().is_terminal() => " Ctrl-] twice ends the session.",
        _ => "",
    };
    let whose = if options.role.is_child() { "in this child, " } else { "" };
    say(&match options.role {
        Role::Template { .. } => "booting; the machine is saved once it is ready".into(),
        Role::Primary => format!(
            "this primary is NOT PRIVATE. In it, `lacuna-agent private` forks a private child. Its disk's writes end with it, unless `lacuna checkpoint create NAME --of` saves them.{escape}"
        ),
        _ if options.emulate => format!("{whose}--emulate gives no privacy: {summary}.{escape}"),
        _ => format!("{whose}not sealed: {summary} (see `lacuna doctor`).{escape}"),
    });
    if options.hardware.input == Some(Input::Usb) {
        let helper = if options.hardware.vfio.is_empty() {
            ""
        } else {
            " (on an assigned controller, through the guest's lacuna-agent)"
        };
        let way = if peripherals.has_window {
            "Left Ctrl + Left Alt in the window"
        } else {
            "`lacuna switch`"
        };
        say(&format!(
            "{way} hands the USB keyboard and mouse to the session; Left Ctrl + Left Alt{helper}, or `lacuna switch`, gives them back"
        ));
    }
}
