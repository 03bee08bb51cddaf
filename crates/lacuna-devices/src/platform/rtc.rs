//! An MC146818 clock with its CMOS memory. It shows the host's UTC, plus whatever the guest adds.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Result;
use lacuna_base::Notifier;
use lacuna_base::wait::{PollFlags, unless_cancelled};
use lacuna_sandbox::Policy;
use parking_lot::Mutex;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use serde::{Deserialize, Serialize};
use time::{Date, Month, UtcDateTime};
use zeroize::{Zeroize, ZeroizeOnDrop};

use crate::device::{AddressRange, BusDevice, Region, Worker, WriteEffect};
use crate::layout::{LOW_RAM_LIMIT, RTC_CENTURY, RTC_LINE, RTC_PORT};
use crate::state::{DeviceModel, EncodedState};
use crate::wiring::Interrupts;

const INDEX_PORT: u64 = 0;
const DATA_PORT: u64 = 1;

const SECOND: usize = 0;
const MINUTE: usize = 2;
const HOUR: usize = 4;
const WEEKDAY: usize = 6;
const DAY: usize = 7;
const MONTH: usize = 8;
const YEAR: usize = 9;
const RATE: usize = 0x0a;
const CONTROL: usize = 0x0b;
const FLAGS: usize = 0x0c;
const VALID: usize = 0x0d;
const CENTURY: usize = RTC_CENTURY as usize;
const SIZE: usize = 128;

const HOURS_24: u8 = 0x02;
const BINARY: u8 = 0x04;
const UPDATE: u8 = 0x10;
const ALARM: u8 = 0x20;
const PERIODIC: u8 = 0x40;
const SETTING: u8 = 0x80;
const REQUESTING: u8 = 0x80;
const AFTERNOON: u8 = 0x80;

#[derive(Clone, Serialize, Deserialize, Zeroize, ZeroizeOnDrop)]
struct RtcState {
    index: u8,
    cmos: Vec<u8>,
    seconds_ahead: i64,
}

pub struct Rtc {
    state: RtcState,
    last_tick: i64,
    /// Becomes readable when a tick is due. It is idle unless the guest wants interrupts.
    timer: Arc<OwnedFd>,
    stop: Arc<Notifier>,
    interrupts: Arc<dyn Interrupts>,
}

const NANOSECONDS: i64 = 1_000_000_000;

/// Ticks have fixed places in the second, so that a late one does not delay the next. Windows may count them.
fn until_next_tick(hertz: i64, now: i64) -> i64 {
    ((now * hertz / NANOSECONDS + 1) * NANOSECONDS + hertz - 1) / hertz - now
}

impl Rtc {
    pub fn new(ram: u64, cpus: u8, interrupts: Arc<dyn Interrupts>) -> io::Result<Self> {
        let mut cmos = vec![0; SIZE];
        cmos[RATE] = 0x26;
        cmos[CONTROL] = HOURS_24;
        cmos[VALID] = 0x80;
        // Firmware reads here, in units of 64 KiB, the RAM above 16 MiB and the RAM above 4 GiB.
        let low = ram.min(LOW_RAM_LIMIT);
        cmos[0x34..0x36].copy_from_slice(&(low.saturating_sub(16 << 20) >> 16).to_le_bytes()[..2]);
        cmos[0x5b..0x5e].copy_from_slice(&((ram - low) >> 16).to_le_bytes()[..3]);
        cmos[0x5f] = cpus.saturating_sub(1);
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = Arc::new(timerfd_create(TimerfdClockId::Monotonic, flags)?);
        let state = RtcState { index: 0, cmos, seconds_ahead: 0 };
        Ok(Self { state, last_tick: 0, timer, stop: Arc::new(Notifier::new()?), interrupts })
    }

    /// For a guest that expects local time.
    pub(crate) fn set_offset(&mut self, seconds: i32) {
        self.state.seconds_ahead = seconds.into();
    }

    pub fn policy() -> Policy {
        Policy::default().calls(&[libc::SYS_ppoll, libc::SYS_timerfd_settime])
    }

    fn selected(&self) -> usize {
        // The top bit masks NMIs.
        usize::from(self.state.index) % SIZE
    }

    fn read(&mut self) -> u8 {
        self.show_time();
        let index = self.selected();
        if index == FLAGS {
            self.interrupts.set_line(RTC_LINE, false);
            return std::mem::take(&mut self.state.cmos[FLAGS]);
        }
        self.state.cmos[index]
    }

    fn write(&mut self, value: u8) {
        self.show_time();
        let index = self.selected();
        let was_setting = self.control(SETTING);
        match index {
            FLAGS | VALID => {}
            // An update is never seen in progress.
            RATE => self.state.cmos[RATE] = value & 0x7f,
            _ => self.state.cmos[index] = value,
        }
        let is_time = matches!(index, SECOND | MINUTE | HOUR | DAY | MONTH | YEAR | CENTURY);
        if !self.control(SETTING)
            && (was_setting || is_time)
            && let Some(time) = self.shown_time()
        {
            self.state.seconds_ahead = time.unix_timestamp() - UtcDateTime::now().unix_timestamp();
        }
        if matches!(index, RATE | CONTROL) {
            self.last_tick = UtcDateTime::now().unix_timestamp();
            self.arm_timer();
        }
    }

