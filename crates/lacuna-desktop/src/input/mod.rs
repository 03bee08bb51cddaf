//! The host's own keyboards and pointing devices, read with no compositor in between: from their evdev files, or
//! through `lacuna_input`.

mod capabilities;
mod codes;
mod device;
mod evdev;
mod keymap;
mod module;
mod seat;
#[cfg(test)]
mod tests;
mod touchpad;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lacuna_erase::PrivateMemory;
use lacuna_erase::module::input;
use lacuna_protocol::desktop::Rect;
use lacuna_protocol::hardware::{InputHolder, InputSealing};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use self::capabilities::DeviceKind;
use self::device::InputDevice;
use self::evdev::Evdev;
use self::keymap::Keymap;
use self::module::{LetGo, ModuleEvent, ModuleReader};
use self::seat::{Emit, Seat};
use crate::display::DisplayEvent;

const UNREAD: &str = "Lacuna stalled, so the host had the keyboard for a moment; what you typed then was not private";
const IDLE: &str = "the host has the keyboard again, after four idle minutes";

/// Its descriptor is readable when [`LocalInput::dispatch`] has work.
pub struct LocalInput {
    epoll: OwnedFd,
    timer: OwnedFd,
    seat: Seat,
    files: Vec<(Evdev, InputDevice)>,
    /// Their keys are released at the next dispatch.
    gone: Vec<InputDevice>,
    module: Option<ModuleReader>,
    is_in_window: bool,
    /// From a `want` to the next `clear`.
    is_wanted: bool,
    /// The devices that come through the module, by its numbers.
    taken: BTreeMap<u32, InputDevice>,
}

impl LocalInput {
    /// For a terminal. `layout` is as `/etc/default/keyboard` has it. With `sealing`, events come only through
    /// `lacuna_input`.
    pub fn new(
        memory: &'static PrivateMemory,
        layout: &str,
        sealing: Option<InputSealing>,
    ) -> Result<Self> {
        let module = sealing.map(|it| ModuleReader::open(memory, None, it.accepted_doubts));
        let module = module.transpose().context("cannot use lacuna_input")?;
        Self::with(layout, module, false)
    }

    /// `node` is an open `/dev/lacuna-input`. Events come from the user's chord on, after [`LocalInput::want`].
    pub fn in_window(
        memory: &'static PrivateMemory,
        layout: &str,
        node: BorrowedFd,
        sealing: InputSealing,
    ) -> Result<Self> {
        let module = ModuleReader::open(memory, Some(node), sealing.accepted_doubts);
        Self::with(layout, Some(module.context("cannot use lacuna_input")?), true)
    }

