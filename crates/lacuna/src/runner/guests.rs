//! The guests that come with Lacuna.

use std::path::PathBuf;

use anyhow::Result;
use lacuna_images::recipe::{self, Recipe};

use super::build_progress::build_with_progress;
use crate::config::BuiltinGuest;
use crate::ui::queue;

pub fn recipe(guest: BuiltinGuest) -> &'static Recipe {
    match guest {
        BuiltinGuest::Minimal => &recipe::STARTER,
        BuiltinGuest::Desktop => &recipe::DESKTOP,
        BuiltinGuest::Agent => &recipe::AGENT,
        BuiltinGuest::EmulatedHost => &recipe::EMULATED_HOST,
    }
}

/// Returns the guest's folder, after building it if need be.
pub fn get(guest: BuiltinGuest) -> Result<PathBuf> {
    if queue::is_in_window() {
        build_with_progress(guest)?;
    }
    recipe(guest).get()
}
