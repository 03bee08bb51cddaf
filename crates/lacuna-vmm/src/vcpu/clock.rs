//! Moves the guest's clocks over a jump of the host's, such as a suspend.
//!
//! Linux reads the RTC and KVM's wall clock only as it boots. From then on its time is a counter's: the TSC
//! if that is invariant, and otherwise kvmclock. What those do during a suspend depends on the host. If its
//! TSC runs on, both count the sleep. If its TSC is reset, KVM has kvmclock count the sleep, but the guest's
//! TSC go on from where it stopped. So each counter is measured, and gets only what it lacks.
#![expect(unsafe_code, reason = "kvm-ioctls has no call for a vCPU's TSC offset")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Instant, SystemTime};

use anyhow::Result;
use kvm_bindings::{
    KVM_VCPU_TSC_CTRL, KVM_VCPU_TSC_OFFSET, KVMIO, kvm_clock_data, kvm_device_attr,
};
use vmm_sys_util::ioctl::{ioctl, ioctl_with_ref};
use vmm_sys_util::{ioctl_io_nr, ioctl_iow_nr};

use super::Vcpu;
use crate::vm::Vm;

ioctl_io_nr!(KVM_GET_TSC_KHZ, KVMIO, 0xa3);
ioctl_io_nr!(KVM_KVMCLOCK_CTRL, KVMIO, 0xad);
ioctl_iow_nr!(KVM_SET_DEVICE_ATTR, KVMIO, 0xe1, kvm_device_attr);
ioctl_iow_nr!(KVM_GET_DEVICE_ATTR, KVMIO, 0xe2, kvm_device_attr);

/// Times are in nanoseconds.
const SECOND: i128 = 1_000_000_000;
const TEN_YEARS: u64 = 10 * 365 * 86_400 * 1_000_000_000;

/// All its calls but [`Clocks::host_has_jumped`] are for a machine that is halted.
pub(crate) struct Clocks {
    vcpus: Vec<File>,
    /// The TSC's rates in kHz. They differ only for a checkpoint from another CPU.
    guests_rate: i128,
    hosts_rate: i128,
    /// From when the guest's time was last right.
    reference: Sample,
}

#[derive(Clone, Copy)]
struct Sample {
    wall: SystemTime,
    /// It does not count a suspend.
    awake: Instant,
    hosts_tsc: u64,
    tsc_offset: u64,
    kvmclock: u64,
}

fn nanoseconds(earlier: SystemTime, later: SystemTime) -> i128 {
    match later.duration_since(earlier) {
        Ok(time) => time.as_nanos().cast_signed(),
        Err(backwards) => -backwards.duration().as_nanos().cast_signed(),
    }
}

fn difference(earlier: u64, later: u64) -> i128 {
    later.wrapping_sub(earlier).cast_signed().into()
}

/// What a counter lacks of the time that has passed. The guest can set its own TSC and correct its own
/// drift, so that is never taken for more than the jump.
fn lag(passed: i128, jump: i128, counted: i128) -> i128 {
    Some((passed - counted).min(jump)).filter(|lag| *lag >= SECOND).unwrap_or(0)
}

