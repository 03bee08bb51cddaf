//! A folder that plays the host, and a guest's lists for it.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;
use std::time::UNIX_EPOCH;

use lacuna_files::review::{
    ContentSource, Destinations, ImportedOriginal, Review, SaveReport, SaveRules,
};
use lacuna_protocol::guest::{
    Change, ContentChange, ExecScope, ModeChange, PathState, ReviewReason,
};
use tempfile::TempDir;

/// A change, and a file's content. An absolute path begins at the host's folder.
pub type Listed = (Change, String);

fn listed(path: &str, entry: PathState) -> Listed {
    (Change { path: path.into(), entry }, String::new())
}

pub fn file(path: &str, text: &str) -> Listed {
    let (size, mode) = (text.len() as u64, ModeChange { before: None, now: 0o644 });
    (
        listed(
            path,
            PathState::File { size, mode, modified: None, content: ContentChange::Written },
        )
        .0,
        text.into(),
    )
}

pub fn folder(path: &str) -> Listed {
    listed(path, PathState::Folder(ModeChange { before: None, now: 0o755 }))
}

pub fn link(path: &str, target: &str) -> Listed {
    listed(path, PathState::Link(target.into()))
}

pub fn deleted(path: &str) -> Listed {
    listed(path, PathState::Deleted)
}

pub fn with(mut listed: Listed, new: ContentChange, [before, now]: [u32; 2]) -> Listed {
    let changed = ModeChange { before: Some(before), now };
    match &mut listed.0.entry {
        PathState::File { mode, content, .. } => (*mode, *content) = (changed, new),
        entry => *entry = PathState::Folder(changed),
    }
    listed
}

pub struct Guest {
    sizes: Vec<u64>,
    pub files: Vec<String>,
    stream: VecDeque<u8>,
    sent: usize,
    pub requests: usize,
    /// Hears how many bytes were sent.
    pub before_read: Box<dyn Fn(usize) -> io::Result<()>>,
}

impl Read for Guest {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.before_read)(self.sent)?;
        let len = buffer.len().min(3);
        self.stream.read(&mut buffer[..len]).inspect(|count| self.sent += count)
    }
}

impl ContentSource for Guest {
    fn fetch(&mut self, indices: &[u32]) -> io::Result<()> {
        self.stream.clear();
        self.requests += 1;
        for index in indices.iter().map(|it| *it as usize) {
            self.stream.extend(self.files[index].bytes());
            if self.files[index].len() as u64 != self.sizes[index] {
                break;
            }
        }
        Ok(())
    }

    fn advance(&mut self, _: usize, _: usize, _: usize) -> io::Result<()> {
        Ok(())
    }
}

pub struct Session {
    pub review: Review,
    pub guest: Guest,
}

impl Session {
    pub fn save_all(&mut self) -> SaveReport {
        self.review.save(&self.review.unsaved(), &mut self.guest)
    }
}

pub struct Host {
    folder: std::rc::Rc<TempDir>,
    pub rules: SaveRules,
}

impl Host {
    /// The script makes its files, and a session of `lacuna exec` then starts in it.
    pub fn with(script: &str) -> Self {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let folder =
            tempfile::tempdir_in(std::path::Path::new("/var/tmp").canonicalize().unwrap()).unwrap();
        let scope = ExecScope {
            home: folder.path().join("home").into(),
            named: [folder.path().into()].into(),
        };
        let rules =
            SaveRules { scope: Some(scope), folder: folder.path().into(), ..SaveRules::default() };
        let host = Self { folder: folder.into(), rules };
        host.sh(script);
        host.restarted()
    }

    pub fn restarted(&self) -> Self {
        Self {
            folder: self.folder.clone(),
            rules: SaveRules { started: UNIX_EPOCH.elapsed().unwrap(), ..self.rules.clone() },
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn text(&self) -> String {
        self.folder.path().display().to_string()
    }

    pub fn sh(&self, script: &str) -> String {
        let run = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&*self.folder)
            .env("LC_ALL", "C")
            .output()
            .unwrap();
        assert!(run.status.success(), "{run:?}");
        String::from_utf8(run.stdout).unwrap().trim_end().into()
    }

    /// Each line of each file, after its path.
    pub fn files(&self) -> String {
        self.sh("grep -r . . | sort").replace('\n', " ")
    }

    pub fn review(&self, changes: impl IntoIterator<Item = Listed>) -> Session {
        self.review_for(ReviewReason::End, &[], changes)
    }

    /// Each import has its name in the guest, its path here, and whether it was opened.
    pub fn review_for(
        &self,
        reason: ReviewReason,
        imports: &[(&str, &str, bool)],
        changes: impl IntoIterator<Item = Listed>,
    ) -> Session {
        let destinations = Destinations::create(&self.rules).unwrap();
        for &(name, path, is_document) in imports {
            let (name, on_host, sent) = (name.into(), self.path(path).into(), self.rules.started);
            destinations.add(&ImportedOriginal { name, on_host, sent, is_document }).unwrap();
        }
        let (mut changes, files): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
        for change in changes.iter_mut().filter(|it| it.path.as_encoded_bytes().starts_with(b"/")) {
            change.path =
                [self.folder.path().as_os_str(), &change.path].join(std::ffi::OsStr::new(""));
        }
        let sizes = changes.iter().map(|it| it.size().unwrap_or(0)).collect();
        let guest = Guest {
            sizes,
            files,
            stream: VecDeque::new(),
            sent: 0,
            requests: 0,
            before_read: Box::new(|_| Ok(())),
        };
        Session { review: Review::new(destinations.into(), changes, reason).unwrap(), guest }
    }
}
