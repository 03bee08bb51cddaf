//! The title says who gets the keys, or what Lacuna asks.

use lacuna_protocol::WindowPurpose;
use lacuna_protocol::hardware::InputHolder;

/// A state, and perhaps what to do about it.
pub type Title = (&'static str, Option<&'static str>);

/// The guest can paint a false dialog, but cannot set these titles.
pub const OFFERING: Title = ("Lacuna asks whether to save changes", None);
pub const USING: Title = ("Lacuna asks whether to use a key", None);
pub const PRINTING: Title = ("Lacuna asks whether to print", None);

/// `holder` is who has the keyboard, if keys come over USB or, with `is_in_module`, through `lacuna_input`.
pub fn title(
    purpose: WindowPurpose,
    holder: Option<InputHolder>,
    is_in_module: bool,
    has_focus: bool,
) -> Title {
    const HAND_OVER: Option<&str> = Some("Left Ctrl + Left Alt hands it to Lacuna");
    const GIVE_BACK: Option<&str> = Some("Left Ctrl + Left Alt gives it back");
    match holder {
        _ if purpose == WindowPurpose::Primary => ("NOT PRIVATE - Lacuna's primary machine", None),
        None if has_focus => {
            ("Lacuna has the keyboard", Some("Ctrl+Alt+Shift+Backspace ends the session"))
        }
        None => ("Lacuna does not have the keyboard", None),
        Some(InputHolder::Host) if is_in_module => ("The host has the keyboard", HAND_OVER),
        Some(InputHolder::Session) if is_in_module => {
            ("Lacuna has the keyboard, privately", GIVE_BACK)
        }
        Some(InputHolder::Host) => ("The host has the USB keyboard", HAND_OVER),
        Some(InputHolder::Session) => ("Lacuna has the USB keyboard", GIVE_BACK),
    }
}

/// `before` is the count of key uses, once there are any.
pub fn text(before: Option<&str>, (state, advice): Title) -> String {
    Vec::from_iter([before, Some(state), advice].into_iter().flatten()).join(" - ")
}
