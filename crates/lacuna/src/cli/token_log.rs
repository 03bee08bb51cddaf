//! `lacuna token log`.

use std::fs::File;
use std::io::Seek;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use lacuna_base::frame;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{AgentSocket, ServiceRequest};
use lacuna_protocol::token::{MAX_LOG_FRAME, TokenLogEntry};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;
use time::UtcDateTime;

use crate::session::registry;
use crate::ui::message::{harmless, print, print_json, say};

#[derive(Serialize)]
struct Row {
    token: String,
    operation: &'static str,
    scheme: &'static str,
    allowed: bool,
    count: u64,
    /// Since 1970.
    first_seconds: u64,
    last_seconds: u64,
}

fn clock(seconds: u64) -> String {
    UtcDateTime::from_unix_timestamp(seconds.cast_signed()).map_or(String::new(), |it| {
        format!("{} {:02}:{:02}:{:02}", it.date(), it.hour(), it.minute(), it.second())
    })
}

impl Row {
    fn of(TokenLogEntry { usage, was_allowed, count, first, last }: TokenLogEntry) -> Self {
        let seconds =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs());
        Self {
            token: usage.token,
            operation: usage.operation.verb(),
            scheme: usage.operation.scheme(),
            allowed: was_allowed,
            count,
            first_seconds: seconds(first),
            last_seconds: seconds(last),
        }
    }

    fn line(&self) -> String {
        let Self { token, operation, scheme, allowed, count, first_seconds, last_seconds } = self;
        let (purpose, outcome) =
            (format!("{operation} ({scheme})"), if *allowed { "used" } else { "refused" });
        let until = (last_seconds.abs_diff(*first_seconds) > 1).then(|| clock(*last_seconds));
        let until = until.map(|it| format!(" (until {it})")).unwrap_or_default();
        let (time, token) = (clock(*first_seconds), harmless(token));
        format!("{time:<21}{outcome:<9}{count:<9}{purpose:<20}{token}{until}\n")
    }
}

pub fn run(id: Option<&str>, json: bool) -> Result<()> {
    let admission = registry::terminal_admission(id)?;
    let agent_socket = AgentSocket::new(admission.agent_socket.into_file()?);
    let mut file = File::from(memfd_create("lacuna-token-log", MemfdFlags::CLOEXEC)?);
    agent_socket.ask(&ServiceRequest::ReadLog(Descriptor::copy_of(&file)?))?.wait()?;
    file.rewind()?;
    let rows: Vec<_> = frame::receive::<Vec<TokenLogEntry>>(file, MAX_LOG_FRAME)?
        .into_iter()
        .map(Row::of)
        .collect();
    if json {
        print_json(&rows)?;
    } else if rows.is_empty() {
        say("the session has used no key");
    } else {
        let lines: String = rows.iter().map(Row::line).collect();
        print(&format!("TIME (UTC)           OUTCOME  TIMES    TO                  KEY\n{lines}"))?;
    }
    Ok(())
}
