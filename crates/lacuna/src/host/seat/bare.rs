//! The seat for root without a login session. The terminal stays in text mode with its keyboard on, and the input
//! devices are grabbed instead. So the kernel alone brings the console back after a kill.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use drm::Device;
use lacuna_protocol::direct::Terminals;
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::terminal::{self, VirtualTerminal};
use super::{Backlight, DeviceNode, Seat, SeatEvent, UserDesktop};
use crate::host::kms::DrmFile;

/// Every thread must have it blocked. It does no harm to a process that has let go of the terminal.
pub const SWITCH_SIGNAL: Signal = Signal::SIGURG;

pub struct BareSeat {
    terminal: VirtualTerminal,
    number: u8,
    signals: SignalFd,
    card: Option<Rc<DrmFile>>,
    is_active: bool,
}

impl BareSeat {
    pub fn take() -> Result<Self> {
        let number = terminal::active().context("--display direct needs virtual terminals")?;
        let terminal = VirtualTerminal::open(number)?;
        ensure!(
            terminal.shows_text()?,
            "a display server has the screen, and logind does not know of it; switch to a text console, and run --display direct there"
        );
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = SignalFd::with_flags(&SWITCH_SIGNAL.into(), flags)?;
        terminal.announce_switches(Some(SWITCH_SIGNAL))?;
        Ok(Self { terminal, number, signals, card: None, is_active: false })
    }
}

impl AsFd for BareSeat {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Seat for BareSeat {
    fn terminals(&self) -> Terminals {
        Terminals { own: self.number, desktop: None }
    }

    fn desktop(&mut self) -> Option<&mut UserDesktop> {
        None
    }

    fn open_card(&mut self, card: &DeviceNode) -> Result<Rc<DrmFile>> {
        Ok(self.card.insert(Rc::new(DrmFile(self.open_device(card)?))).clone())
    }

    fn open_device(&self, device: &DeviceNode) -> Result<File> {
        device.open()
    }

    fn close_device(&self, _: &DeviceNode) {}

    fn next_event(&mut self) -> Result<Option<SeatEvent>> {
        let has_signal = self.signals.read_signal()?.is_some();
        if self.is_active {
            self.is_active = !has_signal;
            return Ok(has_signal.then_some(SeatEvent::Deactivated));
        }
        if !self.is_on_screen() {
            return Ok(None);
        }
        self.is_active = true;
        if let Some(card) = &self.card {
            card.acquire_master_lock().context("another program has the screen")?;
        }
        Ok(Some(SeatEvent::Activated))
    }

    fn let_go(&self) {
        let _ = self.card.as_ref().map(|card| card.release_master_lock());
        let _ = self.terminal.allow_release();
    }

    fn switch_to(&self, terminal: u8) -> Result<()> {
        Ok(self.terminal.switch_to(terminal)?)
    }

    fn set_brightness(&self, backlight: &Backlight, level: u32) -> Result<()> {
        backlight.write(level)
    }
}

impl Drop for BareSeat {
    fn drop(&mut self) {
        // What was typed while no desktop process held the keyboard must not reach a shell.
        let _ = self.terminal.discard_typed();
        let _ = self.terminal.announce_switches(None);
    }
}
