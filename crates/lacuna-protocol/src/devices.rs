//! The optional devices of a machine.

use serde::{Deserialize, Serialize};

/// An optional device, as plain data. It goes unchanged from the session's plan to the monitor, which builds the
/// device in its `devices.rs`. Checkpoints hold it by name, so variants and fields are never renamed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceConfig {
    /// A GPU, a keyboard and a tablet.
    Screen {
        /// The host's, for a guest that asks: lines as in /etc/default/keyboard. The desktop guest's also have the
        /// language and the time zone.
        keyboard_layout: String,
        /// A checkpoint's guest keeps its screen, even if nobody sees it.
        is_shown: bool,
    },
    Sound {
        route: SoundRoute,
        streams: SoundStreams,
    },
    /// It follows a [`DeviceConfig::Screen`].
    Touchpad,
}

/// How a sound card's samples reach the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SoundRoute {
    Desktop,
    /// The warden has attached a card to the kernel module's session.
    Module,
    /// The card leads nowhere.
    Absent,
}

/// Version 1 checkpoints hold it, so the order of its variants is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SoundStreams {
    Out,
    Duplex,
}
