//! A vCPU has two halves: [`Vcpu`] runs on its own thread, and obeys its [`Remote`].

mod cpuid;
mod msr;
mod run;
mod state;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use kvm_bindings::{CpuId, KVM_MAX_CPUID_ENTRIES};
use kvm_ioctls::VcpuFd;
use lacuna_devices::Board;
use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};
use nix::sys::signal::Signal;

use self::state::PowerOn;
use crate::boot::Entry;
use crate::vm::Vm;

/// Interrupts `KVM_RUN`, or a write to a stalled console.
const KICK: Signal = Signal::SIGURG;

/// Why the guest stopped running.
pub enum Stop {
    PowerOff,
    Reset,
    Failed(anyhow::Error),
}

/// What a vCPU needs from the monitor.
pub trait Outside {
    /// Takes a byte of console output. It may wait, but gives up on a signal once `halt` is set.
    fn transmit(&self, byte: u8, halt: &AtomicBool);
    fn stopped(&self, stop: Stop);
}

/// Each is answered when it is done.
enum Command {
    Reset(Option<Entry>),
    Run,
}

#[derive(Default)]
struct Shared {
    halt: AtomicBool,
    thread: OnceLock<Pthread>,
}

pub struct Vcpu {
    fd: VcpuFd,
    power_on: Box<PowerOn>,
    commands: Receiver<Command>,
    answers: SyncSender<Result<()>>,
    shared: Arc<Shared>,
}

pub(crate) struct Remote {
    commands: SyncSender<Command>,
    answers: Receiver<Result<()>>,
    shared: Arc<Shared>,
    running: bool,
}

/// What the host's KVM can give a guest.
pub(crate) struct Model {
    supported: CpuId,
    known_msrs: Vec<u32>,
}

impl Model {
    /// Also prepares the machine and the process for vCPUs.
    pub fn prepare(vm: &Vm) -> Result<Self> {
        extern "C" fn only_interrupt(
            _: libc::c_int,
            _: *mut libc::siginfo_t,
            _: *mut libc::c_void,
        ) {
        }
        vmm_sys_util::signal::register_signal_handler(KICK as libc::c_int, only_interrupt)?;
        let supported = vm.kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?;
        let known_msrs = vm.kvm.get_msr_index_list()?.as_slice().to_vec();
        msr::install_filter(vm, cpuid::is_intel(&supported), &known_msrs)?;
        Ok(Self { supported, known_msrs })
    }

    pub fn address_limit(&self) -> u64 {
        cpuid::address_limit(&self.supported)
    }

    pub fn create(&self, vm: &Vm, id: u8, count: u8) -> Result<(Remote, Vcpu)> {
        let fd = vm.fd.create_vcpu(id.into()).context("KVM cannot create a vCPU; lower --cpus")?;
        fd.set_cpuid2(&cpuid::for_vcpu(&self.supported, id, count)?)?;
        let power_on =
            PowerOn::capture(&fd, &self.known_msrs, cpuid::xsave_components(&self.supported))?;
        let (commands, inbox) = sync_channel(1);
        let (outbox, answers) = sync_channel(1);
        let shared = Arc::<Shared>::default();
        let vcpu = Vcpu {
            fd,
            power_on: Box::new(power_on),
            commands: inbox,
            answers: outbox,
            shared: shared.clone(),
        };
        Ok((Remote { commands, answers, shared, running: false }, vcpu))
    }
}

impl Vcpu {
    /// Returns once the machine is dropped.
    pub fn serve(mut self, board: &Board, outside: &dyn Outside) {
        self.shared.thread.get_or_init(pthread_self);
        let _ = nix::sys::signal::SigSet::from(KICK).thread_unblock();
        while let Ok(command) = self.commands.recv() {
            let answer = match command {
                Command::Reset(entry) => self.power_on.restore(&self.fd, entry),
                Command::Run => {
                    let outcome = run::run(&mut self.fd, board, outside, &self.shared.halt);
                    run::settle(&mut self.fd);
                    if let Some(stop) = outcome.unwrap_or_else(|error| Some(Stop::Failed(error))) {
                        outside.stopped(stop);
                    }
                    Ok(())
                }
            };
            let _ = self.answers.send(answer);
        }
    }
}

impl Remote {
    const GONE: &str = "a vCPU's thread is gone";

    /// The vCPU is halted.
    pub fn reset(&mut self, entry: Option<Entry>) -> Result<()> {
        self.commands.send(Command::Reset(entry)).ok().context(Self::GONE)?;
        self.answers.recv().context(Self::GONE)?.context("cannot reset a vCPU")
    }

    pub fn run(&mut self) -> Result<()> {
        self.shared.halt.store(false, Ordering::Release);
        self.commands.send(Command::Run).ok().context(Self::GONE)?;
        self.running = true;
        Ok(())
    }

    pub fn halt(&mut self) {
        self.shared.halt.store(true, Ordering::Release);
        while self.running {
            // A kick that lands just before the thread blocks is lost, so it is repeated.
            if let Some(&thread) = self.shared.thread.get() {
                let _ = pthread_kill(thread, KICK);
            }
            let answer = self.answers.recv_timeout(Duration::from_millis(2));
            self.running = matches!(answer, Err(RecvTimeoutError::Timeout));
        }
    }
}
