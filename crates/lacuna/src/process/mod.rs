//! The processes that the warden starts, and its links to them.

mod child_process;
pub mod desktop;
mod message_box;
mod monitor;

pub use self::child_process::{ChildProcess, describe_death};
pub use self::message_box::MessageBoxWindow;
pub use self::monitor::MonitorProcess;
