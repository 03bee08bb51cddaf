//! The command line: its options, profiles, and a file for each command.

mod checkpoint;
mod doctor;
mod help;
mod image;
mod modules;
mod options;
mod package_files;
mod parse;
mod primary;
mod profile;
mod send;
mod session;
mod sessions;
mod setup;
mod shell;
mod token_log;
mod usage;
mod verify;
mod vfio;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use lacuna_protocol::MessageBox;
use nix::sys::signal::SigSet;

use self::options::{Command, ImageCommand, LauncherCommand, TokenCommand};
use crate::config::Role;
use crate::host::image::access_time;
use crate::host::{launcher, seat, usb};
use crate::process::MessageBoxWindow;
use crate::runner::{emulated_saving, upkeep};
use crate::ui::message::say;
use crate::ui::{job_control, queue, terminal};

pub fn main() -> ExitCode {
    lacuna_erase::process::abort_on_panic();
    let outcome = start();
    if let Err(error) = &outcome {
        match error.downcast_ref::<clap::Error>() {
            Some(error) if queue::is_in_window() => say(&usage::complaint(error)),
            Some(error) => usage::exit(error),
            None if queue::is_in_window() && error.is::<queue::Declined>() => {}
            None => say(&format!("{error:#}")),
        }
    }
    if queue::is_in_window() {
        show_unseen_messages(outcome.is_err());
        launcher::forget_last_use();
    }
    outcome.iter().copied().for_each(job_control::die_by_signal);
    outcome.map_or(ExitCode::FAILURE, Into::into)
}

fn start() -> Result<u8> {
    let mut arguments = std::env::args_os().skip(1).peekable();
    // Before the rest is read, since a complaint about it would quote a file's name.
    if arguments.next_if(|first| first == queue::IN_WINDOW).is_some() {
        queue::speak_in_window()?;
    }
    // Without /dev/null, the input cannot be that.
    let _no_null = terminal::mend_null_input();
    execute(parse::parse(arguments.collect())?)
}

fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Run(options) => return session::run(options.config(Role::Private)?, None),
        Command::Open(options) => return session::run(options.config()?, None),
        Command::Exec(options) => return session::run(options.config()?, None),
        Command::Checkpoint(command) => return checkpoint::run(command),
        Command::Primary(options) => return primary::run(&options),
        Command::Shell { id, program } => return shell::run(id.as_deref(), program),
        Command::Send { files, to } => send::run(&files, to.as_deref())?,
        Command::List { json } => sessions::list(json)?,
        Command::Stop { id, all } => sessions::stop(id.as_deref(), all)?,
        Command::Switch { id } => sessions::switch(id.as_deref())?,
        Command::Token(TokenCommand::Log { id, json }) => token_log::run(id.as_deref(), json)?,
        Command::Doctor(options) => doctor::run(&options)?,
        Command::Setup(options) => return setup::run(&options),
        Command::Verify(options) => return verify::run(&options),
        Command::Image(ImageCommand::Build(options)) => image::build(&options)?,
        Command::Image(ImageCommand::List { json }) => image::list(json)?,
        Command::Image(ImageCommand::Upkeep { emulate, in_background, exec }) => {
            upkeep::run(emulate, in_background, exec)?
        }
        Command::Launcher(LauncherCommand::Install { emulate }) => launcher::install(emulate)?,
        Command::Launcher(LauncherCommand::Remove) => launcher::remove()?,
        Command::Modules(command) => return modules::run(command),
        Command::Vfio(command) => return vfio::run(&command),
        // The rest are hidden: Lacuna runs them itself.
        Command::RunEmulated => return session::run_emulated(),
        Command::RunChild { primary, takes_terminal } => {
            return primary::run_child(&primary, takes_terminal);
        }
        Command::RunHelper => return session::run_helper(),
        Command::ApplySetup { changes } => setup::run_as_root(changes.as_deref())?,
        Command::KeepUsb => usb::keep()?,
        Command::FragmentMemory => lacuna_verify::fragment::run()?,
        Command::ScanHost => verify::scan_host()?,
        Command::EmulatedAgent => lacuna_emulator::agent::run()?,
        Command::SaveEmulated { once_ready, until } => {
            return emulated_saving::save_inside(once_ready, until);
        }
        Command::OpenReadOnly { path } => access_time::serve_read_only(&path)?,
        // pkexec has asked for the password, which is all that was wanted.
        Command::OpenSeat { only_ask: true } => {}
        Command::OpenSeat { only_ask: false } => seat::opener::serve()?,
        Command::WritePackageFiles { share } => package_files::write(&share)?,
    }
    Ok(0)
}

/// For a command from a launcher. It waits until the user has closed their window.
fn show_unseen_messages(has_failed: bool) {
    let lines = queue::take_unseen();
    if lines.is_empty() {
        return;
    }
    let heading = if has_failed { "Lacuna cannot go on" } else { "The session has ended" };
    let message_box = MessageBox {
        heading: heading.into(),
        lines,
        buttons: vec!["Close".into()],
        permille: None,
    };
    let show = || {
        SigSet::all().thread_unblock()?;
        MessageBoxWindow::open(message_box)?.choice()
    };
    // The lines can have a file's name, and this error cannot.
    if let (Err(error), Some(mut journal)) = (show(), queue::journal()) {
        let _ = writeln!(journal, "lacuna: cannot show a message: {error}");
    }
}
