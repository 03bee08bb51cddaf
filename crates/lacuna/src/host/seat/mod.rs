//! The seat: a virtual terminal, with the screen and the input devices that go with it.

mod backlight;
mod bare;
mod desktop;
mod devices;
mod idle;
mod logind_session;
pub mod opener;
pub mod polkit;
mod session_facts;
mod terminal;

use std::fs::File;
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use lacuna_protocol::direct::Terminals;

pub use self::backlight::Backlight;
pub use self::bare::SWITCH_SIGNAL;
pub use self::desktop::{Admission, UserDesktop};
pub use self::devices::{Hotplug, InputDevice, LidSwitch};
use self::logind_session::LogindSeat;
use self::opener::OpenedSession;
use self::session_facts::SessionFacts;
use super::device_node::DeviceNode;
use super::display::WindowSystem;
use super::kms::DrmFile;
use super::logind::Logind;

pub enum SeatEvent {
    /// The session's terminal is the active one, and the card is its to use.
    Activated,
    /// It is being switched away, or has been. Answered by [`Seat::let_go`].
    Deactivated,
    /// Someone has asked logind to lock the user's sessions.
    Lock,
}

/// It is readable when [`Seat::next_event`] may have something.
pub trait Seat: AsFd {
    fn terminals(&self) -> Terminals;
    /// The desktop that the user came from, unless that was a text console.
    fn desktop(&mut self) -> Option<&mut UserDesktop>;
    /// Opens the card that shows the session. Its state gives the events.
    fn open_card(&mut self, card: &DeviceNode) -> Result<Rc<DrmFile>>;
    fn open_device(&self, device: &DeviceNode) -> Result<File>;
    fn close_device(&self, device: &DeviceNode);
    /// It does not wait. Call it until it gives `None`, before each wait.
    fn next_event(&mut self) -> Result<Option<SeatEvent>>;
    fn let_go(&self);
    fn switch_to(&self, terminal: u8) -> Result<()>;
    fn set_brightness(&self, backlight: &Backlight, level: u32) -> Result<()>;

    fn is_on_screen(&self) -> bool {
        terminal::active() == Some(self.terminals().own)
    }
}

/// On a desktop this asks for the user's password, and gets a new terminal. A text console is taken over as it is.
pub fn take() -> Result<Box<dyn Seat>> {
    let is_root = rustix::process::geteuid().is_root();
    let active = match Logind::connect().map(Rc::new) {
        Ok(logind) => SessionFacts::of_active(&logind).map(|session| (logind, session)),
        Err(_) => None,
    };
    let Some((logind, active)) = active else {
        ensure!(
            is_root,
            "--display direct needs you to be logged in at this computer's own screen, through logind"
        );
        return Ok(Box::new(bare::BareSeat::take()?));
    };
    let has_desktop = active.kind != "tty" || WindowSystem::of_host().is_some();
    if is_root && has_desktop {
        // polkit asks root for no password, so nothing would keep others from a locked session.
        bail!("on a desktop, run --display direct as the desktop's own user, without sudo");
    }
    ensure!(
        is_root || active.user == rustix::process::geteuid().as_raw(),
        "--display direct needs your own login to be on the screen, and another user's is"
    );
    Ok(Box::new(if has_desktop {
        let opened = OpenedSession::open()?;
        let own = SessionFacts::of(&logind, opened.id())?;
        let desktop = UserDesktop::new(logind.clone(), active)?;
        LogindSeat::take(logind, own, Some((desktop, opened)))?
    } else {
        LogindSeat::take(logind, active, None)?
    }))
}
