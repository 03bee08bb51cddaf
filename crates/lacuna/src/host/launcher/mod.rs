//! Lacuna's entries in the desktop's menus.

mod associations;
pub mod entries;
mod install;

pub use self::install::{forget_last_use, install, remove};
