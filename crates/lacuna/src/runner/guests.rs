//! The guests that come with Lacuna.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use lacuna_images::recipe::{self, BuildOptions, Recipe};

use super::build_progress::build_with_progress;
use crate::config::BuiltinGuest;
use crate::ui::message::say;
use crate::ui::queue;

/// By then, a refresh in the background has been due for a week.
const WARNING_AGE_DAYS: u64 = 14;

pub fn recipe(guest: BuiltinGuest) -> &'static Recipe {
    match guest {
        BuiltinGuest::Minimal => &recipe::STARTER,
        BuiltinGuest::Desktop => &recipe::DESKTOP,
        BuiltinGuest::Tor => &recipe::TOR,
        BuiltinGuest::Agent => &recipe::AGENT,
        BuiltinGuest::EmulatedHost => &recipe::EMULATED_HOST,
    }
}

/// As `lacuna image` takes it.
pub fn name(guest: BuiltinGuest) -> String {
    guest.to_possible_value().map(|it| it.get_name().into()).unwrap_or_default()
}

/// Whole days since its packages were current, if it is built.
pub fn age_in_days(guest: BuiltinGuest) -> Option<u64> {
    Some(recipe(guest).date()?.elapsed().unwrap_or_default().as_secs() / (24 * 3600))
}

pub fn warn_if_old(guest: BuiltinGuest, title: &str) {
    if let Some(days @ WARNING_AGE_DAYS..) = age_in_days(guest) {
        say(&format!(
            "{title} has had no security updates for {days} days; `lacuna image upkeep` gets them now"
        ));
    }
}

/// Returns the guest's folder, after building it if need be.
pub fn get(guest: BuiltinGuest) -> Result<PathBuf> {
    build(guest, &BuildOptions::for_stderr())
}

pub fn build(guest: BuiltinGuest, options: &BuildOptions) -> Result<PathBuf> {
    if queue::is_in_window() && recipe(guest).find().is_none() {
        build_with_progress(&name(guest), options.emulate)?;
    }
    recipe(guest).build(options)
}
