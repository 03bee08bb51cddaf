//! Builds a guest while a window shows how far it is.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use lacuna_base::wait::Sources;
use lacuna_images::progress::Progress;
use lacuna_protocol::MessageBox;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::process::MessageBoxWindow;
use crate::ui::message::harmless;
use crate::ui::queue::{Declined, push, shortened};

const SHOWN_LINES: usize = 4;

/// What the build has said so far.
#[derive(Default)]
struct Report {
    lines: Vec<String>,
    /// Of the step that the last line began.
    progress: Option<Progress>,
    unfinished_line: Vec<u8>,
}

impl Report {
    fn add(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished_line.extend(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished_line);
                let line =
                    harmless(String::from_utf8_lossy(&line).trim_start_matches("lacuna:").trim());
                self.progress = Progress::from_line(&line);
                self.lines.extend(self.progress.is_none().then(|| shortened(&line)));
            }
        }
    }

    /// Its size stays the same, since the window's does.
    fn message_box(&self) -> MessageBox {
        let mut lines = self.lines[self.lines.len().saturating_sub(SHOWN_LINES)..].to_vec();
        lines.resize(SHOWN_LINES + 1, String::new());
        lines.push(self.progress.as_ref().map(|it| it.text.clone()).unwrap_or_default());
        MessageBox {
            heading: "Preparing Lacuna, for this start and the next ones".into(),
            lines,
            buttons: vec!["Cancel".into()],
            permille: Some(self.progress.as_ref().map_or(0, |it| it.permille)),
        }
    }
}

fn follow(mut pipe: io::PipeReader) -> Result<Report> {
    let (mut report, mut piece) = (Report::default(), [0; 4096]);
    let window = MessageBoxWindow::open(report.message_box())?;
    loop {
        let sources = Sources::new().readable("build", &pipe).readable("window", &window);
        if sources.wait(None)?.has("window") {
            window.choice()?;
            bail!(Declined);
        }
        let count @ 1.. = pipe.read(&mut piece)? else { return Ok(report) };
        report.add(&piece[..count]);
        window.show(report.message_box());
    }
}

pub fn build_with_progress(guest: &str, emulate: bool) -> Result<()> {
    let (pipe, errors) = io::pipe()?;
    let mut build = Command::new(std::env::current_exe()?)
        .args(["image", "build", "--for-window", guest])
        .args(emulate.then_some("--emulate"))
        .stderr(errors)
        .process_group(0)
        .spawn()?;
    let report =
        follow(pipe).inspect_err(|_| _ = kill_process_group(Pid::from_child(&build), Signal::TERM));
    let (status, report) = (build.wait()?, report?);
    if !status.success() {
        report.lines.iter().for_each(|line| push(line));
    }
    ensure!(status.success(), "nothing was started");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_follows_the_current_step_however_its_lines_are_cut() {
        let mut report = Report::default();
        let mut shown = |said: &str| {
            report.add(said.as_bytes());
            let MessageBox { lines, permille, .. } = report.message_box();
            (lines.join("|"), permille)
        };
        assert_eq!(
            shown("lacuna:   downloading\nprogress 2"),
            ("downloading|||||".into(), Some(0))
        );
        assert_eq!(shown("50 1 of 4 MB\n"), ("downloading|||||1 of 4 MB".into(), Some(250)));
        assert_eq!(shown("a\nb\nc\nd\n"), ("a|b|c|d||".into(), Some(0)));
    }
}
