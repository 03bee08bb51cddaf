//! Which window system the user's desktop has.

use std::env;

#[derive(Clone, PartialEq, Eq)]
pub enum WindowSystem {
    /// With the desktop's name, if it gives one.
    Wayland(Option<String>),
    X11,
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl WindowSystem {
    /// The one that winit will choose.
    pub fn of_host() -> Option<Self> {
        if variable("WAYLAND_DISPLAY").is_some() {
            Some(Self::Wayland(variable("XDG_CURRENT_DESKTOP")))
        } else {
            variable("DISPLAY").map(|_| Self::X11)
        }
    }
}
