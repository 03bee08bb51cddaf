//! Plants markers in sessions on an emulated host, and searches that host's RAM, disk and swap from
//! outside. `lacuna verify` runs these experiments, and the lab's tests are built from the same parts.
//! [`this_host`] runs them on the real host.

mod channels;
mod diagnosis;
mod endings;
pub mod fragment;
mod host;
pub mod input_markers;
mod key_file;
mod local_process;
pub mod machine_control;
mod patience;
mod process;
mod report;
mod run;
mod runner;
pub mod scanner;
pub mod scripts;
pub mod this_host;
pub mod trial;

pub use diagnosis::{ChannelFinding, Diagnosis};
pub use host::{HostPlan, SET_UP, SearchableHost};
pub use local_process::spawn_local;
pub use patience::wait_until;
pub use process::{DrivenProcess, Finished, ProcessInput};
pub use report::{ChannelOutcome, VerifyReport};
pub use run::{VerifyExtent, verify};
