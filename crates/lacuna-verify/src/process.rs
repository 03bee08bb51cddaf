//! Talks to a script or a program by its standard streams.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use lacuna_emulator::Event;

/// How long a step may take. It is only there to end one that hangs.
pub const PATIENCE: Duration = Duration::from_secs(1200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Where a process runs.
pub trait Source {
    fn send(&self, input: &str) -> Result<()>;
    /// Gives up once the time that a step may take has passed.
    fn next_event(&mut self, waited: Duration) -> Result<Event>;
}

pub struct Process<'a> {
    source: Box<dyn Source + 'a>,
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

pub fn wait_until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let since = Instant::now();
    while !is_so()? {
        ensure!(since.elapsed() < PATIENCE, "it never came true that {what}");
        // Looking takes processor time from the emulator, so a long wait looks less often.
        std::thread::sleep((since.elapsed() / 20).clamp(Duration::from_millis(100), LONGEST_PAUSE));
    }
    Ok(())
}

impl<'a> Process<'a> {
    pub fn new(source: impl Source + 'a) -> Self {
        let source = Box::new(source);
        Self { source, output: Vec::new(), seen: 0, errors: Vec::new(), status: None }
    }

    pub fn send(&self, input: &str) -> Result<()> {
        self.source.send(input)
    }

    fn advance(&mut self, awaited: &str, since: Instant) -> Result<()> {
        match self.status.is_none().then(|| self.source.next_event(since.elapsed())) {
            Some(Ok(Event::Output(bytes))) => self.output.extend(bytes),
            Some(Ok(Event::Errors(bytes))) => self.errors.extend(bytes),
            Some(Ok(Event::Exited(status))) => self.status = Some(status),
            trouble => bail!(
                "no {awaited:?} came; status {:?}\n--- output\n{}\n--- errors\n{}\n--- {}",
                self.status,
                text(&self.output).replace('\x1b', "^["),
                text(&self.errors),
                trouble.and_then(Result::err).map(|it| format!("{it:#}")).unwrap_or_default(),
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

    /// Waits for a guest's root shell, and prepares it for [`Process::ask`].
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
        Ok(Finished {
            status: self.wait()?,
            output: text(&self.output),
            errors: text(&self.errors),
        })
    }
}
