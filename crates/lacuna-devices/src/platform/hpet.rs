//! An HPET with a 64-bit counter and three timers. It leaves the PIT and the RTC their interrupts, so it has no legacy
//! replacement route.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::Notifier;
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_erase::to_usize;
use lacuna_sandbox::Policy;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::device::{AddressRange, BusDevice, Region, Worker, WriteEffect};
use crate::layout::{HPET_ADDRESS, HPET_ID};
use crate::state::{DeviceModel, EncodedState};
use crate::wiring::Interrupts;
use crate::{read_registers, write_registers};

const TICK_NANOSECONDS: u64 = 10;
/// A guest cannot make its thread run more often than this.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
/// The ISA interrupts that no other device has.
const LINES: [u8; 4] = [5, 7, 14, 15];

const CAPABILITIES: u64 = 0x000;
const CONFIGURATION: u64 = 0x010;
const STATUS: u64 = 0x020;
const COUNTER: u64 = 0x0f0;
const FIRST_TIMER: u64 = 0x100;

const LEVEL: u64 = 1 << 1;
const ENABLED: u64 = 1 << 2;
const PERIODIC: u64 = 1 << 3;
const SETS_VALUE: u64 = 1 << 6;
const NARROW: u64 = 1 << 8;
const ROUTE: u64 = 0x1f << 9;
const USES_FSB: u64 = 1 << 14;
/// Each timer can be periodic, has 64 bits, and can send messages.
const TIMER_CAPABILITIES: u64 = 1 << 4 | 1 << 5 | 1 << 15;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Timer {
    configuration: u64,
    comparator: u64,
    period: u64,
    /// The address, and below it the data.
    message: u64,
    is_pending: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct HpetState {
    is_running: bool,
    /// The timers have been served up to this value.
    counter: u64,
    timers: [Timer; 3],
}

pub struct Hpet {
    state: HpetState,
    /// When the counter had its value.
    since: Instant,
    is_stopped: bool,
    changed: Arc<Notifier>,
    interrupts: Arc<dyn Interrupts>,
}

impl Default for HpetState {
    fn default() -> Self {
        let timer = Timer {
            configuration: 0,
            comparator: u64::MAX,
            period: 0,
            message: 0,
            is_pending: false,
        };
        Self { is_running: false, counter: 0, timers: [timer; 3] }
    }
}

impl Timer {
    fn has(&self, bit: u64) -> bool {
        self.configuration & bit != 0
    }

    fn mask(&self) -> u64 {
        if self.has(NARROW) { u32::MAX.into() } else { u64::MAX }
    }

    /// The ticks from this value of the counter to the next match.
    fn distance(&self, counter: u64) -> u64 {
        (self.comparator.wrapping_sub(counter).wrapping_sub(1) & self.mask()).saturating_add(1)
    }

    fn line(&self) -> Option<u8> {
        LINES.into_iter().find(|line| self.configuration & ROUTE == u64::from(*line) << 9)
    }
}

impl Hpet {
    pub fn new(interrupts: Arc<dyn Interrupts>) -> io::Result<Self> {
        let changed = Arc::new(Notifier::new()?);
        Ok(Self {
            state: HpetState::default(),
            since: Instant::now(),
            is_stopped: false,
            changed,
            interrupts,
        })
    }

    pub fn policy() -> Policy {
        Policy::default().calls(&[libc::SYS_ppoll, libc::SYS_read])
    }

    fn catch_up(&mut self) {
        let ticks = u64::try_from(self.since.elapsed().as_nanos()).unwrap_or(0) / TICK_NANOSECONDS;
        self.since += Duration::from_nanos(ticks * TICK_NANOSECONDS);
        let (before, ticks) = (self.state.counter, if self.state.is_running { ticks } else { 0 });
        self.state.counter = before.wrapping_add(ticks);
        for index in 0..self.state.timers.len() {
            let timer = &mut self.state.timers[index];
            let Some(late) = ticks.checked_sub(timer.distance(before)) else { continue };
            if let Some(missed) = late.checked_div(timer.period).filter(|_| timer.has(PERIODIC)) {
                timer.comparator =
                    timer.comparator.wrapping_add(timer.period.wrapping_mul(missed + 1))
                        & timer.mask();
            }
            timer.is_pending |= timer.has(LEVEL);
            match timer.line() {
                _ if !timer.has(ENABLED) => {}
                _ if timer.has(USES_FSB) => self
                    .interrupts
                    .send_msi(timer.message >> 32, (timer.message & 0xffff_ffff) as u32),
                Some(line) => {
                    self.interrupts.set_line(line, true);
                    self.set_lines();
                }
                None => {}
            }
        }
    }

    fn set_lines(&self) {
        let asserts = |it: &Timer, line| {
            it.is_pending && it.has(ENABLED) && !it.has(USES_FSB) && it.line() == Some(line)
        };
        for line in LINES {
            self.interrupts.set_line(line, self.state.timers.iter().any(|it| asserts(it, line)));
        }
    }

    fn due(&self) -> Option<Instant> {
        let armed = self.state.timers.iter().filter(|it| self.state.is_running && it.has(ENABLED));
        let ticks = armed.map(|timer| timer.distance(self.state.counter)).min()?;
        self.since.checked_add(
            SHORTEST_SLEEP.max(Duration::from_nanos(ticks.checked_mul(TICK_NANOSECONDS)?)),
        )
    }

    fn timer(&mut self, offset: u64) -> Option<&mut Timer> {
        self.state.timers.get_mut(to_usize(offset.checked_sub(FIRST_TIMER)? / 0x20))
    }

    fn read(&mut self, offset: u64) -> u64 {
        match offset {
            CAPABILITIES => (TICK_NANOSECONDS * 1_000_000) << 32 | u64::from(HPET_ID),
            CONFIGURATION => self.state.is_running.into(),
            STATUS => {
                (0..).zip(self.state.timers).map(|(bit, it)| u64::from(it.is_pending) << bit).sum()
            }
            COUNTER => self.state.counter,
            _ => self.timer(offset).map_or(0, |timer| match offset % 0x20 {
                0x00 => {
                    timer.configuration
                        | TIMER_CAPABILITIES
                        | LINES.map(|it| 1 << (32 + it)).iter().sum::<u64>()
                }
                0x08 => timer.comparator & timer.mask(),
                0x10 => timer.message,
                _ => 0,
            }),
        }
    }

    /// `over` gives what the write makes of a register's old value.
    fn write(&mut self, offset: u64, over: impl Fn(u64) -> u64) -> Option<()> {
        match (offset, offset % 0x20) {
            (CONFIGURATION, _) => {
                self.state.is_running = over(self.state.is_running.into()) & 1 != 0
            }
            (STATUS, _) => (0..)
                .zip(&mut self.state.timers)
                .for_each(|(bit, it)| it.is_pending &= over(0) >> bit & 1 == 0),
            (COUNTER, _) => self.state.counter = over(self.state.counter),
            (_, 0x00) => {
                let timer = self.timer(offset)?;
                timer.configuration = over(timer.configuration)
                    & (LEVEL | ENABLED | PERIODIC | SETS_VALUE | NARROW | ROUTE | USES_FSB);
            }
            (_, 0x08) => {
                let timer = self.timer(offset)?;
                if !timer.has(PERIODIC) || timer.has(SETS_VALUE) {
                    timer.comparator = over(timer.comparator) & timer.mask();
                }
                timer.period = over(timer.period) & timer.mask();
                timer.configuration &= !SETS_VALUE;
            }
            (_, 0x10) => self.timer(offset).map(|timer| timer.message = over(timer.message))?,
            _ => {}
        }
        Some(())
    }

    fn replace(&mut self, state: HpetState) {
        (self.state, self.since) = (state, Instant::now());
        self.set_lines();
        self.changed.notify();
    }
}

impl BusDevice for Mutex<Hpet> {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "hpet", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        vec![AddressRange::memory(HPET_ADDRESS.into(), 0x400)]
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        let mut hpet = self.lock();
        hpet.catch_up();
        read_registers(&hpet.read(offset & !7).to_le_bytes(), to_usize(offset % 8), data);
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let mut hpet = self.lock();
        hpet.catch_up();
        let was_pending = hpet.state.timers.iter().any(|timer| timer.is_pending);
        hpet.write(offset & !7, |old| {
            let mut bytes = old.to_le_bytes();
            write_registers(&mut bytes, to_usize(offset % 8), data);
            u64::from_le_bytes(bytes)
        });
        was_pending.then(|| hpet.set_lines());
        hpet.changed.notify();
        None
    }

    fn reset(&self) {
        self.lock().replace(HpetState::default());
    }

    fn save(&self) -> Result<EncodedState> {
        self.serve_pending();
        EncodedState::new(&self.lock().state)
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        state.decode().map(|state| self.lock().replace(state))
    }

    /// It never touches guest memory, so it goes on during a pause, as KVM's PIT does.
    fn worker(self: Arc<Self>) -> Option<Worker> {
        let changed = self.lock().changed.clone();
        let body = Box::new(move || {
            loop {
                changed.clear();
                self.serve_pending();
                let Some(due) = Some(self.lock()).filter(|it| !it.is_stopped).map(|it| it.due())
                else {
                    return;
                };
                let _ = until_ready(&*changed, PollFlags::IN, due);
            }
        });
        Some(Worker { name: "hpet", policy: Hpet::policy(), body })
    }

    fn stop_worker(&self) {
        let mut hpet = self.lock();
        hpet.is_stopped = true;
        hpet.changed.notify();
    }

    fn serve_pending(&self) {
        self.lock().catch_up();
    }
}
