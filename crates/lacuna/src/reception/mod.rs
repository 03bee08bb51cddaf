//! The warden's side of the liaison's door: programs, imports, and questions on the terminal.

mod children;
mod document;
mod import;
mod program;
mod question;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, absolute};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};
use lacuna_protocol::guest::{IMPORTS, Setting};
use lacuna_protocol::liaison::{Brief, Door, Original, Parcel, ToWarden};
use lacuna_protocol::saving::{self, Moment, Pending};
use lacuna_protocol::{Descriptor, Link};
use rustix::net::{Shutdown, shutdown};

use self::children::Children;
use self::document::{Document, News};
pub use self::import::{Import, send};
pub use self::program::{Program, shell};
use crate::host::terminal;
use crate::message::say;

/// What the warden gives a command that wants something of its session.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Admission {
    pub door: Descriptor,
    /// `--require` can rule that out.
    allows_terminal: bool,
    /// A primary's door for saving it.
    pub saver: Option<Descriptor>,
}

impl Admission {
    pub fn door_for_terminal(self) -> Result<Door> {
        ensure!(
            self.allows_terminal,
            "a terminal is exposed, and the session's --require rules that out"
        );
        Ok(Door::new(self.door.into_file()?))
    }
}

/// What a session is for, and ends with.
pub enum Main {
    Program(Vec<OsString>, Box<Setting>),
    /// The name of one of the imports.
    Document(OsString),
    /// The command that the guest's agent has kept for it.
    Child,
    /// Being saved into this file.
    Checkpoint(Descriptor, Moment),
    /// Its own command line, for its children. It ends by itself.
    Primary(Vec<OsString>),
}

/// Dropping it ends an open question and the children, waits for a file that is being saved, and tells
/// how often keys were used.
pub struct Reception {
    door: Arc<Door>,
    allows_terminal: bool,
    pub originals: Vec<Original>,
    /// Until it opens.
    waiting: (Vec<Import>, Option<Main>),
    pub program: Option<Program>,
    document: Option<Document>,
    /// A public machine's.
    saver: Option<saving::Door>,
    checkpoint: Option<Pending<()>>,
    asker: Option<JoinHandle<Option<u64>>>,
}

impl Reception {
    /// Also returns the liaison's brief.
    pub fn new(
        imports: Vec<Import>,
        main: Option<Main>,
        allows_terminal: bool,
    ) -> Result<(Self, Brief)> {
        let (arguments, setting) = match &main {
            Some(Main::Program(arguments, setting)) => {
                (&arguments[1..], Some(Parcel::pack(&**setting)?))
            }
            _ => (&[][..], None),
        };
        let real =
            |path: &Path| path.canonicalize().or_else(|_| absolute(path)).ok().map(OsString::from);
        let imported = imports.iter().filter_map(|Import { path, .. }| {
            Some(Original {
                in_guest: Path::new(IMPORTS).join(path.file_name()?).into(),
                on_host: real(path)?,
            })
        });
        let named = arguments.iter().filter_map(|it| real(it.as_ref()));
        let originals = imported
            .chain(named.map(|it| Original { in_guest: it.clone(), on_host: it }))
            .collect();
        let ((door, theirs), has_terminal) =
            (Link::pair()?, allows_terminal && terminal::can_ask());
        let brief = Brief {
            door: Descriptor::new(theirs),
            window: None,
            has_terminal,
            setting,
            cable: None,
            is_primary: matches!(main, Some(Main::Primary(_))),
            tokens: None,
        };
        let reception = Self {
            door: Door(door).into(),
            allows_terminal,
            originals,
            waiting: (imports, main),
            program: None,
            document: None,
            saver: None,
            checkpoint: None,
            asker: None,
        };
        Ok((reception, brief))
    }

    /// Returns the other end of the door through which the machine is saved.
    pub fn add_saver(&mut self) -> Result<Descriptor> {
        let (door, theirs) = Link::pair()?;
        self.saver = Some(saving::Door(door));
        Ok(Descriptor::new(theirs))
    }

