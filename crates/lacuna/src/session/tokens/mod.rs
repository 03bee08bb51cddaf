//! `--token`: has the monitor open the keys, and settles where their uses are told.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lacuna_monitor::console::undo_guest_modes;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::token::{STREAM_PORTS, Token, TokenConfig, times};

use super::passphrase::PassphraseAsker;
use crate::config::TokenOptions;
use crate::host::image::open_quietly;
use crate::process::MonitorProcess;
use crate::ui::message::{harmless, say};
use crate::ui::{queue, terminal};

/// Its file's name, and a number if an earlier token has that.
fn name(path: &Path, earlier: &[Token]) -> String {
    let plain = harmless(&path.file_name().unwrap_or_default().to_string_lossy());
    let names = [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}-{number}")));
    let mut free = names.filter(|name| earlier.iter().all(|token| token.name != *name));
    free.next().unwrap_or_default()
}

fn notice_output(has_terminal: bool) -> io::Result<Descriptor> {
    if has_terminal { terminal::open_for_another() } else { Descriptor::copy_of(io::stderr()) }
}

/// `has_terminal` is whether the session may ask there.
pub fn open(
    config: &TokenOptions,
    monitor: &MonitorProcess,
    has_window: bool,
    has_terminal: bool,
) -> Result<TokenConfig> {
    ensure!(
        !config.token_ask || has_window || has_terminal,
        "--token-ask needs a window or a terminal to ask on"
    );
    let mut list = Vec::new();
    for path in &config.token {
        let file = open_quietly(path)?;
        let mut asker = PassphraseAsker::new(path, monitor, has_window, has_terminal);
        let mut beside = path.clone().into_os_string();
        beside.push("-cert.pub");
        let key = monitor.open_key(file, open_quietly(beside.as_ref()).ok(), || asker.ask());
        let key = key.with_context(|| path.display().to_string())?;
        list.push(Token { name: name(path, &list), key });
    }
    // A window that is not open yet opens for a use, or for a question, that would be seen nowhere else.
    let needs_window = queue::is_in_window() || config.token_ask && !has_terminal;
    Ok(TokenConfig {
        list: MemfdPayload::pack(&list)?,
        certificates: Vec::new(),
        threads: std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(STREAM_PORTS.len()),
        asks_first: config.token_ask,
        notice_output: (!needs_window).then(|| notice_output(has_terminal)).transpose()?,
    })
}

/// Says how often the keys were used. It comes at the end, when the guest can no longer hide the line.
pub fn tell_count(count: u64) {
    let text = format!("the session has used its keys {}", times(count));
    match terminal::open().ok().filter(|_| terminal::can_ask()) {
        Some(mut terminal) => {
            undo_guest_modes(&terminal);
            let _ = write!(terminal, "lacuna: {text}\r\n");
        }
        None => say(&text),
    }
}
