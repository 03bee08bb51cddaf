//! What crosses a lane: a virtio-serial port that runs one program at a time.

use std::ffi::OsString;

pub use lacuna_base::frame::{receive, send};
use serde::{Deserialize, Serialize};

/// Linux allows a program 6 MiB of arguments and environment.
pub const LIMIT: usize = 8 << 20;

/// A program to run, as root, in the emulated host.
#[derive(Default, Serialize, Deserialize)]
pub struct JobCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub folder: Option<OsString>,
    pub environment: Vec<(OsString, OsString)>,
}

#[derive(Serialize, Deserialize)]
pub enum JobRequest {
    Start(JobCommand),
    Input(Vec<u8>),
    EndOfInput,
}

#[derive(Serialize, Deserialize)]
pub enum JobEvent {
    Output(Vec<u8>),
    Errors(Vec<u8>),
    /// Sent once both streams have ended. A signal gives 128 plus its number.
    Exited(u8),
}
