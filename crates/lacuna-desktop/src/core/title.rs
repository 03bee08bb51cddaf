//! The title says who gets the keys.

use lacuna_protocol::WindowPurpose;
use lacuna_protocol::hardware::InputHolder;

/// The guest can paint a false dialog, but cannot set these titles.
pub const OFFERING: &str = "Lacuna asks whether to save changes";
pub const USING: &str = "Lacuna asks whether to use a key";

/// `usb` is who has the USB keyboard, if keys come that way.
pub fn title(purpose: WindowPurpose, usb: Option<InputHolder>, has_focus: bool) -> &'static str {
    match usb {
        _ if purpose == WindowPurpose::Primary => "NOT PRIVATE - Lacuna's primary machine",
        None if has_focus => "Lacuna has the keyboard - Ctrl+Alt+Shift+Backspace ends the session",
        None => "Lacuna does not have the keyboard",
        Some(InputHolder::Host) => {
            "The host has the USB keyboard - Left Ctrl + Left Alt hands it to Lacuna"
        }
        Some(InputHolder::Session) => {
            "Lacuna has the USB keyboard - Left Ctrl + Left Alt gives it back"
        }
    }
}
