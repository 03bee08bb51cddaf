//! Reads the command line, with the profile that it may name.

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::Resettable;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches};

use super::options::{Cli, Command};
use super::{profile, usage};

/// A switch that is given twice loses nothing. A second value is an error, unless its option takes a list.
fn with_repeatable_switches(command: clap::Command) -> clap::Command {
    let repeatable = |option: Arg| match option.get_action() {
        ArgAction::SetTrue => option.clone().overrides_with(option.get_id()),
        _ => option,
    };
    command.mut_args(repeatable).mut_subcommands(with_repeatable_switches)
}

fn commands() -> clap::Command {
    with_repeatable_switches(Cli::command())
}

fn whole(arguments: &[OsString]) -> Vec<OsString> {
    [&["lacuna".into()], arguments].concat()
}

/// The same command, for part of a command line: another part may have what an option requires.
fn lenient(command: clap::Command) -> clap::Command {
    command.mut_args(|option| option.requires(Resettable::Reset)).mut_subcommands(lenient)
}

/// The command line with the settings of the profile that it names, if it does.
fn with_profile(commands: &clap::Command, matches: &ArgMatches) -> Result<Option<Vec<OsString>>> {
    let (words, given) = match matches.subcommand() {
        Some((name @ ("run" | "doctor" | "primary" | "exec" | "open"), given)) => {
            (vec![name], given)
        }
        Some(("checkpoint", matches)) => match matches.subcommand() {
            Some(("create", given)) => (vec!["checkpoint", "create"], given),
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    profile::named_in(given)?
        .map(|path| profile::expand(&path, commands, &words, given))
        .transpose()
}

/// `arguments` begin with the command's name. A wrong command line is a [`clap::Error`].
pub fn parse(mut arguments: Vec<OsString>) -> Result<Command> {
    let partial = commands().mut_subcommands(lenient);
    if let Ok(matches) = partial.clone().try_get_matches_from(whole(&arguments)) {
        arguments = with_profile(&partial, &matches)?.unwrap_or(arguments);
    }
    let matches = commands().try_get_matches_from(whole(&arguments));
    Ok(Cli::from_arg_matches(&matches.map_err(usage::spell_out)?)?.command)
}
