//! `lacuna shell`.

use std::ffi::OsString;

use anyhow::Result;
use lacuna_base::wait::Sources;
use lacuna_protocol::agent_service::AgentSocket;

use crate::session::guest_tasks::{AgentWait, Program};
use crate::session::registry;

pub fn run(id: Option<&str>, arguments: Vec<OsString>) -> Result<u8> {
    let admission = registry::terminal_admission(id)?;
    let agent_socket = AgentSocket::new(admission.agent_socket.into_file()?);
    let signals = lacuna_erase::process::catch_ending_signals(Program::signals())?;
    let mut program = Program::start(&agent_socket, arguments, false)?;
    program.agent_wait = Some(AgentWait::brief(admission.access.may_lack_agent));
    loop {
        Sources::new()
            .readable_fd("program", program.source())
            .readable("signal", &signals)
            .wait(None)?;
        let status = match signals.read_signal()? {
            Some(signal) => program.signal(signal.ssi_signo.try_into()?),
            None => program.handle_event()?,
        };
        if let Some(status) = status {
            return Ok(status);
        }
    }
}
