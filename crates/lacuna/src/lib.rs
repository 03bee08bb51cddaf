//! The `lacuna` command. While a session runs, its process is the warden.

mod doctor;
mod emulate;
mod host;
mod image;
mod levels;
mod message;
mod modules;
mod options;
mod run;
mod scratch;
mod sessions;
mod size;
mod warden;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use lacuna_emulator::recipe::STARTER;

use crate::options::{Cli, Command, Guest, ImageCommand};

pub fn main() -> ExitCode {
    lacuna_erase::process::abort_on_panic();
    match execute(Cli::parse().command) {
        Ok(status) => status.into(),
        Err(error) => {
            message::say(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Run(options) => return run::run(&options),
        Command::List { json } => sessions::list(json)?,
        Command::Stop { id, all } => sessions::stop(id.as_deref(), all)?,
        Command::Doctor(options) => doctor::run(&options)?,
        Command::Image(ImageCommand::Build { guest: Guest::Minimal, refresh }) => {
            let folder = if refresh { STARTER.refresh() } else { STARTER.get() }?;
            message::say("the starter guest is ready; start it with `lacuna run`");
            message::print(&format!("{}\n", folder.display()))?;
        }
        Command::Modules(command) => return modules::run(command),
        Command::EmulatedAgent => lacuna_emulator::agent::run()?,
        Command::OpenReadOnly { path } => image::access_time::serve_read_only(&path)?,
    }
    Ok(0)
}
