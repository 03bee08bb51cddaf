//! What a device's worker sleeps on.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EventFd};

use super::WakeOn;

const RUNG: u64 = 1;
const FOR_EVER: i32 = -1;

pub struct Doorbell {
    pub event: Arc<EventFd>,
    /// The event, and the source of a device that has one.
    both: Epoll,
}

impl Doorbell {
    pub fn new(source: Option<BorrowedFd>) -> io::Result<Self> {
        let event = Arc::new(EventFd::new(EFD_CLOEXEC)?);
        let (both, source) = (Epoll::new()?, source.map(|source| (source.as_raw_fd(), 0)));
        for (file, name) in [(event.as_raw_fd(), RUNG)].into_iter().chain(source) {
            both.ctl(ControlOperation::Add, file, EpollEvent::new(EventSet::IN, name))?;
        }
        Ok(Self { both, event })
    }

    pub fn wait(&self, awaited: WakeOn) -> io::Result<()> {
        if let WakeOn::Anything(due) = awaited {
            let left = due.map(|due| due.saturating_duration_since(Instant::now()));
            let millis = left.map(|left| left.as_micros().div_ceil(1000));
            let timeout = millis.map_or(FOR_EVER, |it| it.try_into().unwrap_or(i32::MAX));
            let mut events = [EpollEvent::default(); 2];
            let count = match self.both.wait(timeout, &mut events) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                outcome => outcome?,
            };
            if events[..count].iter().all(|event| event.data() != RUNG) {
                return Ok(());
            }
        }
        self.event.read().map(drop)
    }
}
