//! A running session.

pub mod control_server;
pub mod desktop;
pub mod guest_tasks;
pub mod registry;
pub mod restarts;
pub mod tokens;
pub mod warden;
