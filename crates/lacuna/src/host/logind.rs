//! A connection to logind on the system bus, and its notice of a suspend.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use dbus::arg::{AppendAll, Get, ReadAll};
use dbus::blocking::Proxy;
use dbus::blocking::stdintf::org_freedesktop_dbus::Properties;
use dbus::channel::{BusType, Channel};
use dbus::{Message, MessageType, Path};

const NAME: &str = "org.freedesktop.login1";
const TIMEOUT: Duration = Duration::from_secs(25);

/// One of logind's objects, with the interface that it is used through.
#[derive(Clone, PartialEq, Eq)]
pub struct LogindObject {
    pub path: Path<'static>,
    interface: &'static str,
}

impl LogindObject {
    pub fn manager() -> Self {
        Self { path: "/org/freedesktop/login1".into(), interface: "org.freedesktop.login1.Manager" }
    }

    /// The only seat that has virtual terminals.
    pub fn first_seat() -> Self {
        let path = "/org/freedesktop/login1/seat/seat0".into();
        Self { path, interface: "org.freedesktop.login1.Seat" }
    }

    pub fn session(path: Path<'static>) -> Self {
        Self { path, interface: "org.freedesktop.login1.Session" }
    }
}

/// A call can queue signals without leaving the descriptor readable, so take them all before each wait.
pub struct Logind {
    bus: Channel,
    socket: OwnedFd,
}

impl Logind {
    pub fn connect() -> Result<Self> {
        let mut bus = Channel::get_private(BusType::System).context("there is no system bus")?;
        bus.set_watch_enabled(true);
        #[expect(unsafe_code, reason = "libdbus gives only the descriptor's number")]
        // SAFETY: the connection keeps it open, and outlives this statement.
        let socket = unsafe { BorrowedFd::borrow_raw(bus.watch().fd) }.try_clone_to_owned()?;
        Ok(Self { bus, socket })
    }

    pub fn call<R: ReadAll>(
        &self,
        object: &LogindObject,
        method: &str,
        arguments: impl AppendAll,
    ) -> Result<R> {
        Proxy::new(NAME, &object.path, TIMEOUT, &self.bus)
            .method_call(object.interface, method, arguments)
            .with_context(|| format!("logind refused {method}"))
    }

    pub fn get<T: for<'a> Get<'a> + 'static>(
        &self,
        object: &LogindObject,
        name: &str,
    ) -> Result<T> {
        Proxy::new(NAME, &object.path, TIMEOUT, &self.bus)
            .get(object.interface, name)
            .with_context(|| format!("logind gave no {name}"))
    }

    fn call_bus<R: ReadAll>(&self, method: &str, argument: &str) -> Result<R> {
        let bus = Proxy::new("org.freedesktop.DBus", "/org/freedesktop/DBus", TIMEOUT, &self.bus);
        Ok(bus.method_call("org.freedesktop.DBus", method, (argument,))?)
    }

    /// From now on, [`Logind::next_signal`] also gives this object's signals.
    pub fn subscribe(&self, object: &LogindObject) -> Result<()> {
        self.call_bus("AddMatch", &format!("type='signal',sender='{NAME}',path='{}'", object.path))
    }

    /// It does not wait for one.
    pub fn next_signal(&self) -> Result<Option<Message>> {
        let is_connected = self.bus.read_write(Some(Duration::ZERO)).is_ok();
        ensure!(is_connected && self.bus.is_connected(), "the system bus has gone");
        // Any program may address a signal to this connection.
        let is_from_logind = |message: &Message| {
            let owner = self.call_bus::<(String,)>("GetNameOwner", NAME);
            owner.is_ok_and(|(owner,)| message.sender().is_some_and(|sender| *sender == *owner))
        };
        Ok(std::iter::from_fn(|| self.bus.pop_message())
            .find(|message| message.msg_type() == MessageType::Signal && is_from_logind(message)))
    }
}

impl AsFd for Logind {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub enum SleepEvent {
    /// The host waits until the file is dropped, for up to logind's `InhibitDelayMaxSec`.
    Coming(Option<File>),
    Over,
}

/// Delays each suspend and hibernation until its owner has prepared for it.
pub struct SleepWatcher {
    logind: Logind,
    why: &'static str,
    inhibitor: Option<File>,
}

impl SleepWatcher {
    /// `systemd-inhibit --list` shows `why`.
    pub fn start(why: &'static str) -> Result<Self> {
        let mut watcher = Self { logind: Logind::connect()?, why, inhibitor: None };
        watcher.logind.subscribe(&LogindObject::manager())?;
        watcher.inhibit()?;
        Ok(watcher)
    }

    fn inhibit(&mut self) -> Result<()> {
        let request = ("sleep", "Lacuna", self.why, "delay");
        let (file,) = self.logind.call(&LogindObject::manager(), "Inhibit", request)?;
        self.inhibitor = Some(file);
        Ok(())
    }

    /// It does not wait. Call it until it gives `None`, before each wait for this to be readable.
    pub fn next(&mut self) -> Result<Option<SleepEvent>> {
        while let Some(signal) = self.logind.next_signal()? {
            if signal.member().is_none_or(|member| &*member != "PrepareForSleep") {
                continue;
            }
            if signal.get1().ok_or_else(|| anyhow!("logind's PrepareForSleep is malformed"))? {
                return Ok(Some(SleepEvent::Coming(self.inhibitor.take())));
            }
            // logind refuses while the next suspend is already under way, and its end brings another try.
            let _refused = self.inhibit();
            return Ok(Some(SleepEvent::Over));
        }
        Ok(None)
    }
}

impl AsFd for SleepWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.logind.as_fd()
    }
}
