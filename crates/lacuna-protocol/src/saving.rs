//! Saving and restoring a machine. Only a public one's monitor has a socket for these requests.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::agent_service::MemfdPayload;
use crate::{Descriptor, Link};

/// Blocks of 4 KiB that follow each other on a disk or in RAM, and in a file. A checkpoint can have millions, so
/// they are stored without their fields' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
pub struct BlockRun {
    pub first: u64,
    pub count: u64,
    pub in_file: u64,
}

impl From<[u64; 3]> for BlockRun {
    fn from([first, count, in_file]: [u64; 3]) -> Self {
        Self { first, count, in_file }
    }
}

impl From<BlockRun> for [u64; 3] {
    fn from(run: BlockRun) -> Self {
        [run.first, run.count, run.in_file]
    }
}

impl BlockRun {
    /// Adds it to the list, as part of the last run if it continues that.
    pub fn append_to(self, runs: &mut Vec<Self>) {
        match runs.last_mut() {
            Some(last)
                if (last.first + last.count, last.in_file + last.count)
                    == (self.first, self.in_file) =>
            {
                last.count += self.count
            }
            _ => runs.push(self),
        }
    }
}

/// Blocks that take the place of an image's. They are public, and never change.
#[derive(Serialize, Deserialize)]
pub struct LayerFile {
    pub file: Descriptor,
    pub runs: MemfdPayload<Vec<BlockRun>>,
}

/// What makes a machine one that can be saved.
#[derive(Serialize, Deserialize)]
pub struct SavingConfig {
    pub socket: Descriptor,
    /// The warden's description of the machine, which goes into each checkpoint unread.
    pub facts: MemfdPayload<Vec<u8>>,
    pub processor: CpuModel,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuModel {
    #[default]
    Host,
    /// Only what every x86-64-v2 of the host's vendor has.
    Baseline,
}

#[derive(Serialize, Deserialize)]
pub struct RestoreConfig {
    pub checkpoint: Descriptor,
    /// The warden has given the kernel module's session a base, which holds the guest's RAM.
    pub has_base: bool,
    /// The file is a fork's, in RAM, and nobody needs it after the restore.
    pub is_disposable: bool,
}

/// Each comes with a link for its answer.
#[derive(Serialize, Deserialize)]
pub enum CheckpointRequest {
    /// Answered by `()`.
    Save { file: Descriptor, when: SaveMoment },
    /// Answered by [`FrozenMachine`].
    Freeze,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum SaveMoment {
    Now,
    /// Once the guest's system is up, or has printed these words, and is at rest.
    Ready {
        words: Option<Vec<u8>>,
        patience: Duration,
    },
}

/// A primary, as it was at one moment.
#[derive(Serialize, Deserialize)]
pub struct FrozenMachine {
    /// The file lacks the RAM that `base` has, and the disks' blocks.
    pub checkpoint: Descriptor,
    pub base: Option<Descriptor>,
    /// Of each disk, the lowest first.
    pub layers: Vec<Vec<LayerFile>>,
    pub steps: Vec<(String, Duration)>,
}

pub type RequestWithReply = (CheckpointRequest, Descriptor);

pub struct CheckpointSocket(pub Link<RequestWithReply, ()>);

impl CheckpointSocket {
    pub fn new(socket: Descriptor) -> io::Result<Self> {
        Ok(Self(Link::new(socket.into_file()?.into())))
    }

    fn ask<T: DeserializeOwned>(&self, request: CheckpointRequest) -> io::Result<PendingAnswer<T>> {
        let (link, theirs) = Link::pair()?;
        self.0.send(&(request, Descriptor::new(theirs))).map_err(|_| ended())?;
        Ok(PendingAnswer(link))
    }

    pub fn save(&self, file: Descriptor, when: SaveMoment) -> io::Result<PendingAnswer<()>> {
        self.ask(CheckpointRequest::Save { file, when })
    }

    pub fn freeze(&self) -> io::Result<FrozenMachine> {
        self.ask(CheckpointRequest::Freeze)?.wait()
    }
}

/// The error of a request that got no answer. The machine's own ending says why.
pub fn ended() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the machine ended before it was saved")
}

pub fn is_unanswered(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionAborted
}

pub struct PendingAnswer<T>(pub Link<(), Result<T, String>>);

impl<T: DeserializeOwned> PendingAnswer<T> {
    pub fn wait(&self) -> io::Result<T> {
        self.0.receive()?.ok_or_else(ended)?.map_err(io::Error::other)
    }
}

/// Sends the answer to a request. Whoever asked may have gone, which is no error.
pub fn answer<T: Serialize>(link: Descriptor, outcome: Result<T, String>) {
    let _ = link.into_file().and_then(|it| Link::<_, ()>::new(it.into()).send(&outcome));
}
