//! The command line.

pub mod help;
pub mod package_files;
