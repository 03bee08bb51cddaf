//! The host's own keyboards and pointing devices, read with no compositor in between.

mod capabilities;
mod codes;
mod device;
mod evdev;
mod keymap;
mod seat;
#[cfg(test)]
mod tests;
mod touchpad;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lacuna_erase::PrivateMemory;
use lacuna_protocol::desktop::Size;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use self::capabilities::DeviceKind;
use self::device::InputDevice;
use self::evdev::Evdev;
use self::keymap::Keymap;
use self::seat::Seat;
use crate::display::DisplayEvent;

/// Its descriptor is readable when [`LocalInput::dispatch`] has work.
pub struct LocalInput {
    epoll: OwnedFd,
    timer: OwnedFd,
    is_sealed: bool,
    seat: Seat,
    devices: Vec<(Evdev, InputDevice)>,
    /// Their keys are released at the next dispatch.
    gone: Vec<InputDevice>,
}

impl LocalInput {
    /// `layout` is as `/etc/default/keyboard` has it. With `is_sealed`, events come only through `lacuna_input`.
    pub fn new(_memory: &'static PrivateMemory, layout: &str, is_sealed: bool) -> Result<Self> {
        let input = Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            is_sealed,
            seat: Seat::new(Keymap::new(layout)?),
            devices: Vec::new(),
            gone: Vec::new(),
        };
        epoll::add(&input.epoll, &input.timer, EventData::new_u64(0), EventFlags::IN)?;
        Ok(input)
    }

    /// Takes any evdev file, and closes one that is of no use. An error is for the user, and concerns only this device.
    pub fn add(&mut self, device: OwnedFd) -> Result<()> {
        let mut file = Evdev::new(device)?;
        // It can be revoked or unplugged already.
        let Ok(capabilities) = file.capabilities() else { return Ok(()) };
        let Some(kind) = capabilities.kind() else { return Ok(()) };
        // The host needs the power key and the lid, which often share a device with these keys.
        if kind != DeviceKind::Hotkeys {
            let name = &capabilities.name;
            ensure!(!self.is_sealed, "cannot use \"{name}\": lacuna_input is not loaded");
            file.set_grabbed(true).with_context(|| format!("cannot take \"{name}\""))?;
        }
        epoll::add(&self.epoll, &file, EventData::new_u64(0), EventFlags::IN)?;
        self.devices.push((file, InputDevice::new(&capabilities, kind)));
        Ok(())
    }

    /// Lets go of every device. The next dispatch releases the keys that were down.
    pub fn clear(&mut self) {
        for (file, device) in self.devices.drain(..) {
            let _ = epoll::delete(&self.epoll, &file);
            self.gone.push(device);
        }
        let _ = self.wake_at(Some(Instant::now()));
    }

    pub fn set_screen(&mut self, size: Size) {
        self.seat.set_screen(size);
    }

    /// Never blocks.
    pub fn dispatch(&mut self, emit: &mut dyn FnMut(DisplayEvent)) -> Result<()> {
        let (seat, now) = (&mut self.seat, Instant::now());
        self.gone.drain(..).for_each(|mut device| device.release(seat, emit));
        self.devices.retain_mut(|(file, device)| {
            let is_there = file.read(|event| device.take(event, now, seat, emit)).is_ok();
            if !is_there {
                let _ = epoll::delete(&self.epoll, file);
                device.release(seat, emit);
            }
            is_there
        });
        let due = seat.repeat(now, emit);
        self.wake_at(due)
    }

    /// Setting the timer also makes it unreadable.
    fn wake_at(&self, due: Option<Instant>) -> Result<()> {
        let left = |due: Instant| due.saturating_duration_since(Instant::now());
        let left = due.map_or(Duration::ZERO, |due| left(due).max(Duration::from_nanos(1)));
        let once = Itimerspec { it_interval: Timespec::default(), it_value: left.try_into()? };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }
}

impl AsFd for LocalInput {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
