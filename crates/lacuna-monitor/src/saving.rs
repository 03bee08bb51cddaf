//! Saves and freezes a public machine.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use lacuna_erase::{PrivateMemory, to_usize};
use lacuna_net::NetworkBackend;
use lacuna_protocol::guest::READY;
use lacuna_protocol::saving::{
    self, CheckpointRequest, FrozenMachine, RequestWithReply, SaveMoment, SavingConfig,
};
use lacuna_protocol::{Descriptor, Link};
use lacuna_vmm::VirtualMachine;
use lacuna_vmm::checkpoint::{PIECE, Section, Writer};
use nix::time::ClockId;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::media::PublicDisk;
use crate::network::Counted;
use crate::readiness::{Readiness, SAMPLE_PERIOD, Sample, Stage, Transcript};

/// A request to save the machine once it is ready.
struct Waiting {
    file: File,
    reply: Descriptor,
    words: Option<Vec<u8>>,
    readiness: Readiness,
    next_sample: Instant,
    deadline: Instant,
}

pub struct Saver {
    socket: Option<Link<(), RequestWithReply>>,
    facts: Vec<u8>,
    memory: &'static PrivateMemory,
    disks: Vec<PublicDisk>,
    transcript: Arc<Mutex<Transcript>>,
    frames: Arc<AtomicU64>,
    waiting: Option<Waiting>,
}

fn answer<T: serde::Serialize>(reply: Descriptor, outcome: Result<T>) {
    saving::answer(reply, outcome.map_err(|error| format!("{error:#}")));
}

/// Times the steps of a fork.
struct Stopwatch(Instant, Vec<(String, Duration)>);

impl Stopwatch {
    fn lap(&mut self, step: &str) {
        let since = std::mem::replace(&mut self.0, Instant::now());
        self.1.push((step.into(), self.0 - since));
    }
}

impl Saver {
    pub fn new(
        config: SavingConfig,
        memory: &'static PrivateMemory,
        disks: Vec<PublicDisk>,
    ) -> Result<Self> {
        let socket = Link::new(config.socket.into_file()?.into());
        let facts = config.facts.unpack()?;
        Ok(Self {
            socket: Some(socket),
            facts,
            memory,
            disks,
            transcript: Arc::default(),
            frames: Arc::default(),
            waiting: None,
        })
    }

    pub fn transcript(&self) -> Arc<Mutex<Transcript>> {
        self.transcript.clone()
    }

    pub fn watch(&self, network: Box<dyn NetworkBackend>) -> Box<dyn NetworkBackend> {
        Box::new(Counted { network, frames: self.frames.clone() })
    }

    /// Readable when [`Saver::serve_request`] has a request to serve.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// When [`Saver::check_readiness`] is next due.
    pub fn due(&self) -> Option<Instant> {
        self.waiting.as_ref().map(|waiting| waiting.next_sample)
    }

    /// An error ends the session. A save that fails is only reported to whoever asked for it.
    pub fn serve_request(&mut self, machine: &mut VirtualMachine) -> Result<()> {
        let Some((request, reply)) = self.socket.as_ref().map(Link::receive).transpose()?.flatten()
        else {
            self.socket = None;
            return Ok(());
        };
        match request {
            CheckpointRequest::Save { file, when: SaveMoment::Now } => {
                self.save(machine, file.into_file()?, reply)?
            }
            CheckpointRequest::Save { file, when: SaveMoment::Ready { words, patience } } => {
                let file = file.into_file()?;
                let readiness = Readiness::default();
                let now = Instant::now();
                let next_sample = now;
                let deadline = now + patience;
                self.waiting =
                    Some(Waiting { file, reply, words, readiness, next_sample, deadline });
            }
            CheckpointRequest::Freeze => {
                let mut watch = Stopwatch(Instant::now(), Vec::new());
                machine.halt();
                watch.lap("stop");
                let frozen = self.freeze(machine, &mut watch);
                machine.resume()?;
                watch.lap("resume");
                answer(reply, frozen.map(|frozen| FrozenMachine { steps: watch.1, ..frozen }));
            }
        }
        Ok(())
    }

    pub fn check_readiness(&mut self, machine: &mut VirtualMachine) -> Result<()> {
        let at = Instant::now();
        let Some(mut waiting) = self.waiting.take_if(|it| it.next_sample <= at) else {
            return Ok(());
        };
        let stage = match &waiting.words {
            Some(words) if self.transcript.lock().has(words) => Stage::HasSaidWords,
            None if machine.board().has_system() => Stage::HasSystem,
            _ => Stage::Booting,
        };
        let requests: u64 = self.disks.iter().map(PublicDisk::requests).sum();
        let activity =
            requests + self.frames.load(Ordering::Relaxed) + self.transcript.lock().len();
        let processor_time = ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into();
        if waiting.readiness.is_reached(Sample { at, processor_time, activity }, stage) {
            self.save(machine, waiting.file, waiting.reply)?;
        } else if at > waiting.deadline {
            let cause = match waiting.words {
                Some(words) if words == READY.as_bytes() => "the guest has not finished booting",
                Some(_) => "the guest has not printed the words of --until on its serial port",
                None => "the guest has not come to rest; name words that it prints with --until",
            };
            answer::<()>(waiting.reply, Err(anyhow!("{cause}; --console shows what it does")));
        } else {
            self.waiting = Some(Waiting { next_sample: at + SAMPLE_PERIOD, ..waiting });
        }
        Ok(())
    }

    fn save(&self, machine: &mut VirtualMachine, file: File, reply: Descriptor) -> Result<()> {
        machine.halt();
        let write = || {
            let state = machine.save()?;
            let mut writer = Writer::new(file)?;
            let ram = self.write_ram(machine, &mut writer)?;
            let disks = self.disks.iter().map(|disk| disk.write_to(&mut writer));
            let disks = disks.collect::<Result<_>>()?;
            writer.finish(self.facts.clone(), state, ram, disks)
        };
        answer(reply, write().context("cannot write the checkpoint"));
        machine.resume()
    }

    fn write_ram(&self, machine: &VirtualMachine, writer: &mut Writer) -> Result<Section> {
        let mut buffer = vec![0; PIECE];
        let mut offset = 0;
        while let Some(data) = self.memory.next_guest_data(offset)? {
            offset = data.start;
            while offset < data.end {
                // No piece crosses the gap in the guest's addresses.
                let end = (offset + 1).next_multiple_of(PIECE as u64).min(data.end);
                let piece = &mut buffer[..to_usize(end - offset)];
                machine.read_ram(offset, piece)?;
                writer.add_unless_zeros(offset, piece)?;
                offset = end;
            }
        }
        Ok(writer.end_section())
    }

    fn freeze(&self, machine: &VirtualMachine, watch: &mut Stopwatch) -> Result<FrozenMachine> {
        let state = machine.save()?;
        watch.lap("state");
        let layers = self.disks.iter().map(PublicDisk::freeze).collect::<Result<_>>()?;
        watch.lap("disks");
        let file = File::from(memfd_create("lacuna-fork", MemfdFlags::CLOEXEC)?);
        let mut writer = Writer::new(file.try_clone()?)?;
        let base = self.memory.freeze()?;
        let ram = match base {
            Some(_) => writer.end_section(),
            None => self.write_ram(machine, &mut writer)?,
        };
        writer.finish(self.facts.clone(), state, ram, Vec::new())?;
        watch.lap("memory");
        let checkpoint = Descriptor::new(file);
        let base = base.map(|it| Descriptor::new(it.0));
        Ok(FrozenMachine { checkpoint, base, layers, steps: Vec::new() })
    }
}
