//! Talks to a script or a program by its standard streams.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use lacuna_emulator::JobEvent;
use parking_lot::Mutex;

use crate::patience::{self, Failure, LONGEST_PAUSE};

/// What a process has written to its standard error.
pub type ErrorLog = Arc<Mutex<Vec<u8>>>;
/// Its exit status, or some of its output.
type Progress = ControlFlow<u8, Vec<u8>>;

/// Where a process runs.
pub trait ProcessInput {
    fn send(&self, input: &str) -> Result<()>;
    /// What else may explain a wait that has failed.
    fn diagnostics(&self) -> String {
        String::new()
    }
}

pub struct DrivenProcess<'a> {
    source: Box<dyn ProcessInput + 'a>,
    events: Receiver<Progress>,
    /// Given up once the caller has seen the exit, which is then no surprise to it.
    failure: Option<Arc<Failure>>,
    output: Vec<u8>,
    /// How much of the output earlier expectations used.
    seen: usize,
    errors: ErrorLog,
    status: Option<u8>,
}

#[derive(Debug)]
pub struct Finished {
    pub status: u8,
    pub output: String,
    pub errors: String,
}

impl Finished {
    /// Its output without the last line end, if it has succeeded. An error names the `script`.
    pub fn into_output(self, script: &str) -> Result<String> {
        let Self { status, output, errors } = self;
        ensure!(status == 0, "status {status} from {script}\n{output}{errors}");
        Ok(output.trim_end().into())
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\r', "")
}

impl<'a> DrivenProcess<'a> {
    /// `relay` gets a thread of its own, where it passes on what the process does, up to its exit.
    pub fn new(
        source: impl ProcessInput + 'a,
        errors: ErrorLog,
        relay: impl FnOnce(&(dyn Fn(JobEvent) + Sync)) + Send + 'static,
    ) -> Self {
        let (sender, events) = channel();
        let failure = patience::watch();
        let (watched, said) = (Arc::downgrade(&failure), errors.clone());
        std::thread::spawn(move || {
            relay(&|event| match event {
                JobEvent::Output(bytes) => _ = sender.send(Continue(bytes)),
                JobEvent::Errors(bytes) => said.lock().extend(bytes),
                JobEvent::Exited(status) => {
                    if let Some(failure) = watched.upgrade().filter(|_| status != 0) {
                        let story = format!("status {status}\n{}", text(&said.lock()));
                        failure.get_or_init(|| (Instant::now(), story));
                    }
                    let _dropped = sender.send(Break(status));
                }
            })
        });
        let (source, failure) = (Box::new(source), Some(failure));
        Self { source, events, failure, output: Vec::new(), seen: 0, errors, status: None }
    }

    fn errors(&self) -> String {
        text(&self.errors.lock())
    }

    fn next_event(&self, since: Instant) -> Result<Progress> {
        ensure!(self.status.is_none(), "it has exited");
        loop {
            patience::check(since, Instant::now())?;
            match self.events.recv_timeout(LONGEST_PAUSE) {
                Ok(event) => return Ok(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("its host has ended"),
            }
        }
    }

    pub fn send(&self, input: &str) -> Result<()> {
        self.source.send(input)
    }

    fn advance(&mut self, awaited: &str, since: Instant) -> Result<()> {
        match self.next_event(since) {
            Ok(Continue(bytes)) => self.output.extend(bytes),
            Ok(Break(status)) => (self.status, self.failure) = (Some(status), None),
            Err(cause) => bail!(
                "no {awaited:?} came, since {cause:#}; status {:?}\n--- output\n{}\n--- errors\n{}\n{}",
                self.status,
                text(&self.output).replace('\x1b', "^["),
                self.errors(),
                self.source.diagnostics(),
            ),
        }
        Ok(())
    }

    /// Waits until `find` says how much of the new output it uses, and returns that.
    pub fn take(&mut self, awaited: &str, find: impl Fn(&[u8]) -> Option<usize>) -> Result<&[u8]> {
        let (since, start) = (Instant::now(), self.seen);
        loop {
            if let Some(len) = find(&self.output[start..]) {
                self.seen += len;
                return Ok(&self.output[start..self.seen]);
            }
            self.advance(awaited, since)?;
        }
    }

    /// Waits for some output, and returns what came before it.
    pub fn until(&mut self, awaited: &str) -> Result<String> {
        let find = |fresh: &[u8]| memchr::memmem::find(fresh, awaited.as_bytes());
        let taken = self.take(awaited, |fresh| Some(find(fresh)? + awaited.len()))?;
        Ok(text(&taken[..taken.len() - awaited.len()]))
    }

    /// Waits for a guest's root shell, and prepares it for [`DrivenProcess::ask`].
    pub fn enter_guest(&mut self) -> Result<()> {
        self.until(":~# ")?;
        self.send("stty -echo; dmesg -n 1; ")?;
        self.enter_shell()
    }

    /// The same for a shell that shows no prompt and no echo.
    pub fn enter_shell(&mut self) -> Result<()> {
        self.send("echo '<'ready'>'; while read -r c; do eval \"$c\"; echo \"<end $?>\"; done\n")?;
        self.until("<ready>").map(drop)
    }

    /// Runs a command in the guest, where it must succeed, and returns its output.
    pub fn ask(&mut self, command: &str) -> Result<String> {
        self.send(&format!("{}\n", command.replace('\n', " ")))?;
        let (output, status) = (self.until("<end ")?, self.until(">")?);
        ensure!(status == "0", "status {status} from {command}\n{output}");
        Ok(output.trim().into())
    }

    /// Waits until the script has exited, and everything that it started has closed its output.
    pub fn wait(&mut self) -> Result<u8> {
        let since = Instant::now();
        loop {
            match self.status {
                Some(status) => return Ok(status),
                None => self.advance("exit", since)?,
            }
        }
    }

    pub fn finish(mut self) -> Result<Finished> {
        Ok(Finished { status: self.wait()?, output: text(&self.output), errors: self.errors() })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    struct Nowhere;

    impl ProcessInput for Nowhere {
        fn send(&self, _: &str) -> Result<()> {
            Ok(())
        }
    }

    fn ended_with(status: u8) -> DrivenProcess<'static> {
        let (has_ended, end) = channel();
        let process = DrivenProcess::new(Nowhere, ErrorLog::default(), move |send| {
            send(JobEvent::Errors(b"its last words".into()));
            send(JobEvent::Exited(status));
            has_ended.send(()).unwrap();
        });
        end.recv().map(|()| process).unwrap()
    }

    fn wait_for(seconds: u64) -> Result<()> {
        patience::check(Instant::now(), Instant::now() + Duration::from_secs(seconds))
    }

    #[test]
    fn a_failure_ends_other_waits_within_a_minute_unless_it_was_expected() {
        let _succeeded = ended_with(0);
        assert!(wait_for(600).is_ok());
        let mut failed = ended_with(137);
        assert!(wait_for(30).is_ok());
        let cause = wait_for(50).unwrap_err().to_string();
        assert!(cause.contains("status 137\nits last words"), "{cause}");
        assert_eq!(failed.wait().unwrap(), 137);
        drop(ended_with(1));
        assert!(wait_for(600).is_ok() && wait_for(1201).is_err());
    }
}
