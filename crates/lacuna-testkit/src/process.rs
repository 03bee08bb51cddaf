use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;

use crate::{Finished, must};

/// A script that runs in the lab, or a program outside it. A step that fails, fails the test.
pub struct Process<'a>(pub lacuna_verify::DrivenProcess<'a>);

/// The test harness shows these lines when a test fails, or with `--nocapture`.
pub fn trace(step: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let first_line = step.trim().lines().next().unwrap_or_default();
    eprintln!(
        "[{:6.1}] {:.100}",
        START.elapsed().as_secs_f64(),
        first_line.escape_debug().to_string()
    );
}

/// Starts a program outside the lab. Dropping the result ends it.
pub fn native_spawn(command: &mut Command) -> Process<'static> {
    Process(must(lacuna_verify::spawn_local(command, trace)).0)
}

impl Process<'_> {
    pub fn send(&self, input: &str) {
        must(self.0.send(input));
    }

    /// Waits for some output, and returns what came before it.
    pub fn expect(&mut self, awaited: &str) -> String {
        must(self.0.until(awaited))
    }

    /// The same for what is on SeaBIOS's screen, which moves the cursor between any two letters. It passes over
    /// all the output so far.
    pub fn expect_on_screen(&mut self, awaited: &str) {
        must(self.0.take(awaited, |fresh| {
            let text = format!("H{}", String::from_utf8_lossy(fresh).replace('\r', ""));
            let pieces = text.split('\x1b').filter_map(|it| it.split_once(char::is_alphabetic));
            let letters: String = pieces.map(|(_, letters)| letters).collect();
            letters.contains(awaited).then_some(fresh.len())
        }));
    }

    /// Waits for a guest's root shell, and prepares it for [`Process::ask`].
    pub fn enter_guest(&mut self) {
        must(self.0.enter_guest());
    }

    /// The same for a shell that shows no prompt and no echo.
    pub fn enter_shell(&mut self) {
        must(self.0.enter_shell());
    }

    /// Runs a command in the guest, where it must succeed, and returns its output.
    pub fn ask(&mut self, command: &str) -> String {
        must(self.0.ask(command))
    }

    /// Waits until the script has exited, and everything that it started has closed its output.
    pub fn wait(&mut self) -> u8 {
        must(self.0.wait())
    }

    pub fn finish(self) -> Finished {
        must(self.0.finish())
    }

    /// Powers the guest off, which must end the script with success.
    pub fn power_off(self) -> Finished {
        self.send("poweroff\n");
        let finished = self.finish();
        assert_eq!(finished.status, 0, "{finished:#?}");
        finished
    }
}
