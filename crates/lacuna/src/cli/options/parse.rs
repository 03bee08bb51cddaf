//! Reads the command line, with the profile that it may name.

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches};

use super::{CheckpointCommand, Cli, Command, usage};
use crate::cli::profile;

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
    let partial = commands().mut_subcommands(lenient);
    if let Ok(matches) = partial.clone().try_get_matches_from(whole(&arguments)) {
        arguments = with_profile(&partial, &matches)?.unwrap_or(arguments);
    }
    let matches = commands().try_get_matches_from(whole(&arguments));
    let mut command = Cli::from_arg_matches(&matches.map_err(usage::spell_out)?)?.command;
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

/// Whether the command line has the option of this `--name` or `--name=value`.
fn has_option(mut matches: &ArgMatches, flag: &str) -> bool {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let id = flag.trim_start_matches('-').split('=').next().unwrap_or_default().replace('-', "_");
    matches.ids().any(|it| *it == *id)
        && matches.value_source(&id) == Some(ValueSource::CommandLine)
}

/// Adds flags to such a command line, but for those whose option it has already.
pub fn with_flags(
    arguments: &[OsString],
    flags: impl IntoIterator<Item = String>,
) -> Vec<OsString> {
    let words = if arguments.first().is_some_and(|first| first == "checkpoint") { 2 } else { 1 };
    let given = commands().try_get_matches_from(whole(arguments));
    let is_new = |flag: &String| !given.as_ref().is_ok_and(|given| has_option(given, flag));
    let mut arguments = arguments.to_vec();
    arguments.splice(words..words, flags.into_iter().filter(is_new).map(Into::into));
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn an_added_flag_never_repeats_an_option_of_the_users() {
        let add = |line| with_flags(&words(line), ["--memory=9", "--cpus=1"].map(Into::into));
        assert_eq!(add("run --memory 2G"), words("run --cpus=1 --memory 2G"));
        assert_eq!(
            add("exec --cpus=2 a --memory 1"),
            words("exec --memory=9 --cpus=2 a --memory 1")
        );
        assert_eq!(
            add("checkpoint create a --cpus 2"),
            words("checkpoint create --memory=9 a --cpus 2")
        );
    }
}
