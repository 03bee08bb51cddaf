//! The sound server's tools.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// How long a sound server may take over one step.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Runs a tool to its end, and returns its output if it succeeds.
pub fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", &PATIENCE.as_secs().to_string(), program]).args(arguments);
    let run = command.env("LC_ALL", "C").stdin(Stdio::null()).output().ok()?;
    run.status.success().then(|| String::from_utf8_lossy(&run.stdout).into_owned())
}

/// A tool that runs until this is dropped, or until the thread that started it dies.
pub struct RunningTool(Child);

impl RunningTool {
    pub fn start(program: &str, arguments: &[&str]) -> io::Result<(Self, ChildStdout)> {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", program]).args(arguments).env("LC_ALL", "C");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // The terminal's signals are for the warden.
        let mut tool = Self(command.process_group(0).spawn()?);
        let output = tool.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((tool, output))
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for RunningTool {
    fn drop(&mut self) {
        let _ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Returns whether it came true in time. The servers announce none of what Lacuna waits for.
pub fn comes_true(limit: Duration, mut is_so: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !is_so() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    true
}
