//! The way of the warden's commands to the threads that have the host's own devices.

mod assigned;
mod passed;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};

use anyhow::Result;
use lacuna_devices::xhci::{UsbBackend, Xhci};
use lacuna_protocol::hardware::{AssignmentConfig, HardwareCommand};
use lacuna_sandbox::ThreadRole;
use lacuna_sandbox::threads::{self, Thread};
use lacuna_usb::Libusb;
use lacuna_vmm::VirtualMachine;

use self::assigned::{ControllerSwitch, SwitchEvent};
use self::passed::UsbCommand;
use crate::agent_service::Keyboard;
use crate::devices::{DeviceContext, USB};

/// With so many events waiting, further ones from the agent are dropped.
const MAX_EVENTS: usize = 64;

/// Dropping it lets the `vfio` thread give its devices back, and end. The bus ends the `usb` thread.
pub struct HardwareThreads {
    config: AssignmentConfig,
    events: SyncSender<SwitchEvent>,
    /// The `vfio` thread takes it as it starts.
    inbox: Option<Receiver<SwitchEvent>>,
    usb: Option<Sender<UsbCommand>>,
    controller: Option<Arc<Xhci>>,
}

impl HardwareThreads {
    pub fn new(config: AssignmentConfig) -> Self {
        let (events, inbox) = sync_channel(MAX_EVENTS);
        Self { config, events, inbox: Some(inbox), usb: None, controller: None }
    }

    pub fn usb_backend(&mut self, library: Libusb, context: &DeviceContext) -> Result<UsbBackend> {
        let (commands, inbox) = channel();
        self.usb = Some(commands);
        passed::backend(library, inbox, context)
    }

    pub fn has_hotplug(&self) -> bool {
        self.config.switches_controllers
    }

    fn has_vfio(&self) -> bool {
        self.has_hotplug() || !self.config.assigned.is_empty()
    }

    pub fn on_keyboard(&self) -> Box<dyn Fn(Keyboard) + Send> {
        let events = self.has_hotplug().then(|| self.events.clone());
        Box::new(move |keyboard| {
            let event = match keyboard {
                Keyboard::IsWatched => SwitchEvent::AgentIsWatching,
                Keyboard::GoesBack => SwitchEvent::HardwareCommand(HardwareCommand::ReturnInput),
            };
            let _ = events.as_ref().map(|events| events.try_send(event));
        })
    }

    /// Returns once the guest has the devices that it starts with, since firmware looks only once.
    pub fn start(
        &mut self,
        machine: &VirtualMachine,
        first_commands: Vec<HardwareCommand>,
        &DeviceContext { memory, link, .. }: &DeviceContext,
        threads: &mut Vec<Thread>,
    ) -> Result<()> {
        self.controller = machine.board().find(USB);
        if self.controller.is_some() {
            first_commands.into_iter().for_each(|command| self.run(command));
            let (done, flushed) = channel();
            self.send_to_usb(UsbCommand::Flush(done));
            flushed.recv()?;
        }
        if let Some(inbox) = self.inbox.take().filter(|_| self.has_vfio()) {
            let mut assignments = machine.assignments()?;
            self.config
                .assigned
                .iter()
                .try_for_each(|device| assignments.assign(device).map(drop))?;
            let switch = ControllerSwitch::new(assignments, machine.board().clone(), link.clone());
            threads.push(threads::start(memory, "vfio", ThreadRole::Vfio, move || {
                switch.serve(&inbox)
            })?);
        }
        Ok(())
    }

    pub fn run(&self, command: HardwareCommand) {
        if self.has_hotplug() && !matches!(command, HardwareCommand::PlugUsb(_)) {
            let _ = self.events.send(SwitchEvent::HardwareCommand(command));
        } else {
            self.send_to_usb(UsbCommand::Hardware(command));
        }
    }

    fn send_to_usb(&self, command: UsbCommand) {
        if let (Some(commands), Some(controller)) = (&self.usb, &self.controller) {
            let _ = commands.send(command);
            controller.ring();
        }
    }
}

impl Drop for HardwareThreads {
    fn drop(&mut self) {
        self.inbox = None;
        let _ = self.events.send(SwitchEvent::End);
    }
}