    fn tick(&mut self) {
        if !self.control(UPDATE | ALARM | PERIODIC) {
            return;
        }
        self.show_time();
        let second = UtcDateTime::now().unix_timestamp();
        let cmos = &mut self.state.cmos;
        cmos[FLAGS] |= cmos[CONTROL] & PERIODIC;
        if std::mem::replace(&mut self.last_tick, second) != second {
            let due = |field: usize| cmos[field + 1] >= 0xc0 || cmos[field + 1] == cmos[field];
            let alarm = [SECOND, MINUTE, HOUR].into_iter().all(due);
            cmos[FLAGS] |= UPDATE | if alarm { ALARM } else { 0 };
        }
        if cmos[FLAGS] & cmos[CONTROL] & (UPDATE | ALARM | PERIODIC) != 0 {
            cmos[FLAGS] |= REQUESTING;
            self.interrupts.set_line(RTC_LINE, true);
        }
        self.arm_timer();
    }

    /// Arming also clears an expiry, so the timer is never read.
    fn arm_timer(&self) {
        let (rate, now) = (self.state.cmos[RATE] & 0x0f, UtcDateTime::now().nanosecond().into());
        let delay = if self.control(PERIODIC) && rate != 0 {
            // 32,768 Hz, halved for each step. Rates 1 and 2 repeat 8 and 9.
            until_next_tick(32_768 >> (if rate <= 2 { rate + 7 } else { rate } - 1), now)
        } else if self.control(UPDATE | ALARM) {
            until_next_tick(1, now)
        } else {
            0
        };
        let it_value = Timespec { tv_sec: delay / NANOSECONDS, tv_nsec: delay % NANOSECONDS };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
    }

    fn control(&self, bits: u8) -> bool {
        self.state.cmos[CONTROL] & bits != 0
    }

    fn encode(&self, value: u8) -> u8 {
        if self.control(BINARY) { value } else { ((value / 10) << 4) | (value % 10) }
    }

    fn decode(&self, value: u8) -> u8 {
        if self.control(BINARY) { value } else { (value >> 4) * 10 + (value & 0x0f) }
    }

    fn show_time(&mut self) {
        let seconds = UtcDateTime::now().unix_timestamp().saturating_add(self.state.seconds_ahead);
        let (false, Ok(now)) = (self.control(SETTING), UtcDateTime::from_unix_timestamp(seconds))
        else {
            return;
        };
        let [century, year] =
            [now.year() / 100, now.year() % 100].map(|part| u8::try_from(part).unwrap_or(0));
        let twelve_hours = !self.control(HOURS_24);
        let fields = [
            (SECOND, now.second()),
            (MINUTE, now.minute()),
            (HOUR, if twelve_hours { (now.hour() + 11) % 12 + 1 } else { now.hour() }),
            (WEEKDAY, now.weekday().number_from_sunday()),
            (DAY, now.day()),
            (MONTH, now.month().into()),
            (YEAR, year),
            (CENTURY, century),
        ];
        for (index, value) in fields {
            self.state.cmos[index] = self.encode(value);
        }
        if twelve_hours && now.hour() >= 12 {
            self.state.cmos[HOUR] |= AFTERNOON;
        }
    }

    fn shown_time(&self) -> Option<UtcDateTime> {
        let field = |index: usize| self.decode(self.state.cmos[index]);
        let raw_hour = self.state.cmos[HOUR];
        let hour = if self.control(HOURS_24) {
            field(HOUR)
        } else {
            self.decode(raw_hour & !AFTERNOON) % 12 + 12 * u8::from(raw_hour & AFTERNOON != 0)
        };
        let year = i32::from(field(CENTURY)) * 100 + i32::from(field(YEAR));
        let date = Date::from_calendar_date(year, Month::try_from(field(MONTH)).ok()?, field(DAY));
        Some(date.ok()?.with_hms(hour, field(MINUTE), field(SECOND)).ok()?.as_utc())
    }

    /// Makes the line and the timer follow registers that were replaced.
    fn follow_state(&self) {
        self.interrupts.set_line(RTC_LINE, self.state.cmos[FLAGS] & REQUESTING != 0);
        self.arm_timer();
    }
}

impl BusDevice for Mutex<Rtc> {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "mc146818", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        vec![AddressRange::ports(RTC_PORT, 2)]
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        if let (DATA_PORT, [byte]) = (offset, data) {
            *byte = self.lock().read();
        }
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        match (offset, data) {
            (INDEX_PORT, &[index]) => self.lock().state.index = index,
            (DATA_PORT, &[value]) => self.lock().write(value),
            _ => {}
        }
        None
    }

    /// The time and the memory have a battery, and so survive.
    fn reset(&self) {
        let mut rtc = self.lock();
        rtc.state.cmos[CONTROL] = HOURS_24;
        rtc.state.cmos[FLAGS] = 0;
        rtc.follow_state();
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.lock().state)
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        let mut rtc = self.lock();
        rtc.state = state.decode()?;
        rtc.state.cmos.resize(SIZE, 0);
        rtc.follow_state();
        Ok(())
    }

    /// It never touches guest memory, so it goes on during a pause, as KVM's PIT does.
    fn worker(self: Arc<Self>) -> Option<Worker> {
        let timer = self.lock().timer.clone();
        let stop = self.lock().stop.clone();
        let body = Box::new(move || {
            while let Ok(Some(_)) = unless_cancelled(&timer, PollFlags::IN, &stop) {
                self.serve_pending();
            }
        });
        Some(Worker { name: "rtc", policy: Rtc::policy(), body })
    }

    fn stop_worker(&self) {
        self.lock().stop.notify();
    }

    fn serve_pending(&self) {
        self.lock().tick();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_has_all_of_its_ticks_although_each_is_served_late() {
        for lateness in [0, 200_000] {
            let ticks = std::iter::successors(Some(0), |now| {
                Some(now + until_next_tick(1024, *now) + lateness)
            });
            assert_eq!(ticks.take_while(|now| *now < NANOSECONDS).count(), 1024);
        }
    }
}
