//! What `verify` and its scanner, which runs as root, tell each other. No request names bytes to seek, and no answer
//! has bytes that were read.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::markers::{Counts, Form, MARKERS};
use crate::report::ChannelOutcome;

pub const LONGEST_MESSAGE: usize = 64 << 10;

/// The scanner's first message.
pub type Greeting = Result<ScannerFacts, String>;

#[derive(Serialize, Deserialize)]
pub struct ScannerFacts {
    pub markers: [u64; MARKERS],
    /// How it reads RAM.
    pub route: String,
    pub ram_bytes: u64,
    /// Of the areas that it can read.
    pub swap_bytes: u64,
    /// There is swap, and all of it can be read. So what is swapped out must be found there.
    pub reads_all_swap: bool,
    pub unread: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Moves a process into the cgroup that `Reclaim` acts on.
    Enclose(i32),
    /// Compacts the host's memory, and swaps out what it can of the cgroups that were made for these processes.
    Reclaim(Vec<i32>),
    Count(Place, Vec<Form>),
    Record(Vec<ChannelOutcome>),
}

#[derive(Serialize, Deserialize)]
pub enum Place {
    Ram,
    Swap,
    /// The files in a folder that have no name, and that these processes have open.
    UnnamedFiles(PathBuf, Vec<i32>),
}

/// Only `Count` gives counts other than zero.
pub type Answer = Result<Counts, String>;
