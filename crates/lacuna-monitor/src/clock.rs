//! Keeps the guest's time right when the host's clock jumps, as it does over a suspend.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use lacuna_base::Notifier;
use lacuna_vmm::VirtualMachine;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// Readable when the host has resumed, or its wall clock was set.
pub struct ClockWatch {
    timer: OwnedFd,
    agent: Option<Arc<AgentClock>>,
}

/// How the supervisor asks the agent service to send the time.
pub struct AgentClock {
    /// Whether an agent is connected that has said that it can set the time.
    pub can_be_set: AtomicBool,
    pub is_due: Notifier,
}

impl AgentClock {
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { can_be_set: false.into(), is_due: Notifier::new()? }))
    }
}

impl ClockWatch {
    pub fn new(agent: Option<Arc<AgentClock>>) -> io::Result<Self> {
        let timer = timerfd_create(
            TimerfdClockId::Realtime,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        let never = Timespec { tv_sec: i64::MAX, tv_nsec: 0 };
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        timerfd_settime(
            &timer,
            flags,
            &Itimerspec { it_interval: Timespec::default(), it_value: never },
        )?;
        Ok(Self { timer, agent })
    }

    /// An agent sets the guest's wall clock alone. Any other guest gets a jump as a long pause, which can upset
    /// its watchdogs.
    pub fn follow(&self, machine: &mut VirtualMachine) -> Result<()> {
        // The read fails with ECANCELED, and the timer then waits for the next jump.
        let _cancelled = rustix::io::read(&self.timer, &mut [0; 8]);
        let outcome = match self.agent.as_ref().filter(|it| it.can_be_set.load(Ordering::Acquire)) {
            Some(agent) => {
                agent.is_due.notify();
                machine.forget_clock_jump()
            }
            None => machine.catch_up_with_clock_jump(),
        };
        outcome.context("cannot set the guest's clock")
    }
}

impl AsFd for ClockWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
