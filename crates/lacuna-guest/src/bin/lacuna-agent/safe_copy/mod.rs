//! The two halves of `lacuna open --safe-copy`. Each runs in a desktop guest of its own, and its standard input and
//! output lead to the other.

mod dialogs;
mod renderer;
mod writer;

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs, io, process};

pub use self::renderer::run as render;
pub use self::writer::run as write;

/// Its files are in no home folder, so the review lists none of them. They end with the session.
fn work_folder() -> io::Result<PathBuf> {
    let folder = env::temp_dir().join(format!("safe-copy-{}", process::id()));
    fs::create_dir(&folder).map(|()| folder)
}

/// The program must not touch the stream to the other session.
fn tool(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).stdin(Stdio::null());
    command
}

fn succeed(command: &mut Command) -> io::Result<Output> {
    let output = command.output()?;
    let failure = || io::Error::other(format!("{} has failed", command.get_program().display()));
    if output.status.success() { Ok(output) } else { Err(failure()) }
}
