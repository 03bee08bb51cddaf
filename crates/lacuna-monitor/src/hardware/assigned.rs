//! The thread of the assigned devices. It moves USB controllers in and out, and takes them from a guest
//! that no longer listens for the chord.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use lacuna_devices::Board;
use lacuna_protocol::hardware::HardwareCommand;
use lacuna_protocol::{MonitorLink, ProcessEvent};
use lacuna_vmm::VfioDevices;

/// How long the agent may stay silent. That includes the time that a guest takes to find the controller and the keyboard.
const WATCHDOG: Duration = Duration::from_secs(15);
/// How long the guest's driver gets to let go of a controller.
const GRACE: Duration = Duration::from_secs(3);

pub enum SwitchEvent {
    HardwareCommand(HardwareCommand),
    AgentIsWatching,
    End,
}

pub struct ControllerSwitch {
    assignments: VfioDevices,
    board: Arc<Board>,
    link: Arc<MonitorLink>,
    /// The slots of the controllers that go back and forth.
    slots: Vec<u8>,
    /// While the session has the input: when the watchdog ends that.
    deadline: Option<Instant>,
}

impl ControllerSwitch {
    pub fn new(assignments: VfioDevices, board: Arc<Board>, link: Arc<MonitorLink>) -> Self {
        Self { assignments, board, link, slots: Vec::new(), deadline: None }
    }

    pub fn serve(mut self, events: &Receiver<SwitchEvent>) {
        loop {
            let event = match self.deadline {
                Some(deadline) => {
                    events.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
                }
                None => Some(events.recv().unwrap_or(SwitchEvent::End)),
            };
            match event {
                Some(SwitchEvent::End) => return,
                Some(SwitchEvent::HardwareCommand(command)) => self.run(command),
                Some(SwitchEvent::AgentIsWatching) => self.feed_watchdog(),
                None => self.give_up(
                    "the guest hangs, or its lacuna-agent is not watching a USB keyboard".into(),
                ),
            }
        }
    }

    fn feed_watchdog(&mut self) {
        self.deadline = self.deadline.map(|_| Instant::now() + WATCHDOG);
    }

    fn run(&mut self, command: HardwareCommand) {
        match command {
            HardwareCommand::TakeInput => self.deadline = Some(Instant::now() + WATCHDOG),
            HardwareCommand::ReturnInput => self.return_input(GRACE),
            HardwareCommand::PlugController(device) if self.deadline.is_some() => {
                match self.assignments.assign(&device) {
                    Ok(slot) => {
                        self.slots.push(slot);
                        self.board.hotplug().announce_arrival(slot);
                        self.feed_watchdog();
                    }
                    Err(error) => self.give_up(format!("{error:#}")),
                }
            }
            HardwareCommand::ConfirmInput if self.deadline.is_some() => {
                _ = self.link.send(&ProcessEvent::InputTaken)
            }
            HardwareCommand::PlugController(_)
            | HardwareCommand::PlugUsb(_)
            | HardwareCommand::ConfirmInput => {}
        }
    }

    fn give_up(&mut self, cause: String) {
        let _ = self.link.send(&ProcessEvent::Notice(format!(
            "{cause}, so the host has the USB controller again"
        )));
        self.return_input(Duration::ZERO);
    }

    fn return_input(&mut self, grace: Duration) {
        if self.deadline.take().is_some() {
            self.board.hotplug().ask_for(&self.slots, Instant::now() + grace);
            self.slots.drain(..).for_each(|slot| self.assignments.release(slot));
            let _ = self.link.send(&ProcessEvent::InputReturned);
        }
    }
}
