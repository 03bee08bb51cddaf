//! Builds a guest while a window shows how far it is.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use lacuna_base::wait::Sources;
use lacuna_protocol::MessageBox;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::config::BuiltinGuest;
use crate::process::MessageBoxWindow;
use crate::ui::message::harmless;
use crate::ui::queue::{Declined, push, shortened};

const SHOWN_LINES: usize = 7;

fn lines(said: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(said);
    text.lines()
        .map(|line| shortened(&harmless(line.trim_start_matches("lacuna:").trim())))
        .collect()
}

fn message_box(said: &[u8]) -> MessageBox {
    let mut lines = lines(said);
    lines.drain(..lines.len().saturating_sub(SHOWN_LINES));
    lines.resize(SHOWN_LINES, String::new());
    MessageBox {
        heading: "Preparing Lacuna, for this start and the next ones".into(),
        lines,
        buttons: vec!["Cancel".into()],
    }
}

/// Returns what the build has said. A guest that is already built says nothing, and no window opens.
fn follow(mut pipe: io::PipeReader) -> Result<Vec<u8>> {
    let (mut said, mut piece, mut window) = (Vec::new(), [0; 4096], None::<MessageBoxWindow>);
    loop {
        if let Some(window) = &window
            && Sources::new()
                .readable("build", &pipe)
                .readable("window", window)
                .wait(None)?
                .has("window")
        {
            window.choice()?;
            bail!(Declined);
        }
        let count @ 1.. = pipe.read(&mut piece)? else { return Ok(said) };
        said.extend(&piece[..count]);
        match &window {
            Some(window) => window.show(message_box(&said)),
            None => window = Some(MessageBoxWindow::open(message_box(&said))?),
        }
    }
}

pub fn build_with_progress(guest: BuiltinGuest) -> Result<()> {
    let (pipe, errors) = io::pipe()?;
    let mut build = Command::new(std::env::current_exe()?)
        .args(["image", "build"])
        .args(guest.to_possible_value().as_ref().map(|it| it.get_name()))
        .stderr(errors)
        .process_group(0)
        .spawn()?;
    let said =
        follow(pipe).inspect_err(|_| _ = kill_process_group(Pid::from_child(&build), Signal::TERM));
    let (status, said) = (build.wait()?, said?);
    if !status.success() {
        lines(&said).iter().for_each(|line| push(line));
    }
    ensure!(status.success(), "nothing was started");
    Ok(())
}
