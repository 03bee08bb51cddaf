//! The USB controller's back end, which has the devices that are passed through.

use std::sync::mpsc::{Receiver, Sender};

use anyhow::{Context, Result};
use lacuna_devices::xhci::UsbBackend;
use lacuna_protocol::hardware::HardwareCommand;
use lacuna_protocol::{MonitorLink, ProcessEnding, ProcessEvent};
use lacuna_usb::{Hotkey, Libusb, UsbEvent, UsbLoss, UsbPassthrough, UsbReportKey};

use crate::devices::DeviceContext;

/// Its sender then rings the controller's doorbell.
pub enum UsbCommand {
    Hardware(HardwareCommand),
    /// Is answered once the commands before it are done.
    Flush(Sender<()>),
}

struct Server<'a> {
    passthrough: UsbPassthrough,
    link: &'a MonitorLink,
    has_input: bool,
}

pub fn backend(
    library: Libusb,
    commands: Receiver<UsbCommand>,
    &DeviceContext { memory, link, .. }: &DeviceContext,
) -> Result<UsbBackend> {
    let sealing = memory.is_in_module().then(|| UsbReportKey::new(memory)).transpose();
    let sealing = sealing.context("cannot make the key for USB")?;
    let link = link.clone();
    Ok(Box::new(move |controller| {
        let passthrough = UsbPassthrough::new(controller.clone(), library, sealing);
        let mut server = Server { passthrough, link: &link, has_input: false };
        loop {
            match commands.try_recv() {
                Ok(UsbCommand::Hardware(command)) => server.run(command),
                Ok(UsbCommand::Flush(done)) => _ = done.send(()),
                Err(_) if controller.is_stopped() => return,
                Err(_) => server.passthrough.turn().into_iter().for_each(|it| server.handle(it)),
            }
        }
    }))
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
