//! Checks everything that can be checked, and then starts a session.

pub mod agent_config;
pub mod boot;
pub mod build_progress;
pub mod choice;
pub mod console;
pub mod destinations;
pub mod drives;
pub mod emulated;
pub mod emulated_saving;
pub mod guests;
pub mod introduction;
pub mod origin;
pub mod preparation;
pub mod start;
pub mod system;
pub mod window;

use anyhow::Result;

pub use self::choice::{guest, program};
use self::preparation::Prepared;
pub use self::system::System;

fn run(system: System) -> Result<u8> {
    let prepared = Prepared::new(system)?;
    if system.options().starts_emulator() { prepared.start_emulated() } else { prepared.start() }
}
