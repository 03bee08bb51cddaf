//! Lacuna in the desktop's menus, and how it speaks when it is started from there.

mod associations;
mod board;
pub mod entries;
mod install;
mod progress;

pub use self::board::{
    Declined, IN_WINDOW, conclude, is_in_window, pin, speak_in_window, use_window,
};
pub use self::install::{install, remove};
pub use self::progress::build_with_progress;
