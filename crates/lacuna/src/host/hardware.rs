//! The host's devices that a session has, and who has the keyboard and the mouse just now.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lacuna_protocol::hardware::{AssignmentConfig, HardwareCommand, InputHolder, MAX_ASSIGNED};

use super::protection::Protection;
use super::usb::{self, HostUsbDevices};
use super::vfio::AssignablePci;
use super::vfio::helper::VfioLease;
use crate::config::HardwareOptions;
use crate::ui::message::say;

/// The host's devices that a session gets, as plain data.
#[derive(Clone, Default)]
pub struct HardwareFacts {
    /// `None` if no USB device is passed through.
    pub usb: Option<usb::UsbRoute>,
    /// Whether the keyboard and the mouse are among those.
    pub passes_input: bool,
    /// The session's from its start to its end.
    pub assigned: Vec<AssignablePci>,
    /// The USB controllers that go back and forth. With any, no input device is passed through.
    pub switched: Vec<AssignablePci>,
}

/// It is dropped after the monitor has ended, and then gives the devices back to the host.
#[derive(Default)]
pub struct HostDevices {
    pub facts: HardwareFacts,
    usb: Option<HostUsbDevices>,
    lasting_leases: Vec<VfioLease>,
    input_leases: Vec<VfioLease>,
    /// `None` without `--input usb`.
    holder: Option<InputHolder>,
}

impl HostDevices {
    /// Takes nothing from the host yet.
    pub fn find(config: &HardwareOptions, protection: Option<&Protection>) -> Result<Self> {
        let has_usb_input = config.has_usb_input();
        let functions: std::collections::BTreeSet<_> = config.vfio.iter().collect();
        ensure!(
            functions.len() <= MAX_ASSIGNED.into(),
            "a session takes at most {MAX_ASSIGNED} --vfio devices"
        );
        let checked =
            functions.into_iter().map(AssignablePci::check).collect::<Result<Vec<_>>>()?;
        let (switched, assigned): (Vec<_>, Vec<_>) =
            checked.into_iter().partition(|it| it.is_lent && has_usb_input);
        let has_keyboard = |it: &AssignablePci| {
            it.function.usb_devices().iter().any(|it| it.descriptors.is_keyboard())
        };
        ensure!(
            switched.is_empty() || switched.iter().any(has_keyboard),
            "not started: --input usb needs a USB keyboard, and none is plugged into the controller that --vfio names"
        );
        if let Some(AssignablePci { function, .. }) =
            assigned.iter().find(|it| it.is_lent && has_keyboard(it))
        {
            bail!(
                "{function} has a keyboard, which could not come back during the session; add --input usb"
            );
        }
        let passes_input = has_usb_input && switched.is_empty();
        let usb = (passes_input || !config.usb.is_empty())
            .then(|| HostUsbDevices::find(&config.usb, passes_input, protection));
        let usb = usb.transpose()?;
        let route = usb.as_ref().map(|usb| usb.route.clone());
        Ok(Self {
            facts: HardwareFacts { usb: route, passes_input, assigned, switched },
            usb,
            lasting_leases: Vec::new(),
            input_leases: Vec::new(),
            holder: has_usb_input.then_some(InputHolder::Host),
        })
    }

    pub fn take_assigned(&mut self) -> Result<AssignmentConfig> {
        let lent = self.facts.assigned.iter().filter(|it| it.is_lent);
        self.lasting_leases =
            lent.map(|it| VfioLease::take(&it.function)).collect::<Result<_>>()?;
        let assigned = self.facts.assigned.iter().map(AssignablePci::for_monitor).collect();
        Ok(AssignmentConfig { assigned, switches_controllers: !self.facts.switched.is_empty() })
    }

    /// When the descriptor is readable, or the time has passed, [`HostDevices::newcomers`] is due.
    pub fn source(&self) -> (Option<BorrowedFd<'_>>, Option<Duration>) {
        (
            self.usb.as_ref().map(HostUsbDevices::source),
            self.usb.as_ref().and_then(HostUsbDevices::patience),
        )
    }

    pub fn newcomers(&mut self) -> Vec<HardwareCommand> {
        let with_input = self.holder == Some(InputHolder::Session);
        let devices = self.usb.iter_mut().flat_map(|usb| usb.newcomers(with_input));
        let refuse = |error| {
            say(&format!("{error:#}"));
            HardwareCommand::ReturnInput
        };
        devices.map(|device| device.map_or_else(refuse, HardwareCommand::PlugUsb)).collect()
    }

    pub fn switch(&mut self) -> Vec<HardwareCommand> {
        match self.holder {
            Some(InputHolder::Host) => self.take_input().unwrap_or_else(|error| {
                say(&format!("the host keeps the keyboard: {error:#}"));
                Vec::new()
            }),
            Some(InputHolder::Session) => vec![HardwareCommand::ReturnInput],
            None => Vec::new(),
        }
    }

    fn take_input(&mut self) -> Result<Vec<HardwareCommand>> {
        let mut commands = vec![HardwareCommand::TakeInput];
        if let Some(usb) = self.usb.as_mut().filter(|_| self.facts.passes_input) {
            commands.extend(usb.take_input()?.into_iter().map(HardwareCommand::PlugUsb));
        }
        self.input_leases = self
            .facts
            .switched
            .iter()
            .map(|it| VfioLease::take(&it.function))
            .collect::<Result<_>>()?;
        commands.extend(
            self.facts.switched.iter().map(|it| HardwareCommand::PlugController(it.for_monitor())),
        );
        commands.push(HardwareCommand::ConfirmInput);
        self.holder = Some(InputHolder::Session);
        Ok(commands)
    }

    /// Called once the monitor has let go of the keyboard and the mouse.
    pub fn input_returned(&mut self) {
        self.input_leases.clear();
        self.holder = self.holder.map(|_| InputHolder::Host);
    }
}
