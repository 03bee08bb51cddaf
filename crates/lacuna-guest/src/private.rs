//! What `lacuna-agent private` says to the running agent. A later release's command can meet the agent in an old
//! checkpoint, so, as in [`crate::messages`], variants are only ever added, at the end.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::messages::ExecEnvironment;

#[derive(Serialize, Deserialize)]
pub enum PrivateRequest {
    /// Only the folder and the variables of `context` count.
    Start {
        arguments: Vec<OsString>,
        context: ExecEnvironment,
        takes_terminal: bool,
    },
    List,
    Signal {
        child: usize,
        signal: u8,
    },
    Wait(usize),
}

#[derive(Serialize, Deserialize)]
pub enum PrivateReply {
    Started(usize),
    /// The program that asked is now its own copy, in the child.
    InChild,
    Listed(Vec<(usize, PrivateChild)>),
    Done(ChildState),
    Refused(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ChildState {
    /// With the host's number for it, which starts anew in each machine.
    Running(u32),
    Exited(u8),
    /// It was running when the machine was saved or forked, and belongs to another copy of the machine.
    Ended,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PrivateChild {
    pub state: ChildState,
    pub arguments: Vec<OsString>,
}
