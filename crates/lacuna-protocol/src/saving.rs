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
pub struct Run {
    pub first: u64,
    pub count: u64,
    pub in_file: u64,
}

impl From<[u64; 3]> for Run {
    fn from([first, count, in_file]: [u64; 3]) -> Self {
        Self { first, count, in_file }
    }
}

impl From<Run> for [u64; 3] {
    fn from(run: Run) -> Self {
        [run.first, run.count, run.in_file]
    }
}

impl Run {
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
pub struct Layer {
    pub file: Descriptor,
    pub runs: MemfdPayload<Vec<Run>>,
}

/// What makes a machine one that can be saved.
#[derive(Serialize, Deserialize)]
pub struct Public {
    pub socket: Descriptor,
    /// The warden's description of the machine, which goes into each checkpoint unread.
    pub facts: MemfdPayload<Vec<u8>>,
    pub processor: Processor,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Processor {
    #[default]
    Host,
    /// Only what every x86-64-v2 of the host's vendor has.
    Baseline,
}

#[derive(Serialize, Deserialize)]
pub struct Restore {
    pub checkpoint: Descriptor,
    /// The warden has given the kernel module's session a base, which holds the guest's RAM.
    pub has_base: bool,
    /// The file is a fork's, in RAM, and nobody needs it after the restore.
    pub is_disposable: bool,
}

/// Each comes with a link for its answer.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by `()`.
    Save { file: Descriptor, when: Moment },
    /// Answered by [`Frozen`].
    Freeze,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Moment {
    Now,
    /// Once the guest's system is up, or has printed these words, and is at rest.
    Ready {
        words: Option<Vec<u8>>,
        patience: Duration,
    },
}

/// A primary, as it was at one moment.
#[derive(Serialize, Deserialize)]
pub struct Frozen {
    /// The file lacks the RAM that `base` has, and the disks' blocks.
    pub checkpoint: Descriptor,
    pub base: Option<Descriptor>,
    /// Of each disk, the lowest first.
    pub layers: Vec<Vec<Layer>>,
    pub steps: Vec<(String, Duration)>,
}

pub type RequestWithReply = (Request, Descriptor);

pub struct CheckpointSocket(pub Link<RequestWithReply, ()>);

impl CheckpointSocket {
    pub fn new(socket: Descriptor) -> io::Result<Self> {
        Ok(Self(Link::new(socket.into_file()?.into())))
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> io::Result<Pending<T>> {
        let (link, theirs) = Link::pair()?;
        self.0.send(&(request, Descriptor::new(theirs))).map_err(|_| ended())?;
        Ok(Pending(link))
    }

    pub fn save(&self, file: Descriptor, when: Moment) -> io::Result<Pending<()>> {
        self.ask(Request::Save { file, when })
    }

    pub fn freeze(&self) -> io::Result<Frozen> {
        self.ask(Request::Freeze)?.wait()
    }
}

fn ended() -> io::Error {
    io::Error::other("the machine ended before it was saved")
}

pub struct Pending<T>(pub Link<(), Result<T, String>>);

impl<T: DeserializeOwned> Pending<T> {
    pub fn wait(&self) -> io::Result<T> {
        self.0.receive()?.ok_or_else(ended)?.map_err(io::Error::other)
    }
}

/// Sends the answer to a request. Whoever asked may have gone, which is no error.
pub fn answer<T: Serialize>(link: Descriptor, outcome: Result<T, String>) {
    let _ = link.into_file().and_then(|it| Link::<_, ()>::new(it.into()).send(&outcome));
}
