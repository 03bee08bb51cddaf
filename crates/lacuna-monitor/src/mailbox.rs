//! What the vCPUs share with the supervisor.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::Notifier;
use lacuna_vmm::{Outside, Stop};
use parking_lot::Mutex;

use crate::console::trouble::Watch;
use crate::console::{Broken, Hold, Output};
use crate::readiness::Transcript;
use crate::saving::Saver;

pub struct Mailbox {
    pub output: Output,
    pub hold: Hold,
    pub watch: Mutex<Watch>,
    transcript: Option<Arc<Mutex<Transcript>>>,
    /// The oldest first, so that a power-off cannot hide a failure that came before it.
    pub events: Mutex<VecDeque<Event>>,
    pub posted: Notifier,
}

pub enum Event {
    Stopped(Stop),
    ConsoleBroke(Broken),
    NothingBoots,
}

impl Mailbox {
    pub fn new(
        output: Output,
        hold: Hold,
        patience: Option<Duration>,
        saver: Option<&Saver>,
    ) -> Result<Self> {
        let posted = Notifier::new()?;
        let watch = Watch::new(patience, Instant::now()).into();
        let transcript = saver.map(Saver::transcript);
        Ok(Self { output, hold, watch, transcript, events: Mutex::default(), posted })
    }

    fn post(&self, event: Event) {
        self.events.lock().push_back(event);
        self.posted.notify();
    }
}

impl Outside for Mailbox {
    fn transmit(&self, byte: u8, halt: &AtomicBool) {
        self.hold.wait(halt);
        if let Err(broken) = self.output.write(&[byte], halt) {
            self.post(Event::ConsoleBroke(broken));
        }
        self.transcript.iter().for_each(|transcript| transcript.lock().add(byte));
        if self.watch.lock().hear(byte) {
            self.post(Event::NothingBoots);
        }
    }

    fn stopped(&self, stop: Stop) {
        self.post(Event::Stopped(stop));
    }
}
