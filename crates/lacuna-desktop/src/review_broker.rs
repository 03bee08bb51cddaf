//! The review broker's process. It has the user's files, and so runs no driver, has no display, and parses nothing
//! but in safe Rust.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};
use lacuna_erase::process;
use lacuna_files::review::{Destinations, broker};
use lacuna_protocol::ReviewBrokerConfig;
use lacuna_protocol::agent_service::AgentSocket;

use crate::warden::WardenConnection;

const STACK: usize = 512 << 10;

/// Returns only if it cannot start.
pub fn run(config: ReviewBrokerConfig, warden: &WardenConnection) -> Result<()> {
    let ReviewBrokerConfig { memory, stream, destinations, agent_socket } = config;
    rustix::thread::set_name(c"lacuna-review")?;
    let memory = memory.adopt().context("cannot move into private memory")?;
    rustix::thread::set_no_new_privs(true)?;
    memory.cover_thread().context("cannot join the kernel module's session")?;
    let stream = Arc::new(UnixStream::from(OwnedFd::from(stream.into_file()?)));
    let destinations = Destinations::from_shared(destinations)?;
    let agent_socket = AgentSocket::new(agent_socket.into_file()?);
    let worker = lacuna_erase::thread::spawn(memory, STACK, {
        let stream = stream.clone();
        move || {
            let covered = memory.cover_thread();
            let _ended = covered.and_then(|()| broker::serve(&stream, destinations, &agent_socket));
            let _ = stream.shutdown(Shutdown::Both);
        }
    })?;
    // This thread's stack is ordinary memory, so it only waits, and wipes.
    warden.wait(drop);
    let _ = stream.shutdown(Shutdown::Both);
    drop(worker);
    process::wipe_and_exit(memory)
}
