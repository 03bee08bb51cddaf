//! A folder on its way into a session. Its links stay links.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{PendingRequest, ServiceRequest};
use lacuna_protocol::guest::{
    Change, ChangeList, ContentChange, MAX_CHANGES, MAX_PATH, ModeChange, PathState,
};
use rustix::fs::{Access, access};

use crate::host::image::open_quietly;
use crate::ui::message::say;

const BLOCK: u64 = 4096;

pub struct FolderImport {
    root: PathBuf,
    /// Each folder comes before its entries.
    entries: Vec<Change>,
    /// What it takes on the guest's disk.
    pub size: u64,
}

/// `None` for a socket, a pipe or a device.
fn describe(path: &Path) -> Result<Option<PathState>> {
    let status = path.symlink_metadata()?;
    let mode = ModeChange { before: None, now: status.mode() & 0o777 };
    Ok(if status.is_file() {
        access(path, Access::READ_OK)?;
        let modified = status.modified()?.duration_since(UNIX_EPOCH).ok();
        Some(PathState::File {
            size: status.len(),
            mode,
            modified,
            content: ContentChange::Written,
        })
    } else if status.is_symlink() {
        Some(PathState::Link(fs::read_link(path)?.into()))
    } else {
        status.is_dir().then_some(PathState::Folder(mode))
    })
}

impl FolderImport {
    pub fn read(root: PathBuf, hidden: &[OsString]) -> Result<Self> {
        let (mut pending, mut entries, mut size, mut left_out) =
            (vec![root.clone()], ChangeList::default(), 0, 0);
        let cannot_read = |path: &Path| format!("cannot read {}", path.display());
        while let Some(folder) = pending.pop() {
            for found in folder.read_dir().with_context(|| cannot_read(&folder))? {
                let path = found.with_context(|| cannot_read(&folder))?.path();
                let is_shown = !hidden.iter().any(|it| path == *it);
                let entry = is_shown
                    .then(|| describe(&path))
                    .transpose()
                    .with_context(|| cannot_read(&path))?;
                let Some(entry) = entry.flatten() else {
                    left_out += 1;
                    continue;
                };
                let change = Change { path: path.strip_prefix(&root)?.into(), entry };
                size += change.size().unwrap_or(BLOCK).next_multiple_of(BLOCK);
                pending.extend(matches!(change.entry, PathState::Folder(_)).then_some(path));
                ensure!(
                    entries.push(change),
                    "{} has more than {MAX_CHANGES} entries, or a path of more than {MAX_PATH} bytes; pack it in an archive, or use `run --share`",
                    root.display()
                );
            }
        }
        if left_out > 0 {
            say(&format!(
                "the folder goes without {left_out} of its entries: sockets, pipes, devices, keys and what is hidden"
            ));
        }
        Ok(Self { root, entries: entries.take(), size })
    }

    /// If the guest gives up halfway, the client's reply says why.
    pub fn send(self, client: &PendingRequest) -> Result<()> {
        for mut change in self.entries {
            let mut content = None;
            if let PathState::File { size, .. } = &mut change.entry {
                let file = open_quietly(&self.root.join(&change.path))?;
                *size = file.metadata()?.len();
                content = Some(Descriptor::new(file));
            }
            if client.0.send(&ServiceRequest::FolderEntry(change, content)).is_err() {
                client.0.close();
                return Ok(());
            }
        }
        let _reply_says_why = client.0.send(&ServiceRequest::FolderEnds);
        Ok(())
    }
}
