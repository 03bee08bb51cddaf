//! `lacuna list`, `lacuna stop` and `lacuna switch`.

use anyhow::{Result, ensure};
use lacuna_base::wait::{PollFlags, until_ready};
use rustix::process::{Signal, pidfd_send_signal};

use crate::config::DataSize;
use crate::session::registry::{ListedRole, RunningSession, STOP, SWITCH, choose};
use crate::ui::message::{harmless, print, print_json, say};

fn row(session: &RunningSession) -> String {
    let Some(details) = &session.details else {
        return format!("{:<10}{:<9}not answering\n", session.id, session.pid);
    };
    let seconds = details.uptime_seconds;
    let name = [&details.guest, &details.image, &details.program];
    format!(
        "{:<10}{:<9}{:<10}{:<11}{:<6}{:<12} {:<13}{}{}{}\n",
        session.id,
        session.pid,
        format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        DataSize { mib: details.memory_mib }.to_string(),
        details.cpus,
        details.network.as_deref().unwrap_or("?"),
        details.level.map_or("?".into(), |level| level.label().to_lowercase()),
        harmless(name.into_iter().flatten().next().map_or("starter guest", String::as_str)),
        match details.kind {
            ListedRole::Private | ListedRole::Gateway => "",
            ListedRole::Child => " (a private child)",
            ListedRole::Primary => " (a primary: not private)",
            ListedRole::Checkpoint => " (a checkpoint in the making: not private)",
        },
        if details.emulated { " (emulated)" } else { "" },
    )
}

pub fn list(json: bool) -> Result<()> {
    let sessions = RunningSession::all()?;
    if json {
        print_json(&sessions)?;
    } else if sessions.is_empty() {
        say("no session is running");
    } else {
        let rows: String = sessions.iter().map(row).collect();
        print(&format!(
            "ID        PID      UPTIME    MEMORY     CPUS  NETWORK      LEVEL        GUEST\n{rows}"
        ))?;
    }
    Ok(())
}

pub fn switch(id: Option<&str>) -> Result<()> {
    for RunningSession { id, details, process, .. } in choose(id, false, "")? {
        ensure!(
            details.is_none_or(|it| it.usb_input),
            "session {id} was not started with --input usb"
        );
        pidfd_send_signal(process, SWITCH)?;
    }
    Ok(())
}

/// Returns once the wardens have exited, which they do after the wipe.
pub fn stop(id: Option<&str>, all: bool) -> Result<()> {
    let sessions = choose(id, all, ", or --all")?;
    for session in &sessions {
        // One that has just ended by itself needs no signal.
        let _ = [STOP, Signal::CONT].map(|signal| pidfd_send_signal(&session.process, signal));
    }
    for session in &sessions {
        until_ready(&session.process, PollFlags::IN, None)?;
    }
    ensure!(!all || RunningSession::find()?.1.is_empty(), "not every session is stopped");
    Ok(())
}
