//! A program that a test runs outside the lab.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use anyhow::{Result, bail};
use lacuna_emulator::Event;
use lacuna_verify::{PATIENCE, Source};
use rustix::process::{Pid, Signal, kill_process};

use crate::Process;

struct Program {
    child: Child,
    events: Receiver<Event>,
}

/// Dropping the result ends it.
pub fn native_spawn(command: &mut Command) -> Process<'static> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, (sender, events)) = (command.spawn().unwrap(), channel());
    pump(child.stdout.take().unwrap(), Event::Output, sender.clone());
    pump(child.stderr.take().unwrap(), Event::Errors, sender);
    Process(lacuna_verify::Process::new(Program { child, events }))
}

fn pump(mut pipe: impl Read + Send + 'static, event: fn(Vec<u8>) -> Event, sender: Sender<Event>) {
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = pipe.read(&mut buffer) {
            let _ = sender.send(event(buffer[..count].into()));
        }
    });
}

impl Source for Program {
    fn send(&self, input: &str) -> Result<()> {
        crate::process::trace(input);
        Ok(self.child.stdin.as_ref().unwrap().write_all(input.as_bytes())?)
    }

    fn next_event(&mut self, waited: Duration) -> Result<Event> {
        match self.events.recv_timeout(PATIENCE.saturating_sub(waited)) {
            Ok(event) => Ok(event),
            Err(RecvTimeoutError::Timeout) => bail!("time is up"),
            Err(RecvTimeoutError::Disconnected) => {
                Ok(Event::Exited(lacuna_guest::exit_code(self.child.wait()?).unwrap()))
            }
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            let _ = self.child.wait();
        }
        // Its last words may say why the test waited in vain.
        for event in self.events.try_iter() {
            if let (Event::Errors(bytes), true) = (event, std::thread::panicking()) {
                eprint!("{}", String::from_utf8_lossy(&bytes));
            }
        }
    }
}
