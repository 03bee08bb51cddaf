//! `--import`, `lacuna send`, and files that are dropped on the window.

use std::fmt::Display;
use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lacuna_protocol::Descriptor;
use lacuna_protocol::liaison::{Client, Door, Reply, Request};
use rustix::event::{PollFd, PollFlags, poll};

use crate::image::open_quietly;
use crate::message::say;
use crate::{agents_disk, sessions};

/// A session that has just started needs time to boot.
const BOOT_TIME: Duration = Duration::from_secs(90);
pub const PATIENCE: Duration = Duration::from_secs(3);

pub struct Import {
    pub path: PathBuf,
    file: File,
    may_lack_agent: bool,
}

/// Says how to start the agent, unless its answer comes soon.
pub fn await_agent(client: &Client, patience: Duration) -> Result<()> {
    if poll(&mut [PollFd::new(&client.0, PollFlags::IN)], Some(&patience.try_into()?)) == Ok(0) {
        say(&format!(
            "waiting for the guest's agent. In an image of your own, run as root: mount -L {} /mnt && /mnt/lacuna-agent serve &",
            agents_disk::LABEL
        ));
    }
    Ok(())
}

impl Import {
    pub fn open(path: &Path, may_lack_agent: bool) -> Result<Self> {
        let file = open_quietly(path)?;
        ensure!(file.metadata()?.is_file(), "{} is a device, not a file", path.display());
        Ok(Self { path: path.into(), file, may_lack_agent })
    }

    /// Returns what waits for its end.
    fn submit(
        self,
        door: &Door,
        patience: Duration,
    ) -> Result<impl FnOnce() -> Result<PathBuf> + use<>> {
        let Self { path, file, may_lack_agent } = self;
        let client = door.ask(&Request::Import {
            name: path.file_name().unwrap_or_default().into(),
            file: Descriptor::new(file),
        })?;
        let wait = move || {
            if client.next_reply()? == Reply::Waiting && may_lack_agent {
                await_agent(&client, patience)?;
            }
            anyhow::Ok(client.wait()?)
        };
        Ok(move || {
            wait().with_context(|| format!("{} was not imported", path.display())).map(|()| path)
        })
    }

    /// Does not wait.
    pub fn start(self, door: &Door) -> Result<()> {
        let wait = self.submit(door, BOOT_TIME)?;
        std::thread::spawn(move || wait().map_err(|error| say(&format!("{error:#}"))));
        Ok(())
    }
}

fn announce(file: impl Display) {
    say(&format!("{file} is in the session's folder ~/Imported"));
}

/// Does not wait. Standard error may be the desktop's log, which is not to learn the path.
pub fn take_dropped(path: &Path, door: &Door) {
    let wait = Import::open(path, true).and_then(|import| import.submit(door, PATIENCE));
    std::thread::spawn(move || match wait.and_then(|wait| wait()) {
        Ok(_) => announce("the dropped file"),
        Err(error) if std::io::stderr().is_terminal() => say(&format!("{error:#}")),
        Err(_) => say("the dropped file was not imported; `lacuna send FILE` says why"),
    });
}

pub fn send(paths: &[PathBuf], id: Option<&str>) -> Result<()> {
    let imports = paths.iter().map(|path| Import::open(path, true)).collect::<Result<Vec<_>>>()?;
    let door = Door::new(sessions::admission(id, ", with --to")?.door.into_file()?);
    imports.into_iter().try_for_each(|import| {
        import.submit(&door, PATIENCE)?().map(|path| announce(path.display()))
    })
}