    pub fn will_run_program(&self) -> bool {
        matches!(self.waiting.1, Some(Main::Program(..) | Main::Child))
    }

    /// Returns the window's copy of the door, and its end of the liaison's stream.
    pub fn add_window(&self, brief: &mut Brief) -> Result<[Descriptor; 2]> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        brief.window = Some(Descriptor::new(near));
        Ok([Descriptor::copy_of(&self.door.0)?, Descriptor::new(far)])
    }

    /// Its threads inherit the caller's blocked signals.
    pub fn open(&mut self, id: &str) -> Result<()> {
        let (door, originals) = (self.door.clone(), self.originals.clone());
        let (imports, main) = std::mem::take(&mut self.waiting);
        let children = match &main {
            Some(Main::Primary(arguments)) => Some(Children::new(door.clone(), arguments, id)),
            _ => None,
        };
        self.asker = Some(thread::spawn(move || attend(&door, &originals, children)));
        imports.into_iter().try_for_each(|it| it.start(&self.door))?;
        match main {
            Some(Main::Program(arguments, _)) => {
                self.program = Some(Program::start(&self.door, arguments, true)?)
            }
            Some(Main::Document(name)) => self.document = Some(Document::open(&self.door, name)?),
            Some(Main::Child) => self.program = Some(Program::start(&self.door, Vec::new(), true)?),
            Some(Main::Checkpoint(file, when)) => {
                self.checkpoint = self.saver.take().map(|door| door.save(file, when)).transpose()?
            }
            Some(Main::Primary(_)) | None => {}
        }
        Ok(())
    }

    /// Readable when [`Reception::hear`] has something.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        let program = self.program.as_ref().map(Program::source);
        let checkpoint = self.checkpoint.as_ref().map(|pending| pending.0.as_fd());
        program.or(self.document.as_ref().map(Document::source)).or(checkpoint)
    }

    /// Returns how the session ends, once its program or its document has, or it is saved.
    pub fn hear(&mut self) -> Option<Result<u8>> {
        if let Some(checkpoint) = &self.checkpoint {
            return Some(checkpoint.wait().map(|()| 0).map_err(Into::into));
        }
        match self.document.as_ref().map(Document::hear) {
            None => return self.program.as_mut()?.hear().transpose(),
            Some(News::Closed(outcome)) => return Some(outcome),
            Some(News::Lost) => self.document = self.document.take()?.reopen(&self.door),
            Some(News::None) => {}
        }
        None
    }

    pub fn admission(&self) -> Result<Admission> {
        Ok(Admission {
            door: Descriptor::copy_of(&self.door.0)?,
            allows_terminal: self.allows_terminal,
            saver: self.saver.as_ref().map(|door| Descriptor::copy_of(&door.0)).transpose()?,
        })
    }

    pub fn take_dropped(&self, path: &Path) {
        import::take_dropped(path, &self.door);
    }
}

/// Returns how often the session has used its keys, if it has.
fn attend(door: &Door, originals: &[Original], mut children: Option<Children>) -> Option<u64> {
    while let Ok(Some(news)) = door.0.receive() {
        match news {
            ToWarden::Notice(text) => say(&text),
            ToWarden::KeysUsed(count) => return Some(count),
            ToWarden::Fork { child, takes_terminal } => {
                children.iter_mut().for_each(|it| it.fork(child, takes_terminal))
            }
            ToWarden::SignalChild { child, signal } => {
                children.iter().for_each(|it| it.signal(child, signal))
            }
            ToWarden::Ask(question) => {
                let answer = question::ask(door, &question, originals);
                let _ended = door.ask(&answer).and_then(|it| it.wait());
            }
        }
    }
    None
}

impl Drop for Reception {
    fn drop(&mut self) {
        let _ = shutdown(&self.door.0, Shutdown::Both);
        if let Some(Ok(Some(count))) = self.asker.take().map(JoinHandle::join) {
            crate::tokens::tell_count(count);
        }
    }
}
