//! Starts the scanner, and sends it requests.

use std::cell::{Cell, RefCell};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, anyhow};
use lacuna_base::frame;

use super::markers::{Counts, Form, Marker};
use super::protocol::{Answer, Greeting, LONGEST_MESSAGE, Place, Request, ScannerFacts};

/// Dropping it ends the scanner, and waits until that has cleaned up.
pub struct ScannerClient {
    pub facts: ScannerFacts,
    used_markers: Cell<usize>,
    streams: RefCell<(ChildStdin, ChildStdout)>,
    _process: Awaited,
}

struct Awaited(Child);

impl Drop for Awaited {
    fn drop(&mut self) {
        let _status = self.0.wait();
    }
}

impl ScannerClient {
    pub fn start(command: &mut Command) -> Result<Self> {
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = Awaited(process.context("cannot ask for root")?);
        let streams = process.0.stdin.take().zip(process.0.stdout.take());
        let (requests, mut answers) = streams.context("the scanner has no streams")?;
        let greeting: Greeting = frame::receive(&mut answers, LONGEST_MESSAGE).map_err(|_| {
            anyhow!("root was not granted; try again with an administrator's password")
        })?;
        Ok(Self {
            facts: greeting.map_err(anyhow::Error::msg)?,
            used_markers: Cell::new(0),
            streams: (requests, answers).into(),
            _process: process,
        })
    }

    /// Some that no experiment has used.
    pub fn new_markers<const N: usize>(&self) -> Result<[Marker; N]> {
        let first = self.used_markers.replace(self.used_markers.get() + N);
        let values = self.facts.markers.get(first..first + N).context("no markers are left")?;
        Ok(std::array::from_fn(|at| Marker { index: first + at, value: values[at] }))
    }

    pub fn ask(&self, request: &Request) -> Result<Counts> {
        let (requests, answers) = &mut *self.streams.borrow_mut();
        let answer: Answer = frame::send(requests, request)
            .and_then(|()| frame::receive(answers, LONGEST_MESSAGE))
            .context("the scanner has ended")?;
        answer.map_err(anyhow::Error::msg)
    }

    pub fn count(&self, place: Place, forms: &[Form]) -> Result<Counts> {
        self.ask(&Request::Count(place, forms.into()))
    }
}
