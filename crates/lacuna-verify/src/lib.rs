//! Plants markers in sessions on an emulated host, and searches that host's RAM, disk and swap from
//! outside. `lacuna verify` runs these experiments, and the lab's tests are built from the same parts.

mod channels;
mod endings;
pub mod fragment;
mod host;
pub mod machine_control;
mod patience;
mod process;
mod report;
mod run;
pub mod scanner;
pub mod scripts;
mod stage;
pub mod trial;

pub use host::{Host, Plan, SET_UP};
pub use patience::wait_until;
pub use process::{Finished, Process, Source};
pub use report::Report;
pub use run::{Extent, verify};
