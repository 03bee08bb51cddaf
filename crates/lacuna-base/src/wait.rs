//! The one way in which a thread sleeps until a descriptor is ready or a deadline has come.
//!
//! ```
//! use lacuna_base::Notifier;
//! use lacuna_base::wait::Sources;
//!
//! #[derive(PartialEq)]
//! enum Source {
//!     Stop,
//!     Work,
//! }
//!
//! let (stop, work) = (Notifier::new()?, Notifier::new()?);
//! work.notify();
//! let ready = Sources::new().readable(Source::Stop, &stop).readable(Source::Work, &work).wait(None)?;
//! assert!(ready.has(Source::Work) && !ready.has(Source::Stop));
//! # std::io::Result::Ok(())
//! ```

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

pub use rustix::event::PollFlags;
use rustix::event::{PollFd, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::registers;

/// Descriptors to wait for, each under a name of the caller's.
pub struct Sources<'a, Name> {
    names: Vec<Name>,
    polled: Vec<PollFd<'a>>,
}

impl<Name> Default for Sources<'_, Name> {
    fn default() -> Self {
        Self { names: Vec::new(), polled: Vec::new() }
    }
}

impl<'a, Name> Sources<'a, Name> {
    pub fn new() -> Self {
        Self::default()
    }

    /// A hang-up or an error counts as ready, whatever `events` are.
    pub fn with(mut self, name: Name, source: &'a impl AsFd, events: PollFlags) -> Self {
        self.extend([(name, source.as_fd(), events)]);
        self
    }

    pub fn readable(self, name: Name, source: &'a impl AsFd) -> Self {
        self.with(name, source, PollFlags::IN)
    }

    /// The same for a borrowed descriptor, or for one that is not always there.
    pub fn readable_fd(mut self, name: Name, source: impl Into<Option<BorrowedFd<'a>>>) -> Self {
        self.extend(source.into().map(|source| (name, source, PollFlags::IN)));
        self
    }

    /// Returns the sources that are ready, which are none if the deadline came first.
    pub fn wait(mut self, deadline: Option<Instant>) -> io::Result<Ready<Name>> {
        sleep(&mut self.polled, deadline)?;
        let events = self.names.into_iter().zip(self.polled.iter().map(PollFd::revents));
        Ok(Ready(events.filter(|(_, events)| !events.is_empty()).collect()))
    }
}

impl<'a, Name> Extend<(Name, BorrowedFd<'a>, PollFlags)> for Sources<'a, Name> {
    fn extend<T: IntoIterator<Item = (Name, BorrowedFd<'a>, PollFlags)>>(&mut self, sources: T) {
        for (name, source, events) in sources {
            self.names.push(name);
            self.polled.push(PollFd::from_borrowed_fd(source, events));
        }
    }
}

/// The sources that are ready, in the order in which they were added.
pub struct Ready<Name>(pub Vec<(Name, PollFlags)>);

impl<Name: PartialEq> Ready<Name> {
    pub fn has(&self, name: Name) -> bool {
        !self.events(name).is_empty()
    }

    pub fn events(&self, name: Name) -> PollFlags {
        self.0.iter().filter(|(it, _)| *it == name).map(|(_, events)| *events).collect()
    }
}

/// Waits for one descriptor. Returns whether it is ready, which it is not if the deadline came first.
pub fn until_ready(
    source: impl AsFd,
    events: PollFlags,
    deadline: Option<Instant>,
) -> io::Result<bool> {
    sleep(&mut [PollFd::new(&source, events)], deadline).map(|count| count > 0)
}

/// Waits for one descriptor, and returns its events. Returns `None` if `cancel` is readable, whatever else is ready.
pub fn unless_cancelled(
    source: impl AsFd,
    events: PollFlags,
    cancel: impl AsFd,
) -> io::Result<Option<PollFlags>> {
    let mut polled = [PollFd::new(&source, events), PollFd::new(&cancel, PollFlags::IN)];
    sleep(&mut polled, None)?;
    Ok(polled[1].revents().is_empty().then(|| polled[0].revents()))
}

/// Whether it is ready now. This never sleeps.
pub fn is_ready(source: impl AsFd, events: PollFlags) -> bool {
    let polled = &mut [PollFd::new(&source, events)];
    retry_on_intr(|| poll(polled, Some(&Timespec::default()))) == Ok(1)
}

fn sleep(polled: &mut [PollFd], deadline: Option<Instant>) -> io::Result<usize> {
    Ok(retry_on_intr(|| {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        // A time that does not fit is as good as for ever.
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        // The kernel saves a sleeping thread's registers in memory that it frees unwiped.
        registers::overwrite();
        poll(polled, timeout.as_ref())
    })?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Notifier;

    #[test]
    fn a_wait_with_nothing_ready_lasts_until_its_deadline() {
        let (idle, deadline) =
            (Notifier::new().unwrap(), Instant::now() + Duration::from_millis(5));
        let sources = Sources::new().readable("idle", &idle).readable_fd("absent", None);
        assert!(sources.wait(Some(deadline)).unwrap().0.is_empty());
        assert!(Instant::now() >= deadline);
    }

    #[test]
    fn a_hang_up_is_reported_without_being_asked_for() {
        let (reader, writer) = io::pipe().unwrap();
        assert!(!is_ready(&reader, PollFlags::IN));
        drop(writer);
        let ready = Sources::new().with("pipe", &reader, PollFlags::empty()).wait(None).unwrap();
        assert_eq!(ready.events("pipe"), PollFlags::HUP);
    }

    #[test]
    fn a_cancellation_comes_before_a_ready_source() {
        let [source, cancel] = [(); 2].map(|()| Notifier::new().unwrap());
        source.notify();
        assert_eq!(unless_cancelled(&source, PollFlags::IN, &cancel).unwrap(), Some(PollFlags::IN));
        cancel.notify();
        assert_eq!(unless_cancelled(&source, PollFlags::IN, &cancel).unwrap(), None);
    }
}
