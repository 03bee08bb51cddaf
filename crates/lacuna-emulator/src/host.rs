use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use lacuna_base::wait::Sources;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::frame::{self, JobCommand, JobEvent, JobRequest};
use crate::full_disk::{self, CONTROL};
use crate::qemu::{self, EmulatorConfig};

/// How many programs can run at once.
pub const LANES: usize = 3;

/// The agent beats each second. The emulator sometimes freezes whole, and this tells that from a
/// slow or stuck program.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// How long each try may take to its first beat. A busy machine can need more than the first.
const BOOT_TIMES: [Duration; 3] =
    [Duration::from_mins(1), Duration::from_mins(2), Duration::from_mins(5)];

/// Dropping it kills the emulator.
pub struct EmulatedHost {
    lanes: Vec<UnixStream>,
    heartbeat: UnixStream,
    watcher: Option<JoinHandle<io::Result<()>>>,
    frozen: Arc<AtomicBool>,
    log: File,
}

/// A program that runs in the emulated host.
pub struct EmulatedJob<'a> {
    host: &'a EmulatedHost,
    lane: &'a UnixStream,
}

/// A job's standard input, for use on another thread.
pub struct JobInput(UnixStream);

impl EmulatedHost {
    /// Returns once the emulated host is ready, after building it if need be.
    pub fn start(mut config: EmulatorConfig) -> Result<Self> {
        qemu::check_qemu()?;
        let mut ports = Vec::new();
        let mut port = |name: String| {
            let (ours, theirs) = UnixStream::pair()?;
            ports.push((name, theirs.into()));
            io::Result::Ok(ours)
        };
        let lanes =
            (0..LANES).map(|lane| port(format!("lane{lane}"))).collect::<io::Result<_>>()?;
        let (heartbeat, beater) = UnixStream::pair()?;
        if let Some(tell) = config.on_full_disk.take() {
            let (control, beater) = (port(CONTROL.into())?, beater.try_clone()?);
            thread::Builder::new().spawn(move || full_disk::retry(&control, &beater, &tell))?;
        }
        ports.insert(0, ("heartbeat".into(), beater.into()));
        let log = File::from(memfd_create("emulator-log", MemfdFlags::CLOEXEC)?);
        let command = qemu::command(config, ports, &log)?;

        let frozen = Arc::new(AtomicBool::new(false));
        let (beats, verdict) = (heartbeat.try_clone()?, frozen.clone());
        let watcher = thread::Builder::new().spawn(move || watch(command, beats, &verdict))?;
        let host = Self { lanes, heartbeat, watcher: Some(watcher), frozen, log };
        for mut lane in &host.lanes {
            lane.read_exact(&mut [0]).map_err(|_| host.failure())?;
        }
        Ok(host)
    }

    /// The lane's earlier job has exited.
    pub fn run(&self, lane: usize, task: JobCommand) -> Result<EmulatedJob<'_>> {
        let lane = self.lanes.get(lane).context("the emulated host has no such lane")?;
        frame::send(lane, &JobRequest::Start(task)).map_err(|_| self.failure())?;
        Ok(EmulatedJob { host: self, lane })
    }

    /// Whether the heartbeat stopped. The fault is then the emulator's, and not a program's.
    pub fn is_frozen(&self) -> bool {
        self.frozen.load(Ordering::Acquire)
    }

    pub fn has_ended(&self) -> bool {
        self.watcher.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// The last that the emulator and its kernel printed.
    pub fn log(&self) -> String {
        let mut tail = [0; 4096];
        let start =
            self.log.metadata().map_or(0, |log| log.len().saturating_sub(tail.len() as u64));
        let count = self.log.read_at(&mut tail, start).unwrap_or(0);
        String::from_utf8_lossy(&tail[..count]).into_owned()
    }

    /// Says why it no longer answers.
    pub fn failure(&self) -> anyhow::Error {
        if self.is_frozen() {
            anyhow!(
                "the emulated host froze (its heartbeat stopped), which QEMU sometimes does; try again"
            )
        } else {
            let log = self.log();
            let lines: Vec<_> =
                log.lines().map(str::trim).filter(|line| !line.is_empty()).take(8).collect();
            anyhow!("the emulated host ended unexpectedly: {}", lines.join(" / "))
        }
    }
}

/// QEMU sometimes aborts, freezes or crashes its kernel as that starts. No program has run before the
/// first beat, so it gets more tries. The last one's fate is the caller's to find.
fn boot(command: &mut Command, heartbeat: &UnixStream) -> io::Result<Child> {
    // A kernel that panics restarts the machine, which ends QEMU without an error.
    let is_crash = |end: ExitStatus| end.success() || end.signal() == Some(libc::SIGABRT);
    let [earlier @ .., last] = BOOT_TIMES;
    for patience in earlier {
        let mut emulator = command.spawn()?;
        let exit = pidfd_open(Pid::from_child(&emulator), PidfdFlags::empty())?;
        let sources = Sources::new().readable("beat", heartbeat).readable("exit", &exit);
        let ready = sources.wait(Some(Instant::now() + patience))?;
        if ready.0.is_empty() {
            emulator.kill()?;
            emulator.wait()?;
        } else if ready.has("beat") || !is_crash(emulator.wait()?) {
            return Ok(emulator);
        }
    }
    heartbeat.set_read_timeout(Some(last))?;
    command.spawn()
}

fn watch(mut command: Command, mut heartbeat: UnixStream, frozen: &AtomicBool) -> io::Result<()> {
    let mut emulator = boot(&mut command, &heartbeat)?;
    // It holds the other ends of the ports, which must close when the emulator dies.
    drop(command);
    loop {
        match heartbeat.read(&mut [0; 64]) {
            Ok(1..) => heartbeat.set_read_timeout(Some(LONGEST_SILENCE))?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            ended => {
                frozen.store(
                    ended.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
                    Ordering::Release,
                );
                emulator.kill()?;
                return emulator.wait().map(drop);
            }
        }
    }
}

impl Drop for EmulatedHost {
    fn drop(&mut self) {
        let _ = self.heartbeat.shutdown(Shutdown::Both);
        let _ = self.watcher.take().map(JoinHandle::join);
    }
}

impl EmulatedJob<'_> {
    pub fn input(&self) -> io::Result<JobInput> {
        self.lane.try_clone().map(JobInput)
    }

    /// The same as [`EmulatedJob::next_event`], for another thread. It ends early if the emulated host does.
    pub fn events(&self) -> io::Result<impl Iterator<Item = JobEvent> + use<>> {
        let lane = self.lane.try_clone()?;
        Ok(std::iter::from_fn(move || frame::receive(&lane, frame::LIMIT).ok()))
    }

    /// Waits for what the program does next. [`JobEvent::Exited`] is the last.
    pub fn next_event(&self) -> Result<JobEvent> {
        frame::receive(self.lane, frame::LIMIT).map_err(|_| self.host.failure())
    }
}

/// Readable when [`EmulatedJob::next_event`] has something.
impl AsFd for EmulatedJob<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lane.as_fd()
    }
}

impl JobInput {
    /// Waits while the program is not reading.
    pub fn send(&self, bytes: &[u8]) -> io::Result<()> {
        frame::send(&self.0, &JobRequest::Input(bytes.to_vec()))
    }

    pub fn close(&self) -> io::Result<()> {
        frame::send(&self.0, &JobRequest::EndOfInput)
    }
}
