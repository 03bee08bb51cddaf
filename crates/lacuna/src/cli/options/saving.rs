//! The options of `lacuna checkpoint` and `lacuna primary`.

use clap::{Arg, Args, Subcommand, ValueEnum};

use super::session::RunOptions;
use crate::cli::help;
use crate::config::CheckpointName;

/// Hides from the help the options for the host's files, devices and keys, which a saved machine cannot have.
pub fn hide_the_hosts(option: Arg) -> Arg {
    hide(option, &["share", "input", "usb", "vfio", "token", "token_ask"])
}

fn hide_a_sessions(option: Arg) -> Arg {
    hide(
        hide_the_hosts(option),
        &["address", "import", "from", "no_checkpoint", "require", "keep_in_ram"],
    )
}

fn hide(option: Arg, ids: &[&str]) -> Arg {
    if ids.contains(&option.get_id().as_str()) { option.hide(true) } else { option }
}

#[derive(Subcommand)]
pub enum CheckpointCommand {
    /// Boot a system, wait until it is ready, and save it; or save a running primary
    #[command(before_help = help::CREATE, after_help = help::CREATE_WARNING, mut_args = hide_a_sessions)]
    Create(Box<CreateOptions>),
    /// Show your checkpoints, and whether each can still be used
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a checkpoint; sessions that run from it go on
    Delete { name: CheckpointName },
}

#[derive(Args)]
pub struct CreateOptions {
    /// For `lacuna run --from NAME`
    pub name: CheckpointName,
    /// Save the system in which `lacuna exec` runs programs
    #[arg(long, conflicts_with_all = ["path", "desktop", "kernel", "cmdline", "disk", "cdrom", "disk_size", "cloud_init"])]
    pub exec: bool,
    #[arg(long, hide = true)]
    pub tor_gateway: bool,
    /// Save this running primary [default: the only session]
    #[arg(long, value_name = "ID", conflicts_with_all = ["exec", "until", "cpu", "path", "desktop", "kernel", "memory", "cpus"])]
    pub of: Option<Option<String>>,
    /// The guest is ready once it has printed this on its serial port [default: once a built-in guest says so, or another is at rest]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub until: Option<String>,
    /// The processor that the guest sees [default: host]
    #[arg(long, ignore_case = true)]
    pub cpu: Option<Cpu>,
    /// Replace a checkpoint that has this name
    #[arg(long)]
    pub replace: bool,
    #[command(flatten)]
    pub run: RunOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Cpu {
    /// This host's; the checkpoint then needs the same model
    Host,
    /// x86-64-v2, so that it also starts on the vendor's other models
    Baseline,
}

#[derive(Args)]
pub struct PrimaryOptions {
    #[command(flatten)]
    pub run: RunOptions,
    /// Say how long each step of a fork takes
    #[arg(long)]
    pub times: bool,
}
