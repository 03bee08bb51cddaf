//! The processes that the warden starts, and its links to them.

mod child_process;
pub mod desktop;
mod file_chooser;
mod message_box;
mod monitor;

pub use self::child_process::{ChildProcess, describe_death};
pub use self::file_chooser::choose_file;
pub use self::message_box::MessageBoxWindow;
pub use self::monitor::{MonitorProcess, OpenedImage};
