//! What a device's worker sleeps on. KVM rings it for the guest, without stopping the vCPU.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use lacuna_sandbox::Policy;
use parking_lot::Mutex;
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EventFd};

use crate::wiring::Doorbells;

const RUNG: u64 = 1;
const FOR_EVER: i32 = -1;

/// What ends a worker's sleep.
pub enum WakeOn {
    Driver,
    /// The driver, the back end's descriptor, or that time.
    Anything(Option<Instant>),
}

/// It does without `lacuna_base::wait`, so that a worker's seccomp policy needs no `ppoll`, and a disk's worker makes
/// one system call for each request that wakes it.
pub struct Doorbell {
    event: EventFd,
    /// Has the event, and the source of a device that has one.
    epoll: Epoll,
    hypervisor: Arc<dyn Doorbells>,
    /// Where the hypervisor rings it.
    address: Mutex<Option<u64>>,
}

impl Doorbell {
    pub fn policy() -> Policy {
        Policy::default().calls(&[libc::SYS_epoll_wait, libc::SYS_read])
    }

    pub fn new(source: Option<BorrowedFd>, hypervisor: Arc<dyn Doorbells>) -> io::Result<Self> {
        let event = EventFd::new(EFD_CLOEXEC)?;
        let epoll = Epoll::new()?;
        let source = source.map(|source| (source.as_raw_fd(), 0));
        for (file, name) in [(event.as_raw_fd(), RUNG)].into_iter().chain(source) {
            epoll.ctl(ControlOperation::Add, file, EpollEvent::new(EventSet::IN, name))?;
        }
        Ok(Self { event, epoll, hypervisor, address: Mutex::default() })
    }

    pub fn move_to(&self, wanted: Option<u64>) {
        let mut address = self.address.lock();
        if wanted != *address {
            address.inspect(|&old| self.hypervisor.detach(old, &self.event));
            *address = wanted.filter(|&new| self.hypervisor.attach(new, &self.event));
        }
    }

    pub fn ring(&self) {
        let _ = self.event.write(1);
    }

    pub fn wait(&self, wake_on: WakeOn) -> io::Result<()> {
        if let WakeOn::Anything(due) = wake_on {
            let left = due.map(|due| due.saturating_duration_since(Instant::now()));
            let millis = left.map(|left| left.as_micros().div_ceil(1000));
            let timeout = millis.map_or(FOR_EVER, |it| it.try_into().unwrap_or(i32::MAX));
            let mut events = [EpollEvent::default(); 2];
            let count = match self.epoll.wait(timeout, &mut events) {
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
