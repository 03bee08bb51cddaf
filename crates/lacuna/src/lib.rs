//! The `lacuna` command. While a session runs, its process is the warden.

mod cli;
mod config;
mod host;
mod plan;
mod process;
mod runner;
mod session;
mod ui;

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::options::{Command, ImageCommand, LauncherCommand, TokenCommand, usage};
pub use crate::host::kvm::open as open_kvm;
pub use crate::host::network::NetlinkWatcher;

pub fn main() -> ExitCode {
    lacuna_erase::process::abort_on_panic();
    let outcome = start();
    if let Err(error) = &outcome {
        match error.downcast_ref::<clap::Error>() {
            Some(error) if crate::host::launcher::is_in_window() => {
                crate::ui::message::say(&usage::complaint(error))
            }
            Some(error) => usage::exit(error),
            None if crate::host::launcher::is_in_window()
                && error.is::<crate::host::launcher::Declined>() => {}
            None => crate::ui::message::say(&format!("{error:#}")),
        }
    }
    crate::host::launcher::conclude(outcome.is_err());
    outcome.map_or(ExitCode::FAILURE, Into::into)
}

fn start() -> Result<u8> {
    let mut arguments = std::env::args_os().skip(1).peekable();
    // Before the rest is read, since a complaint about it would quote a file's name.
    if arguments.next_if(|first| first == crate::host::launcher::IN_WINDOW).is_some() {
        crate::host::launcher::speak_in_window()?;
    }
    // Without /dev/null, the input cannot be that.
    let _no_null = crate::ui::terminal::mend_null_input();
    execute(cli::options::parse(arguments.collect())?)
}

fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Run(options) => return crate::runner::guest(*options),
        Command::Open(options) => return crate::runner::guest(options.into()),
        Command::Exec(options) => return crate::runner::program(options),
        Command::Checkpoint(command) => return crate::cli::checkpoint::run(command),
        Command::Primary(options) => return crate::cli::primary::run(*options),
        Command::Shell { id, program } => {
            return crate::session::guest_tasks::shell(id.as_deref(), program);
        }
        Command::Send { files, to } => crate::session::guest_tasks::send(&files, to.as_deref())?,
        Command::List { json } => crate::session::registry::list(json)?,
        Command::Stop { id, all } => crate::session::registry::stop(id.as_deref(), all)?,
        Command::Switch { id } => crate::session::registry::switch(id.as_deref())?,
        Command::Token(TokenCommand::Log { id, json }) => {
            crate::cli::token_log::run(id.as_deref(), json)?
        }
        Command::Vfio(command) => crate::cli::vfio::run(&command)?,
        Command::KeepUsb => crate::host::usb::keep()?,
        Command::Doctor(options) => crate::cli::doctor::run(&options)?,
        Command::Verify(options) => return crate::cli::verify::run(&options),
        Command::FragmentMemory => lacuna_verify::fragment::run()?,
        Command::Image(ImageCommand::Build { guest, refresh }) => guest.build(refresh)?,
        Command::Launcher(LauncherCommand::Install { emulate }) => {
            crate::host::launcher::install(emulate)?
        }
        Command::Launcher(LauncherCommand::Remove) => crate::host::launcher::remove()?,
        Command::Modules(command) => return crate::cli::modules::run(command),
        Command::EmulatedAgent => lacuna_emulator::agent::run()?,
        Command::SaveEmulated { once_ready, until } => {
            crate::runner::emulated_saving::save_inside(once_ready, until)?
        }
        Command::OpenReadOnly { path } => crate::host::image::access_time::serve_read_only(&path)?,
        Command::WritePackageFiles { share } => cli::package_files::write(&share)?,
    }
    Ok(0)
}
