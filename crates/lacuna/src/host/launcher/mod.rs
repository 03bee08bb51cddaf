//! Lacuna in the desktop's menus, and how it speaks when it is started from there.

mod associations;
pub mod entries;
pub mod install;

pub use self::install::{install, remove};
pub use crate::runner::build_progress::build_with_progress;
pub use crate::ui::queue::{
    Declined, IN_WINDOW, conclude, is_in_window, pin, speak_in_window, use_window,
};
