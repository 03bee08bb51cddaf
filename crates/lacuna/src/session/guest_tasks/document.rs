//! `lacuna open`: the desktop guest shows what was imported, and the session lasts as long as that is open.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Result, anyhow};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{
    AgentSocket, KILLED, MemfdPayload, PendingRequest, ServiceReply, ServiceRequest,
};
use lacuna_protocol::guest::{IMPORTS, JobControl, JobSpec};

use crate::ui::terminal::nowhere;

/// guest-image/desktop/bin/lacuna-open, and its status.
const OPENER: &str = "lacuna-open";
const NOT_THERE: u8 = 66;
const TERMINATED: u8 = 128 + 15;

/// Otherwise an agent that fails at once would keep the warden busy.
const MAX_REOPENINGS: u8 = 20;

pub struct Document {
    client: PendingRequest,
    names: Vec<OsString>,
    reopenings: u8,
}

pub enum ViewerEvent {
    None,
    /// The guest is shutting down, or its agent has failed. The user may still have work on the screen.
    Lost,
    /// The user has closed the window before the viewer started.
    Abandoned,
    Closed(Result<u8>),
}

/// Starts the desktop guest's browser. Dropping the result closes that.
pub fn browse(agent_socket: &AgentSocket, address: &str) -> Result<PendingRequest> {
    let arguments = ["sh", "-c", r#". lacuna-desktop-env; exec firefox-esr "$0""#, address]
        .map(Into::into)
        .into();
    let task = MemfdPayload::pack(&JobSpec { arguments, ..JobSpec::default() })?;
    let streams = [nowhere()?, nowhere()?, nowhere()?].map(Descriptor::new);
    Ok(agent_socket.ask(&ServiceRequest::Run { task, streams })?)
}

impl Document {
    /// What the viewer prints is session data, and goes nowhere.
    pub fn open(agent_socket: &AgentSocket, names: Vec<OsString>) -> Result<Self> {
        let paths = names.iter().map(|name| Path::new(IMPORTS).join(name).into());
        let arguments = std::iter::once(OPENER.into()).chain(paths).collect();
        let task = MemfdPayload::pack(&JobSpec { arguments, is_main: true, ..JobSpec::default() })?;
        let streams = [nowhere()?, nowhere()?, nowhere()?].map(Descriptor::new);
        Ok(Self {
            client: agent_socket.ask(&ServiceRequest::Run { task, streams })?,
            names,
            reopenings: 0,
        })
    }

    /// Asks for the viewer again. It starts once the agent is back, as after a reboot.
    pub fn reopen(&self, agent_socket: &AgentSocket) -> Option<Self> {
        let reopenings = Some(self.reopenings + 1).filter(|count| *count <= MAX_REOPENINGS)?;
        Some(Self { reopenings, ..Self::open(agent_socket, self.names.clone()).ok()? })
    }

    pub fn quit(&self) {
        let _ended = self.client.0.send(&ServiceRequest::ControlJob(JobControl::Quit));
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.client.0.as_fd()
    }

    pub fn handle_event(&self) -> ViewerEvent {
        ViewerEvent::Closed(match self.client.next_reply() {
            Ok(ServiceReply::Exited(0 | TERMINATED | KILLED)) => Ok(0),
            Ok(ServiceReply::Exited(NOT_THERE)) => Err(anyhow!(
                "the file did not reach the guest; it may be too large for the guest's disk"
            )),
            Ok(ServiceReply::Exited(_)) => Err(anyhow!(
                "the guest's program for this file has failed; the file may be damaged"
            )),
            Ok(ServiceReply::Abandoned(_)) => return ViewerEvent::Abandoned,
            Ok(_) => return ViewerEvent::None,
            Err(_) => return ViewerEvent::Lost,
        })
    }
}
