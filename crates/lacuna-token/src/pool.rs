//! The queue of the threads that use the keys.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use lacuna_base::Notifier;
use lacuna_protocol::token::{KeyOperation, TokenReply};
use parking_lot::{Condvar, Mutex};

/// Each use comes with a `Ticket`, and its reply returns with that. Dropping the pool ends its workers.
pub struct TokenPool<Ticket>(Arc<Shared<Ticket>>);

struct Shared<Ticket> {
    perform: Box<dyn Fn(&KeyOperation) -> TokenReply + Send + Sync>,
    /// `None` once the pool is dropped.
    waiting: Mutex<Option<VecDeque<(Ticket, KeyOperation)>>>,
    submitted: Condvar,
    finished: Mutex<Vec<(Ticket, TokenReply)>>,
    notifier: Notifier,
}

impl<Ticket> Shared<Ticket> {
    fn next(&self) -> Option<(Ticket, KeyOperation)> {
        let mut waiting = self.waiting.lock();
        self.submitted.wait_while(&mut waiting, |it| it.as_ref().is_some_and(VecDeque::is_empty));
        waiting.as_mut()?.pop_front()
    }

    fn perform(&self, work: &KeyOperation) -> TokenReply {
        let reply = (self.perform)(work);
        lacuna_base::registers::overwrite();
        reply
    }
}

impl<Ticket: Send> TokenPool<Ticket> {
    pub fn new(
        perform: impl Fn(&KeyOperation) -> TokenReply + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            perform: Box::new(perform),
            waiting: Some(VecDeque::new()).into(),
            submitted: Condvar::new(),
            finished: Mutex::default(),
            notifier: Notifier::new()?,
        })))
    }

    /// The body of one more thread.
    pub fn worker(&self) -> impl FnOnce() + Send + use<Ticket> {
        let shared = self.0.clone();
        move || {
            while let Some((ticket, work)) = shared.next() {
                let reply = shared.perform(&work);
                let mut finished = shared.finished.lock();
                finished.push((ticket, reply));
                let is_first = finished.len() == 1;
                drop(finished);
                if is_first {
                    shared.notifier.notify();
                }
            }
        }
    }

    /// Uses the key on the calling thread.
    pub fn perform_now(&self, work: &KeyOperation) -> TokenReply {
        self.0.perform(work)
    }

    pub fn submit(&self, ticket: Ticket, work: KeyOperation) {
        if let Some(waiting) = self.0.waiting.lock().as_mut() {
            waiting.push_back((ticket, work));
        }
        self.0.submitted.notify_one();
    }

    /// Readable when [`TokenPool::take_finished`] may have something.
    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.0.notifier.as_fd()
    }

    pub fn take_finished(&self) -> Vec<(Ticket, TokenReply)> {
        self.0.notifier.clear();
        std::mem::take(&mut self.0.finished.lock())
    }
}

impl<Ticket> Drop for TokenPool<Ticket> {
    fn drop(&mut self) {
        *self.0.waiting.lock() = None;
        self.0.submitted.notify_all();
    }
}
