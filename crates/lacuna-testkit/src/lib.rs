//! What tests need outside the lab: programs that they talk to, and displays and a sound server of their own.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a failure here is a failed test")]

pub mod desk;
pub mod desktop;
mod native;
pub mod pipewire;
mod process;
pub mod pulse;
pub mod wayland;
pub mod x11;

pub use lacuna_verify::Finished;
pub use native::{apart, eventually, lacuna_apart, native_sh, release_folder, workspace};
pub use process::{Process, native_spawn, trace};

/// Fails the test at an error.
#[track_caller]
pub fn must<T>(result: anyhow::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
