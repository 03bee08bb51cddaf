//! The `lacuna` command. While a session runs, its process is the warden.
//!
//! The modules are layers, and each uses only those before it in this list:
//!
//! 1. `config`: what the user has asked for, as plain data.
//! 2. `ui`: messages and questions.
//! 3. `host`: the host's protections, files, devices and network.
//! 4. `plan`: what a session gets and what its levels are, by pure functions.
//! 5. `process`: the monitor and the desktop process, from outside.
//! 6. `session`: the warden of a running session.
//! 7. `runner`: takes what a plan needs, and starts it, natively or with `--emulate`.
//! 8. `cli`: options, profiles and commands.

mod cli;
mod config;
mod host;
mod plan;
mod process;
mod runner;
mod session;
mod ui;

pub use crate::cli::main;
pub use crate::host::kvm::open as open_kvm;
pub use crate::host::network::NetlinkWatcher;
pub use crate::runner::STARTER_OPTIONS;