    fn with(layout: &str, module: Option<ModuleReader>, is_in_window: bool) -> Result<Self> {
        let mut input = Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            seat: Seat::new(Keymap::new(layout)?),
            files: Vec::new(),
            gone: Vec::new(),
            module,
            is_in_window,
            is_wanted: false,
            taken: BTreeMap::new(),
        };
        input.seat.mouse_reaches_bar = !is_in_window;
        input.watch(&input.timer)?;
        input.module.iter().try_for_each(|module| input.watch(module))?;
        Ok(input)
    }

    fn watch(&self, source: impl AsFd) -> Result<()> {
        Ok(epoll::add(&self.epoll, source, EventData::new_u64(0), EventFlags::IN)?)
    }

    /// Takes any evdev file, and closes one that is of no use. An error is for the user, and concerns only this device.
    /// If the module refuses the device, a [`DisplayEvent::InputNote`] says so.
    pub fn add(&mut self, device: OwnedFd) -> Result<()> {
        let mut file = Evdev::new(device)?;
        // It can be revoked or unplugged already.
        let Ok(capabilities) = file.capabilities() else { return Ok(()) };
        let Some(kind) = capabilities.kind() else { return Ok(()) };
        let failure = || format!("cannot take \"{}\"", capabilities.name);
        match &self.module {
            // The host needs the power key and the lid, which often share a device with these keys.
            _ if kind == DeviceKind::Hotkeys => {}
            None => file.set_grabbed(true).with_context(failure)?,
            Some(module) => {
                let outcome = input::attach(module.session, file.as_fd());
                self.want();
                return if outcome == Err(Errno::NXIO) {
                    Ok(())
                } else {
                    outcome.with_context(failure)
                };
            }
        }
        self.watch(&file)?;
        self.files.push((file, InputDevice::new(&capabilities, kind)));
        Ok(())
    }

    /// Has the module take a terminal's devices, or listen for the chord that gives them to a window.
    pub fn want(&mut self) {
        self.is_wanted = true;
        if let Some(module) = &self.module {
            let _not_on_the_active_seat = input::want(module.session);
        }
    }

    /// Lets go of every device. The next dispatch releases the keys that were down.
    pub fn clear(&mut self) {
        for (file, device) in self.files.drain(..) {
            let _ = epoll::delete(&self.epoll, &file);
            self.gone.push(device);
        }
        self.is_wanted = false;
        if let Some(module) = &self.module {
            let _ended = input::release(module.session);
        }
        let _ = self.wake_at(Some(Instant::now()));
    }

    /// The pointer stays within `area`, but on a terminal a mouse also reaches the bar above it.
    pub fn set_screen(&mut self, area: Rect) {
        self.seat.set_screen(area);
    }

    /// Never blocks.
    pub fn dispatch(&mut self, emit: &mut dyn FnMut(DisplayEvent)) -> Result<()> {
        let (seat, now) = (&mut self.seat, Instant::now());
        self.gone.drain(..).for_each(|mut device| device.release(seat, emit));
        self.files.retain_mut(|(file, device)| {
            let is_there = file.read(|event| device.take(event, now, seat, emit)).is_ok();
            if !is_there {
                let _ = epoll::delete(&self.epoll, file);
                device.release(seat, emit);
            }
            is_there
        });
        let events = self.module.as_ref().map(ModuleReader::read).transpose()?;
        events.into_iter().flatten().for_each(|event| self.follow(event, now, emit));
        let due = self.seat.repeat(now, emit);
        self.wake_at(due)
    }

    fn follow(&mut self, event: ModuleEvent, now: Instant, emit: Emit) {
        let capabilities = |number| self.module.as_ref()?.capabilities(number);
        match event {
            ModuleEvent::Input(number, event) => {
                if let Some(device) = self.taken.get_mut(&number) {
                    device.take(event, now, &mut self.seat, emit);
                }
            }
            ModuleEvent::Taken(number) => {
                let found = capabilities(number);
                let device = found.and_then(|it| Some(InputDevice::new(&it, it.kind()?)));
                self.taken.extend(device.map(|device| (number, device)));
            }
            ModuleEvent::Gone(number) => {
                if let Some(mut device) = self.taken.remove(&number) {
                    device.release(&mut self.seat, emit);
                }
            }
            ModuleEvent::Refused(number, doubts) => {
                if let Some(device) = capabilities(number) {
                    emit(DisplayEvent::InputNote(module::explain_refusal(&device.name, doubts)));
                }
            }
            ModuleEvent::Dropped => self.release_taken(emit),
            ModuleEvent::Holding => emit(DisplayEvent::InputMoved(InputHolder::Session)),
            ModuleEvent::LetGo(why) => self.follow_let_go(why, emit),
        }
    }

    fn follow_let_go(&mut self, why: LetGo, emit: Emit) {
        self.release_taken(emit);
        if self.is_in_window {
            emit(DisplayEvent::InputMoved(InputHolder::Host));
        }
        // The user may be on another terminal by now.
        if self.is_wanted && why != LetGo::Seat {
            self.want();
        }
        match why {
            LetGo::Unread => {
                emit(DisplayEvent::InputExposed);
                emit(DisplayEvent::InputNote(UNREAD.into()));
            }
            LetGo::Idle => emit(DisplayEvent::InputNote(IDLE.into())),
            _ => {}
        }
    }

    fn release_taken(&mut self, emit: Emit) {
        self.taken.values_mut().for_each(|device| device.release(&mut self.seat, emit));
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
