//! The broker's side. A guest may have taken the desktop process over, so each request is checked.

use std::cell::RefCell;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use lacuna_base::frame;
use lacuna_base::wait::{self, PollFlags};
use lacuna_protocol::agent_service::AgentSocket;
use lacuna_protocol::guest::{Change, ChangeList, ReviewReason};

use super::messages::{Listing, MAX_REQUEST, Reply, Request};
use crate::review::sealed_stream::SealedStream;
use crate::review::{Copied, Destinations, GuestContents, Review, UnsavedChanges, leave_unasked};

const PROGRESS_PACE: Duration = Duration::from_millis(250);

struct Broker<'a> {
    socket: &'a UnixStream,
    stream: RefCell<SealedStream<&'a UnixStream>>,
    destinations: Arc<Destinations>,
    agent_socket: &'a AgentSocket,
}

/// Returns when the stream ends, or brings what is no request.
pub fn serve(
    socket: &UnixStream,
    destinations: Destinations,
    agent_socket: &AgentSocket,
) -> io::Result<()> {
    let stream = SealedStream::accept(socket)?.into();
    let broker = Broker { socket, stream, destinations: destinations.into(), agent_socket };
    let mut review = None;
    loop {
        let request = frame::receive(&mut *broker.stream.borrow_mut(), MAX_REQUEST)?;
        let reply = match (request, &mut review) {
            (Request::Stop, _) => continue,
            (Request::Open(changes, reason), _) => {
                review = broker.open(changes, reason);
                review.as_ref().map(Listing::of).map_or(Reply::Concluded, Reply::Listing)
            }
            (Request::Conclude(rest), _) => {
                let _ended = review.take().map(|it| it.conclude(agent_socket, rest));
                Reply::Concluded
            }
            (request, Some(review)) => broker
                .carry_out(request, review)
                .unwrap_or_else(|error| Reply::Failed(error.to_string())),
            (_, None) => Reply::Failed("the review is over".into()),
        };
        broker.send(&reply)?;
    }
}

/// Returns the indices if each names another item.
fn checked<'a>(chosen: &'a [usize], review: &Review) -> io::Result<&'a [usize]> {
    let are_valid = chosen.is_sorted_by(|first, second| first < second)
        && chosen.last().is_none_or(|last| *last < review.items.len());
    if are_valid { Ok(chosen) } else { Err(io::Error::other("the list has no such change")) }
}

impl Broker<'_> {
    fn send(&self, reply: &Reply) -> io::Result<()> {
        frame::send(&mut *self.stream.borrow_mut(), reply)
    }

    /// `None` if there is nothing to ask about, and the guest's agent has been told.
    fn open(&self, changes: Vec<Change>, reason: ReviewReason) -> Option<Review> {
        let mut list = ChangeList::default();
        let fits = changes.into_iter().all(|change| list.push(change));
        let review = fits.then(|| Review::new(self.destinations.clone(), list.take(), reason));
        let _ended = match review {
            Some(Ok(review)) if review.items.is_empty() => {
                review.conclude(self.agent_socket, UnsavedChanges::Declined)
            }
            Some(Ok(review)) => return Some(Review { is_for_window: true, ..review }),
            _ => leave_unasked(self.agent_socket),
        };
        None
    }

    fn carry_out(&self, request: Request, review: &mut Review) -> io::Result<Reply> {
        // Only a stop or the stream's end can come during a transfer.
        let is_stopped = || wait::is_ready(self.socket, PollFlags::IN);
        let show = |done, all| _ = self.send(&Reply::Progress(done, all));
        let contents = GuestContents::new(self.agent_socket, &is_stopped);
        let contents = &mut contents.with_progress(PROGRESS_PACE, &show).with_sealed_previews();
        Ok(match request {
            Request::List => Reply::Listing(Listing::of(review)),
            Request::Save { chosen, replaces } => {
                review.replaces = replaces;
                Reply::Saved(review.save(checked(&chosen, review)?, contents))
            }
            Request::Copy { chosen, path, may_replace } => {
                let chosen = checked(&chosen, review)?;
                match review.save_copy(chosen, (path.as_ref(), may_replace), contents)? {
                    Copied::Exists => Reply::Exists,
                    Copied::Tried(place, report) => Reply::Copied(place.into(), report),
                }
            }
            Request::Diff(index) => {
                checked(&[index], review)?;
                Reply::Diff(review.diff(index, contents)?)
            }
            Request::SuggestCopy(chosen) => {
                let path = review.suggest_copy(checked(&chosen, review)?);
                Reply::Suggestion(path.into(), review.is_single_file(&chosen))
            }
            Request::ListFolder(folder) => Reply::Folder(review.list_folder(folder.as_ref())),
            Request::Open(..) | Request::Stop | Request::Conclude(_) => {
                return Err(io::Error::other("the request came out of turn"));
            }
        })
    }
}
