//! A running session, as its warden sees it, and how other commands reach it.

mod control_server;
mod desktop;
pub mod direct;
pub mod gateway;
pub mod guest_tasks;
mod helper;
mod levels;
pub mod passphrase;
pub mod registry;
mod restarts;
mod sleep;
pub mod tokens;
mod wakeup;
pub mod warden;

pub use self::control_server::ControlServer;
pub use self::desktop::{DesktopSetup, DesktopSupervisor, WindowSetup};
