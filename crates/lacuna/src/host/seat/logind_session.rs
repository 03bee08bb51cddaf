//! The seat through a logind session. logind opens the devices, and takes them back at each switch.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use lacuna_protocol::direct::Terminals;

use super::opener::OpenedSession;
use super::session_facts::SessionFacts;
use super::{Backlight, DeviceNode, Seat, SeatEvent, UserDesktop};
use crate::host::kms::DrmFile;
use crate::host::logind::{Logind, LogindObject};

pub struct LogindSeat {
    logind: Rc<Logind>,
    session: SessionFacts,
    /// With the session that was opened beside it.
    desktop: Option<(UserDesktop, OpenedSession)>,
    card: Option<(u32, u32)>,
    /// logind sends no signal for a card that is active as it is opened.
    is_newly_active: bool,
}

impl LogindSeat {
    pub fn take(
        logind: Rc<Logind>,
        session: SessionFacts,
        desktop: Option<(UserDesktop, OpenedSession)>,
    ) -> Result<Self> {
        logind.subscribe(&session.object)?;
        let () = (logind.call(&session.object, "TakeControl", (false,)))
            .context("another program has this terminal's screen")?;
        Ok(Self { logind, session, desktop, card: None, is_newly_active: false })
    }

    /// Also returns whether the device is inactive.
    fn take_device(&self, device: &DeviceNode) -> Result<(File, bool)> {
        self.logind.call(&self.session.object, "TakeDevice", device.number)
    }
}

impl AsFd for LogindSeat {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.logind.as_fd()
    }
}

impl Seat for LogindSeat {
    fn terminals(&self) -> Terminals {
        let desktop = self.desktop.as_ref().map(|(desktop, _)| desktop.terminal());
        Terminals { own: self.session.terminal, desktop }
    }

    fn desktop(&mut self) -> Option<&mut UserDesktop> {
        self.desktop.as_mut().map(|(desktop, _)| desktop)
    }

    fn open_card(&mut self, card: &DeviceNode) -> Result<Rc<DrmFile>> {
        let (file, is_inactive) = self.take_device(card)?;
        (self.card, self.is_newly_active) = (Some(card.number), !is_inactive);
        Ok(Rc::new(DrmFile(file)))
    }

    fn open_device(&self, device: &DeviceNode) -> Result<File> {
        Ok(self.take_device(device)?.0)
    }

    fn close_device(&self, device: &DeviceNode) {
        let _unplugged =
            self.logind.call::<()>(&self.session.object, "ReleaseDevice", device.number);
    }

    fn next_event(&mut self) -> Result<Option<SeatEvent>> {
        if std::mem::take(&mut self.is_newly_active) {
            return Ok(Some(SeatEvent::Activated));
        }
        while let Some(signal) = self.logind.next_signal()? {
            let (major, minor, why) = signal.get3::<u32, u32, &str>();
            let is_of_card = major.zip(minor) == self.card;
            match signal.member().as_deref() {
                Some("PauseDevice") if is_of_card && why == Some("gone") => {
                    bail!("logind has taken the screen away")
                }
                Some("PauseDevice") if is_of_card => return Ok(Some(SeatEvent::Deactivated)),
                Some("ResumeDevice") if is_of_card => return Ok(Some(SeatEvent::Activated)),
                Some("Lock") => return Ok(Some(SeatEvent::Lock)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// On a seat with virtual terminals, logind takes the devices without waiting.
    fn let_go(&self) {}

    fn switch_to(&self, terminal: u8) -> Result<()> {
        self.logind.call(&LogindObject::first_seat(), "SwitchTo", (u32::from(terminal),))
    }

    fn set_brightness(&self, backlight: &Backlight, level: u32) -> Result<()> {
        let request = ("backlight", backlight.name(), level);
        self.logind.call(&self.session.object, "SetBrightness", request)
    }
}

impl Drop for LogindSeat {
    fn drop(&mut self) {
        let _ = self.logind.call::<()>(&self.session.object, "ReleaseControl", ());
        // The opened session's end would do this too, a moment later.
        if let Some(desktop) = self.terminals().desktop.filter(|_| self.is_on_screen()) {
            let _ = self.switch_to(desktop);
        }
    }
}
