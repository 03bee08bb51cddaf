//! A vCPU has two halves: [`Vcpu`] runs on its own thread, and takes commands from its [`VcpuHandle`].

mod clock;
mod cpuid;
mod features;
mod hyperv;
mod model;
mod msr;
mod processor;
mod run;
pub(crate) mod scrub;
mod state;
mod tsc_rate;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use kvm_ioctls::VcpuFd;
use lacuna_devices::Board;
use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use nix::sys::signal::Signal;

pub(crate) use self::clock::Clocks;
pub use self::model::CpuChoice;
pub(crate) use self::model::Model;
pub(crate) use self::processor::SavedProcessor;
pub(crate) use self::state::VcpuRegisters;
use crate::boot::Entry;

/// Interrupts `KVM_RUN`, or a write to a stalled console.
const KICK: Signal = Signal::SIGURG;

/// Why the guest stopped running.
pub enum VcpuStop {
    PowerOff,
    Reset,
    Failed(anyhow::Error),
}

/// What a vCPU needs from the monitor.
pub trait VcpuHost {
    /// Takes a byte of console output. It may wait, but gives up on a signal once `halt` is set.
    fn transmit(&self, byte: u8, halt: &AtomicBool);
    fn stopped(&self, stop: VcpuStop);
}

/// What a vCPU's thread is told to do. It answers each when it is done.
pub(crate) enum Command {
    Reset(Option<Entry>),
    Save,
    Restore(Box<VcpuRegisters>),
    Run,
    Scrub(Entry),
}

type Answer = Result<Option<Box<VcpuRegisters>>>;

#[derive(Default)]
struct Shared {
    halt: AtomicBool,
    thread: OnceLock<Pthread>,
}

pub struct Vcpu {
    id: u8,
    fd: VcpuFd,
    power_on: Box<VcpuRegisters>,
    msrs_to_save: Vec<u32>,
    commands: Receiver<Command>,
    answers: SyncSender<Answer>,
    shared: Arc<Shared>,
}

pub(crate) struct VcpuHandle {
    commands: SyncSender<Command>,
    answers: Receiver<Answer>,
    shared: Arc<Shared>,
    running: bool,
}

impl Vcpu {
    /// Returns once the machine is dropped.
    pub fn serve(mut self, board: &Board, host: &dyn VcpuHost) {
        self.shared.thread.get_or_init(pthread_self);
        let _ = nix::sys::signal::SigSet::from(KICK).thread_unblock();
        while let Ok(command) = self.commands.recv() {
            let answer = self.execute(command, board, host);
            let _ = self.answers.send(answer);
        }
    }

    fn execute(&mut self, command: Command, board: &Board, host: &dyn VcpuHost) -> Answer {
        match command {
            Command::Reset(entry) => self.power_on.reset(&self.fd, entry)?,
            Command::Save => {
                let registers = VcpuRegisters::read(&self.fd, &self.msrs_to_save)?;
                self.excuse_pause();
                return Ok(Some(registers.into()));
            }
            Command::Restore(registers) => {
                registers.restore(&self.fd)?;
                self.excuse_pause();
            }
            Command::Run => {
                let outcome = run::run(self.id, &mut self.fd, board, host, &self.shared.halt);
                run::settle(&mut self.fd);
                if let Some(stop) = outcome.unwrap_or_else(|error| Some(VcpuStop::Failed(error))) {
                    host.stopped(stop);
                }
            }
            Command::Scrub(entry) => {
                self.power_on.reset(&self.fd, Some(entry))?;
                scrub::run(&mut self.fd, &self.shared.halt);
                run::settle(&mut self.fd);
            }
        }
        Ok(None)
    }

    /// Tells the guest that it was paused, or Linux would report a lockup. That fails for a guest without kvmclock.
    fn excuse_pause(&self) {
        let _ = self.fd.kvmclock_ctrl();
    }
}

impl VcpuHandle {
    const GONE: &str = "a vCPU's thread is gone";

    /// Sends a halted vCPU a command without waiting for the answer, so that several can work at once.
    pub fn begin(&self, command: Command) -> Result<()> {
        self.commands.send(command).ok().context(Self::GONE)
    }

    pub fn answer(&self) -> Answer {
        self.answers.recv().context(Self::GONE)?
    }

    pub fn reset(&mut self, entry: Option<Entry>) -> Result<()> {
        self.begin(Command::Reset(entry))?;
        self.answer().map(drop).context("cannot reset a vCPU")
    }

    pub fn run(&mut self) -> Result<()> {
        self.shared.halt.store(false, Ordering::Release);
        self.begin(Command::Run)?;
        self.running = true;
        Ok(())
    }

    /// Runs the code of [`scrub::load`]. An assigned device could still overwrite that, so its time is limited.
    pub fn scrub(&mut self, entry: Entry) -> Result<()> {
        self.shared.halt.store(false, Ordering::Release);
        self.begin(Command::Scrub(entry))?;
        let answer = self.answers.recv_timeout(Duration::from_secs(5));
        self.running = matches!(answer, Err(RecvTimeoutError::Timeout));
        self.wait_for_halt();
        answer.context("a vCPU did not finish overwriting KVM's buffers")?.map(drop)
    }

    pub fn ask_to_halt(&self) {
        self.shared.halt.store(true, Ordering::Release);
        if let Some(&thread) = self.shared.thread.get().filter(|_| self.running) {
            let _ = pthread_kill(thread, KICK);
        }
    }

    pub fn wait_for_halt(&mut self) {
        while self.running {
            let answer = self.answers.recv_timeout(Duration::from_millis(2));
            self.running = matches!(answer, Err(RecvTimeoutError::Timeout));
            // A kick that lands just before the thread blocks is lost, so it is repeated.
            self.ask_to_halt();
        }
    }
}
