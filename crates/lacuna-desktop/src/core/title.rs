//! The title says who gets the keys.

use lacuna_protocol::WindowPurpose;
use lacuna_protocol::hardware::InputHolder;

/// The guest can paint a false dialog, but cannot set these titles.
pub const OFFERING: &str = "Lacuna asks whether to save changes";
pub const USING: &str = "Lacuna asks whether to use a key";

/// `holder` is who has the keyboard, if keys come over USB or, with `is_in_module`, through `lacuna_input`.
pub fn title(
    purpose: WindowPurpose,
    holder: Option<InputHolder>,
    is_in_module: bool,
    has_focus: bool,
) -> &'static str {
    match holder {
        _ if purpose == WindowPurpose::Primary => "NOT PRIVATE - Lacuna's primary machine",
        None if has_focus => "Lacuna has the keyboard - Ctrl+Alt+Shift+Backspace ends the session",
        None => "Lacuna does not have the keyboard",
        Some(InputHolder::Host) if is_in_module => {
            "The host has the keyboard - Left Ctrl + Left Alt hands it to Lacuna"
        }
        Some(InputHolder::Session) if is_in_module => {
            "Lacuna has the keyboard, privately - Left Ctrl + Left Alt gives it back"
        }
        Some(InputHolder::Host) => {
            "The host has the USB keyboard - Left Ctrl + Left Alt hands it to Lacuna"
        }
        Some(InputHolder::Session) => {
            "Lacuna has the USB keyboard - Left Ctrl + Left Alt gives it back"
        }
    }
}
