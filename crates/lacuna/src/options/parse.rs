//! Reads the command line, with the profile that it may name.

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::Resettable;
use clap::{CommandFactory, Parser};

use super::{Cli, Command};
use crate::profile;

/// The same command, for part of a command line: another part may have what an option requires.
fn lenient(command: clap::Command) -> clap::Command {
    command.mut_args(|option| option.requires(Resettable::Reset))
}

/// `arguments` begin with the command's name. A wrong command line is a [`clap::Error`].
pub fn parse(mut arguments: Vec<OsString>) -> Result<Command> {
    let whole = |arguments: &[OsString]| [&["lacuna".into()], arguments].concat();
    let commands = Cli::command().mut_subcommands(lenient);
    if let Ok(matches) = commands.clone().try_get_matches_from(whole(&arguments))
        && let Some((name @ ("run" | "doctor"), given)) = matches.subcommand()
        && let Some(path) = profile::named_in(given)
        && let Some((run, command)) =
            commands.find_subcommand("run").zip(commands.find_subcommand(name))
    {
        arguments = profile::expand(path, run, (command, given))?;
    }
    let mut command = Cli::try_parse_from(whole(&arguments))?.command;
    match &mut command {
        Command::Run(options) => options.session.arguments = arguments,
        Command::Open(options) => options.session.arguments = arguments,
        Command::Exec(options) => options.session.arguments = arguments,
        _ => {}
    }
    Ok(command)
}