/// Gets or sets it, by the request.
fn tsc_offset(vcpu: &File, request: libc::c_ulong, mut offset: u64) -> io::Result<u64> {
    let attribute = kvm_device_attr {
        flags: 0,
        group: KVM_VCPU_TSC_CTRL,
        attr: KVM_VCPU_TSC_OFFSET.into(),
        addr: (&raw mut offset).expose_provenance() as u64,
    };
    // SAFETY: KVM reads or writes eight bytes at that address, which are `offset`.
    match unsafe { ioctl_with_ref(vcpu, request, &attribute) } {
        0 => Ok(offset),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Sample {
    fn take(vm: &Vm, vcpus: &[File]) -> Result<Self> {
        let offset = vcpus.first().map(|vcpu| tsc_offset(vcpu, KVM_GET_DEVICE_ATTR(), 0));
        Ok(Self {
            tsc_offset: offset.transpose()?.unwrap_or(0),
            // SAFETY: every x86-64 processor has the instruction.
            hosts_tsc: unsafe { std::arch::x86_64::_rdtsc() },
            kvmclock: vm.fd.get_clock()?.clock,
            wall: SystemTime::now(),
            awake: Instant::now(),
        })
    }

    /// The time that has passed on the host's wall clock since this sample, and how much of it was a jump.
    fn until(&self, wall: SystemTime, awake: Instant) -> (i128, i128) {
        let passed = nanoseconds(self.wall, wall);
        (passed, passed - (awake - self.awake).as_nanos().cast_signed())
    }

    /// Until a vCPU has run after a reset of the host's TSC, KVM works out kvmclock from a difference that
    /// has wrapped around.
    fn repair_kvmclock(&self, now: &mut Self) {
        if now.kvmclock.wrapping_sub(self.kvmclock) > TEN_YEARS {
            let (passed, jump) = self.until(now.wall, now.awake);
            let passed = u64::try_from(passed.max(passed - jump)).unwrap_or(0);
            now.kvmclock = self.kvmclock.wrapping_add(passed);
        }
    }
}

impl Clocks {
    pub fn new(vm: &Vm, vcpus: &[Vcpu], guests_khz: u32) -> Result<Self> {
        let copy = |vcpu: &Vcpu| {
            // SAFETY: the vCPU keeps its descriptor open for as long as it is borrowed.
            unsafe { BorrowedFd::borrow_raw(vcpu.fd.as_raw_fd()) }
                .try_clone_to_owned()
                .map(File::from)
        };
        let vcpus: Vec<_> = vcpus.iter().map(copy).collect::<io::Result<_>>()?;
        // SAFETY: the request takes no argument.
        let hosts_khz = unsafe { ioctl(&vm.fd, KVM_GET_TSC_KHZ()) };
        let guests_rate = guests_khz.max(1).into();
        let hosts_rate = if hosts_khz > 0 { hosts_khz.into() } else { guests_rate };
        Ok(Self { reference: Sample::take(vm, &vcpus)?, vcpus, guests_rate, hosts_rate })
    }

    /// For a guest that is about to boot, or has been restored.
    pub fn start(&mut self, vm: &Vm) -> Result<()> {
        Sample::take(vm, &self.vcpus).map(|now| self.reference = now)
    }

    /// Forward only, since the guest's counters must never go back.
    pub fn host_has_jumped(&self) -> bool {
        self.reference.until(SystemTime::now(), Instant::now()).1 >= SECOND
    }

    /// What the TSC lacks in ticks, and kvmclock in nanoseconds.
    fn lags(&self, now: &Sample) -> Result<[u64; 2]> {
        let then = &self.reference;
        let per_ms = SECOND / 1000;
        let (passed, jump) = then.until(now.wall, now.awake);
        let by_tsc = difference(then.hosts_tsc, now.hosts_tsc) * per_ms / self.hosts_rate
            + difference(then.tsc_offset, now.tsc_offset) * per_ms / self.guests_rate;
        let ticks = lag(passed, jump, by_tsc) * self.guests_rate / per_ms;
        let time = lag(passed, jump, difference(then.kvmclock, now.kvmclock));
        Ok([ticks.try_into()?, time.try_into()?])
    }

    /// For a guest that learns the time in another way.
    pub fn forget_jump(&mut self, vm: &Vm) -> Result<()> {
        let mut now = Sample::take(vm, &self.vcpus)?;
        self.reference.repair_kvmclock(&mut now);
        self.reference = now;
        Ok(())
    }

    pub fn catch_up(&mut self, vm: &Vm) -> Result<()> {
        let mut now = Sample::take(vm, &self.vcpus)?;
        self.reference.repair_kvmclock(&mut now);
        let [ticks, time] = self.lags(&now)?;
        for vcpu in &self.vcpus {
            let offset = tsc_offset(vcpu, KVM_GET_DEVICE_ATTR(), 0)?;
            tsc_offset(vcpu, KVM_SET_DEVICE_ATTR(), offset.wrapping_add(ticks))?;
            // Otherwise Linux would report a lockup. It fails for a guest without kvmclock.
            // SAFETY: the request takes no argument.
            unsafe { ioctl(vcpu, KVM_KVMCLOCK_CTRL()) };
        }
        // Even with nothing to add, since it has KVM tie kvmclock to the new TSC.
        let clock = now.kvmclock.wrapping_add(time);
        vm.fd.set_clock(&kvm_clock_data { clock, ..Default::default() })?;
        self.start(vm)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HOUR: i64 = 3600;

    /// The seconds that the TSC and kvmclock get, after an hour awake and a jump of the wall clock. The other
    /// arguments say how far each value has moved, in seconds. The guest's TSC runs at twice the host's rate.
    fn added(jump: i64, hosts_tsc: i64, tsc_offset: i64, kvmclock: i64) -> [u64; 2] {
        const BILLION: i64 = 1_000_000_000;
        let start = 1 << 50;
        let (wall, awake) = (SystemTime::now(), Instant::now());
        let then = Sample { wall, awake, hosts_tsc: start, tsc_offset: 0, kvmclock: start };
        let mut now = Sample {
            wall: wall + Duration::from_secs((HOUR + jump).cast_unsigned()),
            awake: awake + Duration::from_hours(1),
            hosts_tsc: start.wrapping_add_signed(hosts_tsc * BILLION),
            tsc_offset: (tsc_offset * 2 * BILLION).cast_unsigned(),
            kvmclock: start.wrapping_add_signed(kvmclock * BILLION),
        };
        then.repair_kvmclock(&mut now);
        let clocks = Clocks {
            vcpus: Vec::new(),
            guests_rate: 2_000_000,
            hosts_rate: 1_000_000,
            reference: then,
        };
        let [ticks, time] = clocks.lags(&now).unwrap();
        [ticks / 2, time].map(|it| it / BILLION.cast_unsigned())
    }

    #[test]
    fn each_counter_gets_only_the_part_of_a_sleep_that_it_missed() {
        let (awake, all) = (HOUR, HOUR + 600);
        assert_eq!(added(600, all, 0, all), [0, 0], "the host's TSC ran on");
        assert_eq!(added(600, awake, 0, awake), [600, 600], "it stood still");
        assert_eq!(added(600, -9000, 9000 + awake, all), [600, 0], "it was reset");
        assert_eq!(
            added(600, -9000, 9000 + awake, 2_000_000 * HOUR),
            [600, 0],
            "and no vCPU has run"
        );
    }

    #[test]
    fn a_guest_that_sets_its_tsc_gets_at_most_the_jump_and_no_counter_goes_back() {
        assert_eq!(added(600, HOUR, -9000, HOUR), [600, 600]);
        assert_eq!(added(600, HOUR, 9000, HOUR), [0, 600]);
        assert_eq!(added(-600, HOUR, 0, HOUR), [0, 0]);
    }
}
