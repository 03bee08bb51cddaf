//! The title says who gets the keys.

use lacuna_protocol::Purpose;
use lacuna_protocol::hardware::Holder;

/// The guest can paint a false dialog, but cannot set these titles.
pub const OFFERING: &str = "Lacuna asks whether to save changes";
pub const USING: &str = "Lacuna asks whether to use a key";

/// `usb` is who has the USB keyboard, if keys come that way.
pub fn title(purpose: Purpose, usb: Option<Holder>, has_focus: bool) -> &'static str {
    match usb {
        _ if purpose == Purpose::Primary => "NOT PRIVATE - Lacuna's primary machine",
        None if has_focus => "Lacuna has the keyboard - Ctrl+Alt+Shift+Backspace ends the session",
        None => "Lacuna does not have the keyboard",
        Some(Holder::Host) => {
            "The host has the USB keyboard - Left Ctrl + Left Alt hands it to Lacuna"
        }
        Some(Holder::Session) => "Lacuna has the USB keyboard - Left Ctrl + Left Alt gives it back",
    }
}
