//! The thread of the USB devices that are passed through.

use std::sync::mpsc::{Receiver, Sender, TryRecvError};

use lacuna_protocol::hardware::HardwareCommand;
use lacuna_protocol::{MonitorLink, ProcessEnding, ProcessEvent};
use lacuna_usb::{Hotkey, UsbEvent, UsbLoss, UsbPassthrough};

struct Server<'a> {
    passthrough: UsbPassthrough,
    link: &'a MonitorLink,
    has_input: bool,
}

/// Drops `starting` once the commands that were waiting are done. Returns once their sender is dropped.
pub fn serve(
    passthrough: UsbPassthrough,
    commands: &Receiver<HardwareCommand>,
    link: &MonitorLink,
    starting: Sender<()>,
) {
    let mut server = Server { passthrough, link, has_input: false };
    commands.try_iter().for_each(|command| server.run(command));
    drop(starting);
    loop {
        match commands.try_recv() {
            Ok(command) => server.run(command),
            Err(TryRecvError::Empty) => {
                server.passthrough.turn().into_iter().for_each(|it| server.handle(it))
            }
            Err(TryRecvError::Disconnected) => return,
        }
    }
}

impl Server<'_> {
    fn tell(&self, report: ProcessEvent) {
        let _ = self.link.send(&report);
    }

    fn run(&mut self, command: HardwareCommand) {
        match command {
            HardwareCommand::TakeInput => self.has_input = true,
            HardwareCommand::ReturnInput => self.return_input(),
            HardwareCommand::PlugUsb(device) if self.has_input || !device.is_input => {
                let name = device.name.clone();
                let is_input = device.is_input;
                if let Err(error) = self.passthrough.plug(device) {
                    self.lose(&name, is_input, &format!("{error:#}"));
                }
            }
            HardwareCommand::ConfirmInput if self.has_input => self.tell(ProcessEvent::InputTaken),
            HardwareCommand::PlugUsb(_)
            | HardwareCommand::PlugController(_)
            | HardwareCommand::ConfirmInput => {}
        }
    }

    fn handle(&mut self, event: UsbEvent) {
        let (name, is_input, cause) = match event {
            UsbEvent::Pressed(Hotkey::Switch) => return self.return_input(),
            UsbEvent::Pressed(Hotkey::Panic) => {
                return self.tell(ProcessEvent::Ended(ProcessEnding::Stopped));
            }
            UsbEvent::Lost { name, is_input, has_keys, loss } => match loss {
                // Plugged in again, it would be the host's for a moment, under the wrong title.
                UsbLoss::Unplugged if has_keys => return self.return_input(),
                UsbLoss::Unplugged => return,
                UsbLoss::FailedReset => (name, is_input, "it did not come back from a reset"),
                UsbLoss::Reclaimed => (name, is_input, "the host has reset it, and taken it back"),
                UsbLoss::Captured => (name, is_input, "a capture has begun on its bus"),
                UsbLoss::NoMemory => {
                    (name, is_input, "usbfs has no memory; raise usbcore.usbfs_memory_mb")
                }
            },
        };
        self.lose(&name, is_input, cause);
    }

    /// The title must not say that the session has a keyboard that the host has.
    fn lose(&mut self, name: &str, is_input: bool, cause: &str) {
        self.tell(ProcessEvent::Notice(format!(
            "the session does not have USB device {name}: {cause}"
        )));
        if is_input {
            self.return_input();
        }
    }

    fn return_input(&mut self) {
        if std::mem::take(&mut self.has_input) {
            self.passthrough.return_input();
            self.tell(ProcessEvent::InputReturned);
        }
    }
}
