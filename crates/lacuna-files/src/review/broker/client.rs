//! The desktop process's side.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lacuna_base::frame;
use lacuna_base::wait::{self, PollFlags};
use lacuna_protocol::folders::FolderListing;
use lacuna_protocol::guest::{Change, ReviewReason};
use parking_lot::Mutex;

use super::messages::{ListedGroup, ListedItem, Listing, Reply, Request};
use crate::review::sealed_stream::SealedStream;
use crate::review::{Copied, SaveReport, UnsavedChanges};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The user's side of a request that can take long.
#[derive(Clone, Copy)]
pub struct TransferWatcher<'a> {
    /// Hears how many changes are done, and of how many.
    pub show_progress: &'a dyn Fn(usize, usize),
    pub is_stopped: &'a dyn Fn() -> bool,
}

const UNWATCHED: TransferWatcher =
    TransferWatcher { show_progress: &|_, _| {}, is_stopped: &|| false };

pub struct BrokerClient {
    socket: UnixStream,
    /// Keys are agreed at the first request.
    stream: Mutex<Option<SealedStream<UnixStream>>>,
    on_loss: Box<dyn Fn() + Send + Sync>,
}

fn out_of_turn() -> io::Error {
    io::Error::other("the review broker's reply came out of turn")
}

impl BrokerClient {
    /// `on_loss` is called when the broker turns out to be gone. The open list is then neither saved nor answered.
    pub fn new(socket: OwnedFd, on_loss: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { socket: socket.into(), stream: None.into(), on_loss: Box::new(on_loss) })
    }

    /// `None` if there is nothing to ask about.
    pub fn open(
        self: &Arc<Self>,
        changes: Vec<Change>,
        reason: ReviewReason,
    ) -> io::Result<Option<BrokeredReview>> {
        let reply = self.ask(&Request::Open(changes, reason), UNWATCHED)?;
        let Reply::Listing(listing) = reply else { return Ok(None) };
        Ok(Some(BrokeredReview { broker: self.clone(), listing, reason, replaces: false }))
    }

    fn ask(&self, request: &Request, watcher: TransferWatcher) -> io::Result<Reply> {
        match self.exchange(request, watcher).inspect_err(|_| (self.on_loss)())? {
            Reply::Failed(cause) => Err(io::Error::other(cause)),
            reply => Ok(reply),
        }
    }

    fn exchange(&self, request: &Request, watcher: TransferWatcher) -> io::Result<Reply> {
        let mut guard = self.stream.lock();
        let stream = match &mut *guard {
            Some(stream) => stream,
            None => guard.insert(SealedStream::connect(self.socket.try_clone()?)?),
        };
        frame::send(&mut *stream, request)?;
        let mut has_stopped = false;
        loop {
            if !has_stopped && (watcher.is_stopped)() {
                frame::send(&mut *stream, &Request::Stop)?;
                has_stopped = true;
            }
            let deadline = Instant::now() + CHECK_INTERVAL;
            if wait::until_ready(&self.socket, PollFlags::IN, Some(deadline))? {
                match frame::receive(&mut *stream, usize::MAX)? {
                    Reply::Progress(done, all) => (watcher.show_progress)(done, all),
                    reply => return Ok(reply),
                }
            }
        }
    }
}

/// What the window has of the broker's [`Review`](crate::review::Review). Its methods are that one's.
pub struct BrokeredReview {
    broker: Arc<BrokerClient>,
    listing: Listing,
    pub reason: ReviewReason,
    pub replaces: bool,
}

impl BrokeredReview {
    pub fn items(&self) -> &[ListedItem] {
        &self.listing.items
    }

    pub fn groups(&self) -> &[ListedGroup] {
        &self.listing.groups
    }

    pub fn has_originals(&self) -> bool {
        self.listing.has_originals
    }

    pub fn unsaved(&self) -> Vec<usize> {
        (0..self.items().len()).filter(|index| self.items()[*index].is_unsaved).collect()
    }

    /// For a request that changes the items.
    fn transfer(&mut self, request: &Request, watcher: TransferWatcher) -> io::Result<Reply> {
        let reply = self.broker.ask(request, watcher)?;
        let Reply::Listing(listing) = self.broker.ask(&Request::List, UNWATCHED)? else {
            return Err(out_of_turn());
        };
        self.listing = listing;
        Ok(reply)
    }

    pub fn save(&mut self, chosen: Vec<usize>, watcher: TransferWatcher) -> io::Result<SaveReport> {
        match self.transfer(&Request::Save { chosen, replaces: self.replaces }, watcher)? {
            Reply::Saved(report) => Ok(report),
            _ => Err(out_of_turn()),
        }
    }

    pub fn save_copy(
        &mut self,
        chosen: Vec<usize>,
        (path, may_replace): (PathBuf, bool),
        watcher: TransferWatcher,
    ) -> io::Result<Copied> {
        match self.transfer(&Request::Copy { chosen, path: path.into(), may_replace }, watcher)? {
            Reply::Exists => Ok(Copied::Exists),
            Reply::Copied(place, report) => Ok(Copied::Tried(place.into(), report)),
            _ => Err(out_of_turn()),
        }
    }

    pub fn diff(&self, index: usize, watcher: TransferWatcher) -> io::Result<Vec<String>> {
        match self.broker.ask(&Request::Diff(index), watcher)? {
            Reply::Diff(lines) => Ok(lines),
            _ => Err(out_of_turn()),
        }
    }

    /// Also returns whether the copy is of a single file.
    pub fn suggest_copy(&self, chosen: Vec<usize>) -> io::Result<(PathBuf, bool)> {
        match self.broker.ask(&Request::SuggestCopy(chosen), UNWATCHED)? {
            Reply::Suggestion(path, is_single_file) => Ok((path.into(), is_single_file)),
            _ => Err(out_of_turn()),
        }
    }

    pub fn list_folder(&self, folder: &Path) -> FolderListing {
        match self.broker.ask(&Request::ListFolder(folder.into()), UNWATCHED) {
            Ok(Reply::Folder(listing)) => listing,
            _ => FolderListing { folder: folder.into(), ..FolderListing::default() },
        }
    }

    pub fn conclude(&self, rest: UnsavedChanges) -> io::Result<()> {
        self.broker.ask(&Request::Conclude(rest), UNWATCHED).map(drop)
    }
}
