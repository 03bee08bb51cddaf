//! What the user is told as a session starts.

use std::io::IsTerminal;

use lacuna_protocol::StartNotice;

use crate::config::{Role, SessionConfig};
use crate::host::scratch::ScratchFile;
use crate::plan::{Console, Peripherals, Plan, levels};
use crate::ui::message::{harmless, say};
use crate::ui::queue::shortened;

/// More would not fit the window.
const MOST_REASONS: usize = 3;

pub fn start_notice(config: &SessionConfig, is_restored: bool) -> StartNotice {
    let activity = match config.role {
        Role::Child { .. } => "Starting from a copy of the primary.",
        _ if is_restored => "Starting from a checkpoint.",
        _ if config.exec().is_some() => "Starting the program's display.",
        _ if config.has_documents() => {
            "Booting the desktop guest, which then opens what you chose."
        }
        _ if config.is_desktop_guest() => "Booting the desktop guest.",
        _ => "Booting the guest, which has shown no picture yet.",
    };
    let reasons = config.boot_reasons.iter().take(MOST_REASONS).map(|it| shortened(&harmless(it)));
    StartNotice {
        lines: [activity.into()].into_iter().chain(reasons).collect(),
        awaits_desktop: config.is_desktop_guest() && !is_restored,
    }
}

pub fn introduce(
    config: &SessionConfig,
    plan: &Plan,
    is_restored: bool,
    scratch: Option<&ScratchFile>,
) {
    if config.is_helper() {
        return;
    }
    let peripherals = plan.machine.peripherals;
    if let Some(scratch) = scratch.filter(|scratch| scratch.fell_back) {
        say(&format!(
            "no disk is writable, so the guest's writes take RAM, in the tmpfs {}; --scratch DIR chooses a folder",
            scratch.place
        ));
    }
    let summary = levels::summary(&plan.levels);
    let escape = match peripherals {
        _ if config.runs_program() => "",
        _ if config.is_direct() => " Ctrl+Alt+Shift+Backspace ends the session.",
        Peripherals { has_window: true, .. } => {
            " Ctrl+Alt+Shift+Backspace in the window ends the session."
        }
        // A restored guest printed its prompt before it was saved.
        Peripherals { console: Console::Streams, .. }
            if is_restored && std::io::stdin().is_terminal() =>
        {
            " Press Enter for a prompt; Ctrl-] twice ends the session."
        }
        _ if config.is_safe_copy() => "",
        _ if std::io::stdin().is_terminal() => " Ctrl-] twice ends the session.",
        _ => "",
    };
    let whose = if config.role.is_child() { "in this child, " } else { "" };
    say(&match config.role {
        Role::Template { .. } => "booting; the machine is saved once it is ready".into(),
        Role::Primary { .. } => format!(
            "this primary is NOT PRIVATE. In it, `lacuna-agent private` forks a private child. Its disk's writes end with it, unless `lacuna checkpoint create NAME --of` saves them.{escape}"
        ),
        _ if config.emulate => format!("{whose}--emulate gives no privacy: {summary}.{escape}"),
        _ if summary.is_empty() => format!("{whose}every channel is sealed.{escape}"),
        _ => format!("{whose}not sealed: {summary} (see `lacuna doctor`).{escape}"),
    });
    if plan.machine.input_sealing.is_some() && !config.is_direct() {
        say(
            "Left Ctrl + Left Alt in the window hands the keyboard and the pointer to the session, and gives them back",
        );
    }
    if config.hardware.has_usb_input() {
        let helper = if config.hardware.vfio.is_empty() {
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
