//! Takes what a session needs from the host, and carries its plan out, natively or in the emulated host.
//!
//! A command calls [`choose_origin`], [`probe`], [`plan_to_run`] and [`prepare`], and then
//! [`ReadySession::run`].

mod boot;
mod build_progress;
mod choice;
mod console;
mod destinations;
mod drives;
mod emulated;
pub mod emulated_saving;
mod emulator;
mod gateway;
pub mod guests;
mod image_requests;
mod introduction;
mod machine;
mod native;
mod origin;
mod prepared;
mod probe;
mod ready;
mod safe_copy;
pub mod saved;
pub mod upkeep;

use std::fs::File;

use anyhow::Result;

pub use self::boot::STARTER_OPTIONS;
pub use self::choice::{choose_origin, has_current_agent};
pub use self::emulated::InnerSession;
pub use self::origin::SavedOrigin;
use self::prepared::Prepared;
pub use self::probe::{Resources, first_facts, plan_to_run, probe};
pub use self::ready::ReadySession;
use crate::config::SessionConfig;
use crate::plan::Plan;

/// Does all that can fail before the guest starts. A template is saved into `checkpoint`.
pub fn prepare(
    config: &SessionConfig,
    plan: &Plan,
    resources: Resources,
    checkpoint: Option<&File>,
) -> Result<ReadySession> {
    let prepared = Prepared::new(config, plan, resources, checkpoint)?;
    if config.emulate { emulated::prepare(prepared) } else { native::prepare(prepared) }
}
