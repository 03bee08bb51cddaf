//! What the vCPUs share with the supervisor.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::Notifier;
use lacuna_vmm::{VcpuHost, VcpuStop};
use parking_lot::Mutex;

use crate::console::boot_failure::BootFailureWatch;
use crate::console::{ConsoleHold, ConsoleOutput, OutputFailure};
use crate::readiness::Transcript;
use crate::saving::Saver;

pub struct Mailbox {
    pub output: ConsoleOutput,
    pub hold: ConsoleHold,
    pub watch: Mutex<BootFailureWatch>,
    transcript: Option<Arc<Mutex<Transcript>>>,
    /// The oldest comes first, so that a power-off cannot hide a failure that came before it.
    pub events: Mutex<VecDeque<VcpuEvent>>,
    pub posted: Notifier,
}

pub enum VcpuEvent {
    Stopped(VcpuStop),
    ConsoleBroke(OutputFailure),
    NothingBoots,
}

impl Mailbox {
    pub fn new(
        output: ConsoleOutput,
        hold: ConsoleHold,
        patience: Option<Duration>,
        saver: Option<&Saver>,
    ) -> Result<Self> {
        let posted = Notifier::new()?;
        let watch = BootFailureWatch::new(patience, Instant::now()).into();
        let transcript = saver.map(Saver::transcript);
        Ok(Self { output, hold, watch, transcript, events: Mutex::default(), posted })
    }

    fn post(&self, event: VcpuEvent) {
        self.events.lock().push_back(event);
        self.posted.notify();
    }
}

impl VcpuHost for Mailbox {
    fn transmit(&self, byte: u8, halt: &AtomicBool) {
        self.hold.wait(halt);
        if let Err(broken) = self.output.write(&[byte], halt) {
            self.post(VcpuEvent::ConsoleBroke(broken));
        }
        self.transcript.iter().for_each(|transcript| transcript.lock().add(byte));
        if self.watch.lock().hear(byte) {
            self.post(VcpuEvent::NothingBoots);
        }
    }

    fn stopped(&self, stop: VcpuStop) {
        self.post(VcpuEvent::Stopped(stop));
    }
}
