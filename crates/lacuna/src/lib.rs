//! The `lacuna` command. While a session runs, its process is the warden.

mod checkpoint;
mod cli;
mod control_server;
mod doctor;
mod emulate;
mod exec;
mod guest_tasks;
mod guests;
mod hardware;
mod host;
mod image;
mod launcher;
mod levels;
mod message;
mod modules;
mod network;
mod options;
mod peripherals;
mod primary;
mod profile;
mod prompt;
mod run;
mod scratch;
mod sessions;
mod share;
mod size;
mod tokens;
mod usb;
mod verify;
mod vfio;
mod warden;

use std::process::ExitCode;

use anyhow::Result;

pub use crate::host::kvm::open as open_kvm;
pub use crate::network::NetlinkWatcher;
use crate::options::{Command, ImageCommand, LauncherCommand, TokenCommand, usage};

pub fn main() -> ExitCode {
    lacuna_erase::process::abort_on_panic();
    let outcome = start();
    if let Err(error) = &outcome {
        match error.downcast_ref::<clap::Error>() {
            Some(error) if launcher::is_in_window() => message::say(&usage::complaint(error)),
            Some(error) => usage::exit(error),
            None if launcher::is_in_window() && error.is::<launcher::Declined>() => {}
            None => message::say(&format!("{error:#}")),
        }
    }
    launcher::conclude(outcome.is_err());
    outcome.map_or(ExitCode::FAILURE, Into::into)
}

fn start() -> Result<u8> {
    let mut arguments = std::env::args_os().skip(1).peekable();
    // Before the rest is read, since a complaint about it would quote a file's name.
    if arguments.next_if(|first| first == launcher::IN_WINDOW).is_some() {
        launcher::speak_in_window()?;
    }
    // Without /dev/null, the input cannot be that.
    let _no_null = host::terminal::mend_null_input();
    execute(options::parse(arguments.collect())?)
}

fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Run(options) => return run::guest(*options),
        Command::Open(options) => return run::guest(options.into()),
        Command::Exec(options) => return run::program(options),
        Command::Checkpoint(command) => return checkpoint::run(command),
        Command::Primary(options) => return primary::run(*options),
        Command::Shell { id, program } => return guest_tasks::shell(id.as_deref(), program),
        Command::Send { files, to } => guest_tasks::send(&files, to.as_deref())?,
        Command::List { json } => sessions::list(json)?,
        Command::Stop { id, all } => sessions::stop(id.as_deref(), all)?,
        Command::Switch { id } => sessions::switch(id.as_deref())?,
        Command::Token(TokenCommand::Log { id, json }) => tokens::log::run(id.as_deref(), json)?,
        Command::Vfio(command) => vfio::prepare::run(&command)?,
        Command::KeepUsb => usb::keep()?,
        Command::Doctor(options) => doctor::run(&options)?,
        Command::Verify(options) => return verify::run(&options),
        Command::FragmentMemory => lacuna_verify::fragment::run()?,
        Command::Image(ImageCommand::Build { guest, refresh }) => guest.build(refresh)?,
        Command::Launcher(LauncherCommand::Install { emulate }) => launcher::install(emulate)?,
        Command::Launcher(LauncherCommand::Remove) => launcher::remove()?,
        Command::Modules(command) => return modules::run(command),
        Command::EmulatedAgent => lacuna_emulator::agent::run()?,
        Command::SaveEmulated { once_ready, until } => {
            checkpoint::emulated::save_inside(once_ready, until)?
        }
        Command::OpenReadOnly { path } => image::access_time::serve_read_only(&path)?,
        Command::WritePackageFiles { share } => cli::package_files::write(&share)?,
    }
    Ok(0)
}
