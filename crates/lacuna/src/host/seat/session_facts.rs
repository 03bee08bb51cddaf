//! What logind says of a login session.

use anyhow::Result;
use dbus::Path;

use crate::host::logind::{Logind, LogindObject};

pub struct SessionFacts {
    pub object: LogindObject,
    pub user: u32,
    /// Such as `tty`, `x11` or `wayland`.
    pub kind: String,
    pub terminal: u8,
}

impl SessionFacts {
    pub fn of(logind: &Logind, id: &str) -> Result<Self> {
        let (path,) = logind.call(&LogindObject::manager(), "GetSession", (id,))?;
        let object = LogindObject::session(path);
        let (user, _): (u32, Path) = logind.get(&object, "User")?;
        let terminal = logind.get::<u32>(&object, "VTNr")?.try_into()?;
        Ok(Self { user, kind: logind.get(&object, "Type")?, terminal, object })
    }

    /// The session that is on the screen. `None` if there is none, or no logind.
    pub fn of_active(logind: &Logind) -> Option<Self> {
        let seat = LogindObject::first_seat();
        let (id, _): (String, Path) = logind.get(&seat, "ActiveSession").ok()?;
        // To logind, an empty ID means the caller's own session.
        Self::of(logind, Some(&*id).filter(|id| !id.is_empty())?).ok()
    }
}
