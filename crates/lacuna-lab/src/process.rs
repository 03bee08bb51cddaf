use std::sync::LazyLock;
use std::time::{Duration, Instant};

use lacuna_emulator::Event;

/// Where a process runs.
pub(crate) trait Source {
    fn send(&self, input: &[u8]);
    /// Gives up once the time that a step may take has passed. An error says what helps to debug it.
    fn next_event(&mut self, waited: Duration) -> Result<Event, String>;
}

/// A script that runs in the lab, or a program outside it.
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
    pub(crate) fn new(source: impl Source + 'a) -> Self {
        let source = Box::new(source);
        Self { source, output: Vec::new(), seen: 0, errors: Vec::new(), status: None }
    }

    pub fn send(&self, input: &str) {
        trace(input);
        self.source.send(input.as_bytes());
    }

    fn advance(&mut self, awaited: &str, since: Instant) {
        match self.status.is_none().then(|| self.source.next_event(since.elapsed())) {
            Some(Ok(Event::Output(bytes))) => self.output.extend(bytes),
            Some(Ok(Event::Errors(bytes))) => self.errors.extend(bytes),
            Some(Ok(Event::Exited(status))) => self.status = Some(status),
            trouble => panic!(
                "no {awaited:?} came; status {:?}\n--- output\n{}\n--- errors\n{}\n--- {}",
                self.status,
                text(&self.output).replace('\x1b', "^["),
                text(&self.errors),
                trouble.and_then(Result::err).unwrap_or_default(),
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

    /// The same for what is on SeaBIOS's screen, which moves the cursor between any two letters. It passes over
    /// all the output so far.
    pub fn expect_on_screen(&mut self, awaited: &str) {
        let since = Instant::now();
        loop {
            let fresh = format!("H{}", text(&self.output[self.seen..]));
            let pieces = fresh.split('\x1b').filter_map(|it| it.split_once(char::is_alphabetic));
            if pieces.map(|(_, letters)| letters).collect::<String>().contains(awaited) {
                self.seen = self.output.len();
                return;
            }
            self.advance(awaited, since);
        }
    }

    /// Waits for a guest's root shell, and prepares it for [`Process::ask`].
    pub fn enter_guest(&mut self) {
        self.expect(":~# ");
        self.send("stty -echo; dmesg -n 1; ");
        self.enter_shell();
    }

    /// The same for a shell that shows no prompt and no echo.
    pub fn enter_shell(&mut self) {
        self.send("echo '<'ready'>'; while read -r c; do eval \"$c\"; echo \"<end $?>\"; done\n");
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
