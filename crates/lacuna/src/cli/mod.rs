//! The command line.

pub mod checkpoint;
pub mod doctor;
pub mod help;
pub mod modules;
pub mod options;
pub mod package_files;
pub mod primary;
pub mod profile;
pub mod token_log;
pub mod verify;
pub mod vfio;
