//! The messages of `--display direct`, between the warden, which has the seat, and the desktop process, which draws.

use serde::{Deserialize, Serialize};

use crate::desktop::{Rect, Size};
use crate::hardware::InputSealing;
use crate::{Descriptor, Link};

/// The warden's end, and the desktop process's.
pub type SeatLink = Link<SeatCommand, SeatRequest>;
pub type SeatClientLink = Link<SeatRequest, SeatCommand>;

#[derive(Serialize, Deserialize)]
pub struct DirectConfig {
    pub seat: Descriptor,
    pub terminals: Terminals,
    /// As `/etc/default/keyboard` has it.
    pub keyboard_layout: String,
    /// `None` unless events must come through `lacuna_input`.
    pub input_sealing: Option<InputSealing>,
}

/// Numbers of virtual terminals, which are also those of their function keys.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Terminals {
    pub own: u8,
    /// `None` if the session has taken over a text console.
    pub desktop: Option<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum SeatCommand {
    /// The screen now shows this dma-buf, which holds zeros.
    Show(Descriptor, ScanoutLayout),
    /// Stop drawing, and let go of the input devices. Answered by [`SeatRequest::Hidden`].
    Hide,
    /// An evdev file, to read until the next [`SeatCommand::Hide`].
    Input(Descriptor),
    Flushed,
    /// The last message.
    Failed(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ScanoutLayout {
    pub size: Size,
    /// The bytes from one row to the next.
    pub stride: u32,
    /// XRGB2101010, in the place of XRGB8888.
    pub is_deep: bool,
    /// How many of the screen's pixels make one of the user interface.
    pub scale: f64,
}

#[derive(Serialize, Deserialize)]
pub enum SeatRequest {
    /// Answered by [`SeatCommand::Show`], or by [`SeatCommand::Hide`] if the user is on another terminal.
    Open,
    /// This part has been drawn. Answered by [`SeatCommand::Flushed`].
    Flush(Rect),
    Hidden,
    /// Someone has used the keyboard or the pointer lately.
    NotIdle,
    SwitchTo(u8),
    Key(SystemKey),
    /// Something that the user should know.
    Notice(String),
}

/// The keys that the desktop would act on, were it not switched away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SystemKey {
    Brighter,
    Dimmer,
    Louder,
    Quieter,
    Mute,
    Lock,
}
