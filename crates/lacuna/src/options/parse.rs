//! Reads the command line, with the profile that it may name.

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::Resettable;
use clap::{ArgMatches, CommandFactory, Parser};

use super::{CheckpointCommand, Cli, Command};
use crate::profile;

/// The same command, for part of a command line: another part may have what an option requires.
fn lenient(command: clap::Command) -> clap::Command {
    command.mut_args(|option| option.requires(Resettable::Reset)).mut_subcommands(lenient)
}

/// The command line with the settings of the profile that it names, if it does.
fn with_profile(commands: &clap::Command, matches: &ArgMatches) -> Result<Option<Vec<OsString>>> {
    let (words, given) = match matches.subcommand() {
        Some((name @ ("run" | "doctor" | "primary"), given)) => (vec![name], given),
        Some(("checkpoint", matches)) => match matches.subcommand() {
            Some(("create", given)) => (vec!["checkpoint", "create"], given),
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    let command = words.iter().try_fold(commands, |outer, word| outer.find_subcommand(word));
    let (Some(path), Some(run), Some(command)) =
        (profile::named_in(given), commands.find_subcommand("run"), command)
    else {
        return Ok(None);
    };
    let name = given.try_get_raw("name").ok().flatten().into_iter().flatten().map(Into::into);
    let settings = profile::expand(path, run, (command, given))?;
    Ok(Some(words.into_iter().map(Into::into).chain(name).chain(settings).collect()))
}

/// `arguments` begin with the command's name. A wrong command line is a [`clap::Error`].
pub fn parse(mut arguments: Vec<OsString>) -> Result<Command> {
    let whole = |arguments: &[OsString]| [&["lacuna".into()], arguments].concat();
    let commands = Cli::command().mut_subcommands(lenient);
    if let Ok(matches) = commands.clone().try_get_matches_from(whole(&arguments)) {
        arguments = with_profile(&commands, &matches)?.unwrap_or(arguments);
    }
    let mut command = Cli::try_parse_from(whole(&arguments))?.command;
    let session = match &mut command {
        Command::Run(options) => &mut options.session,
        Command::Open(options) => &mut options.session,
        Command::Exec(options) => &mut options.session,
        Command::Primary(options) => &mut options.run.session,
        Command::Checkpoint(CheckpointCommand::Create(options)) => &mut options.run.session,
        _ => return Ok(command),
    };
    session.arguments = arguments;
    Ok(command)
}

/// Adds flags to such a command line, ahead of the user's own.
pub fn with_flags(
    arguments: &[OsString],
    flags: impl IntoIterator<Item = String>,
) -> Vec<OsString> {
    let words = if arguments.first().is_some_and(|first| first == "checkpoint") { 2 } else { 1 };
    let mut arguments = arguments.to_vec();
    arguments.splice(words..words, flags.into_iter().map(Into::into));
    arguments
}
