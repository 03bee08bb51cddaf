//! Files and folders that are dropped on the window. Only the desktop process hears of a drop, and a guest may have
//! taken that over. So a window of another process asks the user first.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Result;
use lacuna_base::text::harmless;
use lacuna_files::review::{resolve, shown_path};
use lacuna_protocol::MessageBox;
use lacuna_protocol::guest::counted;

use crate::host::display::WindowSystem;
use crate::process::MessageBoxWindow;
use crate::ui::message::say;
use crate::ui::queue::{is_in_window, note_in_window, shortened};

/// The paths of one drop come one by one, each within this time of the last.
const SAME_DROP: Duration = Duration::from_millis(200);
const MOST_PATHS: usize = 10_000;
const MOST_SHOWN: usize = 8;

pub struct DroppedFiles(SyncSender<PathBuf>);

impl DroppedFiles {
    pub fn start(import: impl Fn(&Path) -> Result<()> + Send + 'static) -> Self {
        let (sender, paths) = sync_channel(MOST_PATHS);
        std::thread::spawn(move || serve(&paths, import));
        Self(sender)
    }

    /// Does not wait.
    pub fn take(&self, path: PathBuf) {
        if self.0.try_send(path).is_err() {
            say("too many files were dropped; drop their folder instead");
        }
    }
}

fn serve(paths: &Receiver<PathBuf>, import: impl Fn(&Path) -> Result<()>) {
    while let Ok(first) = paths.recv() {
        let others = std::iter::from_fn(|| paths.recv_timeout(SAME_DROP).ok()).take(MOST_PATHS);
        // A question cannot name each of many files, but it names their folder.
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for path in [first].into_iter().chain(others) {
            let real = resolve(&path).unwrap_or(path.clone());
            by_folder.entry(real.parent().map(Path::to_owned)).or_default().push((path, real));
        }
        for group in by_folder.into_values() {
            let (dropped, real): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            match is_confirmed(&real) {
                Ok(true) => dropped.iter().for_each(|path| tell(import(path))),
                Ok(false) => {}
                Err(error) => tell(Err(error)),
            }
        }
    }
}

/// Under X11 any program with a window can click in another, so a question would protect nothing.
fn is_confirmed(paths: &[PathBuf]) -> Result<bool> {
    Ok(WindowSystem::of_host() == Some(WindowSystem::X11)
        || MessageBoxWindow::open(question(paths))?.choice()? == 1)
}

/// The paths lie in one folder.
fn question(paths: &[PathBuf]) -> MessageBox {
    let folder = paths.first().and_then(|path| path.parent()).unwrap_or("/".as_ref());
    let name = |path: &PathBuf| {
        let name = harmless(&path.file_name().unwrap_or_default().to_string_lossy());
        if path.is_dir() { name + "/, and all that is in it" } else { name }
    };
    let mut lines = vec![format!(
        "The session can read, and offer to change, these in {}:",
        shown_path(folder)
    )];
    lines.extend(paths.iter().take(MOST_SHOWN).map(name));
    if let more @ 1.. = paths.len().saturating_sub(MOST_SHOWN) {
        lines.push(format!("and {}", counted(more, "other")));
    }
    MessageBox {
        heading: "Give the session what you dropped?".into(),
        lines: lines.iter().map(|line| shortened(line)).collect(),
        buttons: vec!["Don't give it (Esc)".into(), "Give it".into()],
        permille: None,
    }
}

/// Standard error may be the desktop's log, which is not to learn the path.
fn tell(outcome: Result<()>) {
    if let Err(error) = &outcome {
        note_in_window(&format!("{error:#}"));
    }
    match outcome {
        _ if is_in_window() => {}
        Ok(()) => say("the dropped file is in the session's folder ~/Imported"),
        Err(error) if std::io::stderr().is_terminal() => say(&format!("{error:#}")),
        Err(_) => say("the dropped file was not imported; `lacuna send FILE` says why"),
    }
}
