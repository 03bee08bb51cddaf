//! The user's desktop, while the session has another terminal. Its lock screen does not cover that terminal, so this
//! decides who may come back there.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::idle;
use super::session_facts::SessionFacts;
use crate::host::desktop_settings::DesktopSettings;
use crate::host::logind::Logind;

/// The values of `XDG_CURRENT_DESKTOP` whose lock screens set logind's `LockedHint`.
const REPORT_THEIR_LOCK: [&str; 4] = ["GNOME", "ubuntu:GNOME", "GNOME-Classic:GNOME", "KDE"];
const LOCKING_TIME: Duration = Duration::from_secs(3);

/// What to do about a switch to the session's terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Show,
    /// The desktop's own lock screen will ask for the password.
    SendBack,
    /// The desktop may be locked without saying so.
    AskForPassword,
}

struct LockState {
    is_reported: bool,
    has_fresh_password: bool,
}

impl LockState {
    /// `is_locked` is logind's hint, if it has one.
    fn admit(&mut self, is_locked: Option<bool>) -> Admission {
        let has_password = std::mem::take(&mut self.has_fresh_password);
        self.is_reported |= is_locked == Some(true);
        match is_locked {
            Some(true) => Admission::SendBack,
            Some(false) if self.is_reported => Admission::Show,
            _ if has_password => Admission::Show,
            _ => Admission::AskForPassword,
        }
    }
}

pub struct UserDesktop {
    logind: Rc<Logind>,
    session: SessionFacts,
    lock: LockState,
    /// How long it may be left alone before it locks.
    pub idle_limit: Option<Duration>,
}

impl UserDesktop {
    /// The user has just given their password.
    pub(super) fn new(logind: Rc<Logind>, session: SessionFacts) -> Result<Self> {
        logind.subscribe(&session.object)?;
        let settings = DesktopSettings::of_host();
        let is_reported = REPORT_THEIR_LOCK.contains(&&*settings.name);
        let lock = LockState { is_reported, has_fresh_password: true };
        Ok(Self { logind, session, lock, idle_limit: idle::limit(&settings) })
    }

    pub fn terminal(&self) -> u8 {
        self.session.terminal
    }

    fn is_locked(&self) -> Option<bool> {
        self.logind.get(&self.session.object, "LockedHint").ok()
    }

    pub fn admit(&mut self) -> Admission {
        self.lock.admit(self.is_locked())
    }

    pub fn note_password(&mut self) {
        self.lock.has_fresh_password = true;
    }

    /// Gives its lock screen a moment to come up. If that does not say so, the way back takes a password.
    pub fn lock(&mut self) {
        let _ = self.logind.call::<()>(&self.session.object, "Lock", ());
        let deadline = Instant::now() + LOCKING_TIME;
        while self.is_locked() == Some(false) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.lock =
            LockState { is_reported: self.is_locked() == Some(true), has_fresh_password: false };
    }
}

#[cfg(test)]
mod tests {
    use super::Admission::{AskForPassword, SendBack, Show};
    use super::*;

    fn admissions<const N: usize>(is_reported: bool, hints: [Option<bool>; N]) -> [Admission; N] {
        let mut lock = LockState { is_reported, has_fresh_password: true };
        hints.map(|hint| lock.admit(hint))
    }

    #[test]
    fn a_desktop_that_reports_its_lock_decides() {
        let hints = [Some(false), Some(true), Some(false), None];
        assert_eq!(admissions(true, hints), [Show, SendBack, Show, AskForPassword]);
    }

    #[test]
    fn any_other_takes_a_password_for_each_return_until_it_has_reported_a_lock() {
        let hints = [Some(false), Some(false), Some(true), Some(false)];
        assert_eq!(admissions(false, hints), [Show, AskForPassword, SendBack, Show]);
    }

    #[test]
    fn a_password_neither_opens_a_locked_desktops_session_nor_lasts() {
        assert_eq!(admissions(false, [Some(true), None]), [SendBack, AskForPassword]);
    }
}
