//! What takes too long for CI: distribution boots, other host kernels' settings, and an installation.

mod debian;
#[path = "../residue/experiment.rs"]
mod experiment;
mod hosts;
mod install;
