//! Waits for whatever needs attention while the guest runs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lacuna_base::wait::Sources;
use lacuna_base::{Notifier, trace};
use lacuna_protocol::{MonitorCommand, MonitorLink, ProcessEnding, ProcessEvent};
use lacuna_vmm::{VcpuStop, VirtualMachine};
use nix::sys::signalfd::SignalFd;

use crate::clock::ClockWatch;
use crate::console::boot_failure::{BLANK_SCREEN, NOTHING_BOOTS, SILENCE};
use crate::console::{ConsoleHold, ConsoleInput};
use crate::desktop::DesktopConnection;
use crate::hardware::HardwareThreads;
use crate::mailbox::{Mailbox, VcpuEvent};
use crate::network::NetworkSetup;
use crate::saving::Saver;

/// A guest that resets this often, each time within a second of starting, will never boot.
const MAX_QUICK_RESETS: u32 = 20;

#[derive(PartialEq)]
enum Source {
    Warden,
    Signal,
    Mailbox,
    SerialDrained,
    ConsoleInput,
    SaveRequest,
    ClockJump,
    Trace,
}

pub struct Supervisor<'a> {
    pub machine: &'a mut VirtualMachine,
    pub link: &'a MonitorLink,
    pub signals: &'a SignalFd,
    pub mailbox: &'a Mailbox,
    pub uplink: NetworkSetup,
    pub hardware: &'a HardwareThreads,
    pub desktop: Option<&'a DesktopConnection>,
    pub input: ConsoleInput,
    pub drained: Notifier,
    pub clock: ClockWatch,
    pub boots_once: bool,
    pub is_restored: bool,
    pub saver: Option<Saver>,
}

impl Supervisor<'_> {
    pub fn run(mut self) -> Result<ProcessEnding> {
        let ending = self.until_end()?;
        self.machine
            .end()
            .context("the wipe is incomplete: KVM may still have the guest's registers")?;
        Ok(ending)
    }

    fn until_end(&mut self) -> Result<ProcessEnding> {
        let mut quick_resets = 0;
        loop {
            // Halted first, so that one reset is not taken twice when several vCPUs report it.
            self.machine.halt();
            self.mailbox
                .events
                .lock()
                .retain(|event| !matches!(event, VcpuEvent::Stopped(VcpuStop::Reset)));
            match std::mem::take(&mut self.is_restored) {
                true => self.machine.resume()?,
                false => self.machine.boot()?,
            }
            let booted = Instant::now();
            if let Some(ending) =
                self.until_reset()?.or(self.boots_once.then_some(ProcessEnding::PoweredOff))
            {
                return Ok(ending);
            }
            quick_resets =
                if booted.elapsed() < Duration::from_secs(1) { quick_resets + 1 } else { 0 };
            ensure!(
                quick_resets < MAX_QUICK_RESETS,
                "the guest keeps resetting as soon as it starts; try more --memory, or another --firmware"
            );
        }
    }

    /// Serves the running guest. Returns `None` when it asks for a reset.
    fn until_reset(&mut self) -> Result<Option<ProcessEnding>> {
        let board = self.machine.board().clone();
        loop {
            let room = board.serial().room();
            let is_held = self.mailbox.hold.withholds_keys();
            let mut sources = Sources::new()
                .readable(Source::Warden, self.link)
                .readable(Source::Signal, self.signals)
                .readable(Source::Mailbox, &self.mailbox.posted)
                .readable(Source::SerialDrained, &self.drained)
                .readable_fd(Source::ConsoleInput, self.input.source(room).filter(|_| !is_held))
                .readable_fd(Source::SaveRequest, self.saver.as_ref().and_then(Saver::source))
                .readable(Source::ClockJump, &self.clock);
            sources.extend(trace::source().map(|(source, events)| (Source::Trace, source, events)));
            let dues = [self.mailbox.watch.lock().due(), self.saver.as_ref().and_then(Saver::due)];
            let recheck_hold = is_held.then(|| Instant::now() + ConsoleHold::RECHECK_INTERVAL);
            let ready = sources.wait(recheck_hold.or(dues.into_iter().flatten().min()))?;
            trace::flush();

            let has_driver = || board.serial().driver_is_listening();
            let screen = board.seat().map(|seat| &seat.screen);
            let is_used = || screen.map_or_else(has_driver, |it| !it.is_blank());
            if self.mailbox.watch.lock().is_silent(Instant::now(), is_used) {
                self.link
                    .send(&ProcessEvent::Notice(screen.map_or(SILENCE, |_| BLANK_SCREEN).into()))?;
            }
            if ready.has(Source::Warden) {
                match self.link.receive()? {
                    Some(MonitorCommand::Moved(update)) => self.uplink.move_to(update),
                    Some(MonitorCommand::Hardware(command)) => self.hardware.run(command),
                    Some(MonitorCommand::Desktop(stream)) => {
                        self.desktop.context("the session has no desktop")?.add_stream(stream)?
                    }
                    Some(_) => bail!("the warden's commands came out of order"),
                    None => return Ok(Some(ProcessEnding::Stopped)),
                }
            }
            if ready.has(Source::Signal)
                && let Some(signal) = self.signals.read_signal()?
            {
                return Ok(Some(ProcessEnding::Signal(signal.ssi_signo.try_into()?)));
            }
            if ready.has(Source::ConsoleInput) && !self.mailbox.hold.withholds_keys() {
                // A script that was waiting before the guest said anything is meant for its system.
                let is_script = !self.input.is_terminal() && !self.mailbox.output.was_used();
                let escaped = self.input.read(room, |bytes| {
                    let mut serial = board.serial();
                    if is_script {
                        serial.hold_input_for_driver();
                    }
                    serial.receive(bytes);
                })?;
                if escaped {
                    return Ok(Some(ProcessEnding::Stopped));
                }
            }
            if ready.has(Source::SerialDrained) {
                self.drained.clear();
            }
            if ready.has(Source::Mailbox) {
                let mut events = self.mailbox.events.lock();
                match events.pop_front() {
                    Some(VcpuEvent::Stopped(VcpuStop::Reset)) => return Ok(None),
                    Some(VcpuEvent::Stopped(VcpuStop::PowerOff)) => {
                        return Ok(Some(ProcessEnding::PoweredOff));
                    }
                    Some(VcpuEvent::Stopped(VcpuStop::Failed(error))) => return Err(error),
                    Some(VcpuEvent::ConsoleBroke(broken)) => {
                        return Ok(Some(ProcessEnding::Signal(broken.into_signal()?)));
                    }
                    // A system that is running may print the same words.
                    Some(VcpuEvent::NothingBoots) if has_driver() => {}
                    Some(VcpuEvent::NothingBoots) => {
                        self.link.send(&ProcessEvent::Notice(NOTHING_BOOTS.into()))?
                    }
                    // Cleared only now, and under the lock, so that no event is overlooked.
                    None => _ = self.mailbox.posted.clear(),
                }
            } else if ready.has(Source::ClockJump) {
                self.clock.follow(self.machine)?;
            } else if let Some(saver) = &mut self.saver {
                if ready.has(Source::SaveRequest) {
                    saver.serve_request(self.machine)?;
                }
                saver.check_readiness(self.machine)?;
            }
        }
    }
}
