//! A primary's children. Each is a session of its own, with a warden of its own.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use lacuna_protocol::agent_service::{AgentSocket, ServiceRequest};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::termios::{QueueSelector, tcflush};

use crate::session::registry::STOP;
use crate::ui::message::say;

/// Dropping it ends them, and waits for their wipes. So does the end of the thread that started them.
pub struct ChildSessions {
    agent_socket: Arc<AgentSocket>,
    /// The ID of the primary's session.
    primary: String,
    living: BTreeMap<u32, (OwnedFd, JoinHandle<()>)>,
}

fn report_end(agent_socket: &AgentSocket, child: u32, status: u8) {
    let _ended =
        agent_socket.ask(&ServiceRequest::ChildEnded { child, status }).and_then(|it| it.wait());
}

fn wait(mut process: Child, takes_terminal: bool) -> u8 {
    let status = process.wait().ok().and_then(lacuna_protocol::guest::exit_code);
    if takes_terminal {
        // What was typed for the child must not reach the primary.
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    }
    status.unwrap_or(1)
}

impl ChildSessions {
    pub fn new(agent_socket: Arc<AgentSocket>, primary: &str) -> Self {
        Self { agent_socket, primary: primary.into(), living: BTreeMap::new() }
    }

    pub fn fork(&mut self, child: u32, takes_terminal: bool) {
        self.living.retain(|_, (_, waiter)| !waiter.is_finished());
        if let Err(error) = self.start(child, takes_terminal) {
            say(&format!("cannot start a child: {error:#}"));
            report_end(&self.agent_socket, child, 1);
        }
    }

    fn start(&mut self, child: u32, takes_terminal: bool) -> Result<()> {
        let process = Command::new(std::env::current_exe()?)
            .args(["run-child", &self.primary])
            .args(takes_terminal.then_some("--takes-terminal"))
            .stdin(if takes_terminal { Stdio::inherit() } else { Stdio::null() })
            .spawn()?;
        let handle = pidfd_open(Pid::from_child(&process), PidfdFlags::empty())?;
        let agent_socket = self.agent_socket.clone();
        let waiter =
            thread::spawn(move || report_end(&agent_socket, child, wait(process, takes_terminal)));
        self.living.insert(child, (handle, waiter));
        Ok(())
    }

    /// Its warden passes the signal on to its command, but must live to wipe.
    pub fn signal(&self, child: u32, signal: u8) {
        let signal = Signal::from_named_raw(signal.into())
            .map(|it| if it == Signal::KILL { STOP } else { it });
        let _ended = self
            .living
            .get(&child)
            .zip(signal)
            .map(|((it, _), signal)| pidfd_send_signal(it, signal));
    }
}

impl Drop for ChildSessions {
    fn drop(&mut self) {
        self.living.values().for_each(|(process, _)| _ = pidfd_send_signal(process, STOP));
        std::mem::take(&mut self.living).into_values().for_each(|(_, waiter)| drop(waiter.join()));
    }
}
