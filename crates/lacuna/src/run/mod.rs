//! Checks everything that can be checked, and then starts a session.

mod agent_config;
mod boot;
mod choice;
mod console;
mod destinations;
mod drives;
mod introduction;
mod preparation;
mod start;
mod system;
mod window;

use anyhow::Result;

pub use self::choice::{guest, program};
use self::preparation::Prepared;
pub use self::system::System;

fn run(system: System) -> Result<u8> {
    let prepared = Prepared::new(system)?;
    if system.options().starts_emulator() { prepared.start_emulated() } else { prepared.start() }
}
