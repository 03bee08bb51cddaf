//! Carries the descriptors above 2 of `lacuna exec`'s program, each as a job of its own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use anyhow::{Context, Result};
use lacuna_base::wait::{self, PollFlags};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{
    AgentSocket, MemfdPayload, PendingRequest, ServiceReply, ServiceRequest,
};
use lacuna_protocol::guest::descriptors::{
    AGENT_PATH, CARRY, FIRST_PIECE, PEEK, READ, WITH, WRITE,
};
use lacuna_protocol::guest::{JobControl, JobSpec};
use rustix::fs::OFlags;
use rustix::pipe::{SpliceFlags, splice, tee};

use crate::host::exec::inherited::Passage;
use crate::ui::terminal::{nowhere, own_copy};

#[derive(Default)]
pub struct CarriedDescriptors {
    /// Dropping one ends its job.
    inputs: Vec<PendingRequest>,
    outputs: Vec<(RawFd, PendingRequest)>,
}

/// Copies the pipe's first piece, and takes from the pipe only once the program has read that. So a loop that
/// reads its own list from this pipe loses nothing. The bytes never enter this process.
fn feed(pipe: &File, to_guest: &PipeWriter, mut has_read: PipeReader) -> io::Result<()> {
    let flags = SpliceFlags::empty();
    wait::until_ready(pipe, PollFlags::IN, None)?;
    let first @ 1.. = tee(pipe, to_guest, FIRST_PIECE, flags)? else { return Ok(()) };
    has_read.read_exact(&mut [0])?;
    splice(pipe, None, nowhere()?, None, first, flags)?;
    loop {
        wait::until_ready(pipe, PollFlags::IN, None)?;
        wait::until_ready(to_guest, PollFlags::OUT, None)?;
        if splice(pipe, None, to_guest, None, 1 << 20, flags)? == 0 {
            return Ok(());
        }
    }
}

impl CarriedDescriptors {
    /// Returns the command that runs the program with them too.
    pub fn start(
        agent_socket: &AgentSocket,
        descriptors: Vec<(RawFd, Passage)>,
        program: Vec<OsString>,
    ) -> Result<(Self, Vec<OsString>)> {
        let mut carried = Self::default();
        if descriptors.is_empty() {
            return Ok((carried, program));
        }
        let (mut command, null) =
            (Vec::from([AGENT_PATH, WITH].map(OsString::from)), || nowhere().map(Descriptor::new));
        for (number, passage) in descriptors {
            let mut word = OsString::from(number.to_string());
            let start = |mode: &str, input, output| {
                let arguments =
                    [AGENT_PATH, CARRY, &number.to_string(), mode].map(Into::into).into();
                let task = MemfdPayload::pack(&JobSpec { arguments, ..JobSpec::default() })?;
                agent_socket.ask(&ServiceRequest::Run { task, streams: [input, output, null()?] })
            };
            match passage {
                Passage::Path { path, offset, is_writable } => {
                    word.push(format!(":{}:{offset}:", if is_writable { "rw" } else { "r" }));
                    word.push(path);
                }
                Passage::Read(file) => {
                    carried.inputs.push(start(READ, Descriptor::new(file), null()?)?)
                }
                Passage::Pipe(pipe) => {
                    let ((input, to_guest), (has_read, output)) = (io::pipe()?, io::pipe()?);
                    carried.inputs.push(start(
                        PEEK,
                        Descriptor::new(input),
                        Descriptor::new(output),
                    )?);
                    std::thread::Builder::new().spawn(move || feed(&pipe, &to_guest, has_read))?;
                }
                Passage::Write(file) => {
                    carried
                        .outputs
                        .push((number, start(WRITE, null()?, own_copy(file, OFlags::WRONLY)?)?));
                }
            }
            command.push(word);
        }
        Ok((carried, [command, vec!["--".into()], program].concat()))
    }

    /// The program has ended. What it has written still arrives.
    pub fn finish(&mut self) {
        self.inputs.clear();
        for (_, job) in &self.outputs {
            let _ended = job.0.send(&ServiceRequest::ControlJob(JobControl::Quit));
        }
    }

    /// After [`CarriedDescriptors::finish`], `None` once all has arrived.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.outputs.last().map(|(_, job)| job.0.as_fd())
    }

    pub fn handle_event(&mut self) -> Result<()> {
        let Some((number, job)) = self.outputs.last() else { return Ok(()) };
        let reply = job.next_reply().with_context(|| format!("descriptor {number}"))?;
        if !matches!(reply, ServiceReply::Waiting | ServiceReply::Begun) {
            self.outputs.pop();
        }
        Ok(())
    }
}
