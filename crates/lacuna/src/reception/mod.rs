//! The warden's side of the liaison's door: programs, imports, and questions on the terminal.

mod document;
mod import;
mod program;
mod question;

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, absolute};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use lacuna_protocol::guest::{IMPORTS, Setting, Verdict};
use lacuna_protocol::liaison::{Brief, Door, Original, Parcel, Request, ToWarden};
use lacuna_protocol::{Descriptor, Link};
use rustix::net::{Shutdown, shutdown};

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
    pub allows_terminal: bool,
}

/// What a session is for, and ends with.
pub enum Main {
    Program(Vec<OsString>, Box<Setting>),
    /// The name of one of the imports.
    Document(OsString),
}

/// Dropping it ends an open question, and waits for a file that is being saved.
pub struct Reception {
    door: Arc<Door>,
    allows_terminal: bool,
    pub originals: Vec<Original>,
    /// Until it opens.
    waiting: (Vec<Import>, Option<Main>),
    pub program: Option<Program>,
    document: Option<Document>,
    asker: Option<JoinHandle<()>>,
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
        let brief = Brief { door: Descriptor::new(theirs), window: None, has_terminal, setting };
        let (door, waiting, (program, document, asker)) =
            (Door(door).into(), (imports, main), Default::default());
        Ok((Self { door, allows_terminal, originals, waiting, program, document, asker }, brief))
    }

    /// Returns the window's copy of the door, and its end of the liaison's stream.
    pub fn add_window(&self, brief: &mut Brief) -> Result<[Descriptor; 2]> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        brief.window = Some(Descriptor::new(near));
        Ok([Descriptor::copy_of(&self.door.0)?, Descriptor::new(far)])
    }

    /// Its threads inherit the caller's blocked signals.
    pub fn open(&mut self) -> Result<()> {
        let (door, originals) = (self.door.clone(), self.originals.clone());
        self.asker = Some(thread::spawn(move || attend(&door, &originals)));
        let (imports, main) = std::mem::take(&mut self.waiting);
        imports.into_iter().try_for_each(|it| it.start(&self.door))?;
        match main {
            Some(Main::Program(arguments, _)) => {
                self.program = Some(Program::start(&self.door, arguments, true)?)
            }
            Some(Main::Document(name)) => self.document = Some(Document::open(&self.door, name)?),
            None => {}
        }
        Ok(())
    }

    /// Readable when [`Reception::hear`] has something.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.program.as_ref().map(Program::source).or(self.document.as_ref().map(Document::source))
    }

    /// Returns how the session ends, once its program or its document has.
    pub fn hear(&mut self) -> Option<Result<u8>> {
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
        })
    }

    pub fn take_dropped(&self, path: &Path) {
        import::take_dropped(path, &self.door);
    }
}

fn attend(door: &Door, originals: &[Original]) {
    while let Ok(Some(news)) = door.0.receive() {
        match news {
            ToWarden::Notice(text) => say(&text),
            ToWarden::Offer(offer) => {
                let verdict = question::ask(door, &offer, originals).unwrap_or(Verdict::Unasked);
                let _ended = door.ask(&Request::Answer(verdict)).and_then(|it| it.wait());
            }
        }
    }
}

impl Drop for Reception {
    fn drop(&mut self) {
        let _ = shutdown(&self.door.0, Shutdown::Both);
        let _ = self.asker.take().map(JoinHandle::join);
    }
}
