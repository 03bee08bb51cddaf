use std::sync::LazyLock;
use std::time::Instant;

use lacuna_emulator::{Event, Job};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Lab;

/// A script that runs in the lab.
pub struct Process<'a> {
    lab: &'a Lab,
    lane: usize,
    job: Job<'a>,
    output: Vec<u8>,
    /// How much of the output earlier expectations used.
    seen: usize,
    errors: Vec<u8>,
    status: Option<u8>,
}

#[derive(Debug)]
pub struct Finished {
    pub status: u8,
    pub output: String,
    pub errors: String,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\r', "")
}

/// The test harness shows these lines when a test fails, or with `--nocapture`.
pub(crate) fn trace(step: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let first_line = step.trim().lines().next().unwrap_or_default();
    eprintln!(
        "[{:6.1}] {:.100}",
        START.elapsed().as_secs_f64(),
        first_line.escape_debug().to_string()
    );
}

impl<'a> Process<'a> {
    pub(crate) fn new(lab: &'a Lab, lane: usize, job: Job<'a>) -> Self {
        Self { lab, lane, job, output: Vec::new(), seen: 0, errors: Vec::new(), status: None }
    }

    pub fn send(&self, input: &str) {
        trace(input);
        self.job.input().unwrap().send(input.as_bytes()).unwrap();
    }

    fn advance(&mut self, awaited: &str, since: Instant) {
        let left = Timespec::try_from(self.lab.patience.saturating_sub(since.elapsed())).unwrap();
        let is_due = self.status.is_none()
            && poll(&mut [PollFd::new(&self.job, PollFlags::IN)], Some(&left)) != Ok(0);
        match is_due.then(|| self.job.next_event()) {
            Some(Ok(Event::Output(bytes))) => self.output.extend(bytes),
            Some(Ok(Event::Errors(bytes))) => self.errors.extend(bytes),
            Some(Ok(Event::Exited(status))) => {
                self.status = Some(status);
                self.lab.free_lanes.lock().push(self.lane);
            }
            trouble => panic!(
                "no {awaited:?} came; status {:?}; {:?}\n--- output\n{}\n--- errors\n{}\n--- the lab's log\n{}",
                self.status,
                trouble.and_then(Result::err),
                text(&self.output).replace('\x1b', "^["),
                text(&self.errors),
                self.lab.log(),
            ),
        }
    }

    /// Waits for some output, and returns what came before it.
    pub fn expect(&mut self, awaited: &str) -> String {
        let since = Instant::now();
        loop {
            let fresh = &self.output[self.seen..];
            if let Some(at) = memchr::memmem::find(fresh, awaited.as_bytes()) {
                self.seen += at + awaited.len();
                return text(&fresh[..at]);
            }
            self.advance(awaited, since);
        }
    }

    /// Waits for a guest's root shell, and prepares it for [`Process::ask`].
    pub fn enter_guest(&mut self) {
        self.expect(":~# ");
        self.send("stty -echo; dmesg -n 1; echo '<'ready'>'; while read -r c; do eval \"$c\"; echo \"<end $?>\"; done\n");
        self.expect("<ready>");
    }

    /// Runs a command in the guest, where it must succeed, and returns its output.
    pub fn ask(&mut self, command: &str) -> String {
        self.send(&format!("{}\n", command.replace('\n', " ")));
        let output = self.expect("<end ");
        assert_eq!(self.expect(">"), "0", "{command}\n{output}");
        output.trim().into()
    }

    /// Waits until the script has exited, and everything that it started has closed its output.
    pub fn wait(&mut self) -> u8 {
        let since = Instant::now();
        loop {
            match self.status {
                Some(status) => return status,
                None => self.advance("exit", since),
            }
        }
    }

    pub fn finish(mut self) -> Finished {
        Finished { status: self.wait(), output: text(&self.output), errors: text(&self.errors) }
    }

    /// Powers the guest off, which must end the script with success.
    pub fn power_off(self) -> Finished {
        self.send("poweroff\n");
        let finished = self.finish();
        assert_eq!(finished.status, 0, "{finished:#?}");
        finished
    }
}
