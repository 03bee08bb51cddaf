//! Asks the sound server for a card, by `org.freedesktop.ReserveDevice1` on the session bus.
//!
//! Whoever owns a card's name on the bus may open the card. Sessions that share a card wait in the bus's queue
//! for its name, so the name passes from one to the next, and is free only when the last has left.

use std::env;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use dbus::arg::{AppendAll, PropMap, ReadAll, RefArg, Variant};
use dbus::channel::{Channel, default_reply};
use dbus::{Message, MessageType};

use super::child::{PATIENCE, comes_true};
use crate::host::thread::spawn_thread;

const INTERFACE: &str = "org.freedesktop.ReserveDevice1";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const APPLICATION: &str = "Lacuna";
/// By the specification, this says that the owner never gives the card up. Other sessions may be using it too.
const PRIORITY: i32 = i32::MAX;
/// PulseAudio has 0, and WirePlumber -20. A program with more, such as JACK, wants the card for itself.
const SERVERS_PRIORITY: i32 = 0;
const REPLACE_EXISTING: u32 = 2;
const PRIMARY_OWNER: u32 = 1;
const ALREADY_OWNER: u32 = 4;
/// How soon the thread that answers notices that it is to stop.
const PAUSE: Duration = Duration::from_millis(250);
const INTROSPECTION: &str = r#"<node><interface name="org.freedesktop.ReserveDevice1">
<method name="RequestRelease"><arg name="priority" type="i" direction="in"/><arg name="result" type="b" direction="out"/></method>
<property name="Priority" type="i" access="read"/>
<property name="ApplicationName" type="s" access="read"/>
<property name="ApplicationDeviceName" type="s" access="read"/>
</interface></node>"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CardOwner {
    Nobody,
    SoundServer,
    Lacuna,
    /// A program that keeps the card, or that does not answer.
    Other,
}

/// One card's name, and a connection that serves nothing else.
pub struct CardName {
    bus: Channel,
    card: u8,
}

impl CardName {
    /// Left to itself, libdbus would start a bus where there is none.
    pub fn on_session_bus(card: u8) -> Option<Self> {
        let usual = || Some(PathBuf::from(env::var_os("XDG_RUNTIME_DIR")?).join("bus"));
        let address = env::var("DBUS_SESSION_BUS_ADDRESS").ok();
        Self::on(&address.or_else(|| Some(format!("unix:path={}", usual()?.display())))?, card)
    }

    fn on(address: &str, card: u8) -> Option<Self> {
        let mut bus = Channel::open_private(address).ok()?;
        bus.register().ok()?;
        bus.set_watch_enabled(true);
        Some(Self { bus, card })
    }

    fn name(&self) -> String {
        format!("{INTERFACE}.Audio{}", self.card)
    }

    fn call<T: ReadAll>(&self, call: Message, arguments: impl AppendAll) -> Option<T> {
        let mut call = call;
        call.append_all(arguments);
        self.bus.send_with_reply_and_block(call, PATIENCE).ok()?.read_all().ok()
    }

    fn ask_bus<T: ReadAll>(&self, method: &str, arguments: impl AppendAll) -> Option<T> {
        const BUS: &str = "org.freedesktop.DBus";
        self.call(Message::new_method_call(BUS, "/", BUS, method).ok()?, arguments)
    }

    fn ask_owner<T: ReadAll>(
        &self,
        interface: &str,
        method: &str,
        arguments: impl AppendAll,
    ) -> Option<T> {
        let path = format!("/org/freedesktop/ReserveDevice1/Audio{}", self.card);
        self.call(Message::new_method_call(self.name(), path, interface, method).ok()?, arguments)
    }

    fn has_owner(&self) -> bool {
        self.ask_bus("NameHasOwner", (self.name(),)) == Some((true,))
    }

    pub fn owner(&self) -> CardOwner {
        let property = |name| -> Option<(Variant<Box<dyn RefArg>>,)> {
            self.ask_owner(PROPERTIES, "Get", (INTERFACE, name))
        };
        // The name of a killed session goes to the next owner within a second, and the question with it.
        let priority = property("Priority").or_else(|| property("Priority"));
        match priority.and_then(|(it,)| it.as_i64()) {
            None if !self.has_owner() => CardOwner::Nobody,
            Some(priority) if priority <= SERVERS_PRIORITY.into() => CardOwner::SoundServer,
            Some(_)
                if property("ApplicationName")
                    .is_some_and(|(it,)| it.as_str() == Some(APPLICATION)) =>
            {
                CardOwner::Lacuna
            }
            _ => CardOwner::Other,
        }
    }

    /// Returns whether this connection now owns the name. If not, it is in the queue.
    fn request(&self, flags: u32) -> Option<bool> {
        let (reply,): (u32,) = self.ask_bus("RequestName", (self.name(), flags))?;
        Some([PRIMARY_OWNER, ALREADY_OWNER].contains(&reply))
    }

    fn release(&self) {
        let _: Option<(u32,)> = self.ask_bus("ReleaseName", (self.name(),));
    }

    /// `None` if its owner keeps the card. The owner may still be closing the card when this returns.
    pub fn reserve(self) -> Option<Reservation> {
        let owner = self.owner();
        // It joins the queue before it asks, because WirePlumber takes a free name back at once.
        let is_settled = owner != CardOwner::Other
            && (self.request(0)?
                || owner == CardOwner::Lacuna
                || self.ask_owner(INTERFACE, "RequestRelease", (PRIORITY,)) == Some((true,))
                    && self.request(REPLACE_EXISTING)?
                // Another session has come first.
                || self.owner() == CardOwner::Lacuna);
        is_settled.then(|| Reservation::new(self)).flatten()
    }

    /// Waits a moment for one message, and answers it.
    fn serve(&self, has_card: bool) -> Result<(), dbus::Error> {
        let message = self.bus.blocking_pop_message(PAUSE)?;
        let call = message.filter(|it| it.msg_type() == MessageType::MethodCall);
        if let Some(reply) =
            call.and_then(|it| self.reply(&it, has_card).or_else(|| default_reply(&it)))
        {
            let _gone = self.bus.send(reply);
        }
        Ok(())
    }

    fn reply(&self, call: &Message, has_card: bool) -> Option<Message> {
        let values: [(&str, Box<dyn RefArg>); 3] = [
            ("Priority", Box::new(PRIORITY)),
            ("ApplicationName", Box::new(APPLICATION.to_owned())),
            ("ApplicationDeviceName", Box::new(format!("hw:{}", self.card))),
        ];
        let mut properties: PropMap =
            values.into_iter().map(|(name, value)| (name.into(), Variant(value))).collect();
        let reply = call.method_return();
        Some(match &*call.member()? {
            "RequestRelease" => reply.append1(!has_card),
            "Get" => reply.append1(properties.remove(call.read2::<&str, &str>().ok()?.1)?),
            "GetAll" => reply.append1(properties),
            "Introspect" => reply.append1(INTROSPECTION),
            _ => return None,
        })
    }
}

/// Dropping it gives the card back, so the card must be closed by then.
pub struct Reservation {
    name: Arc<CardName>,
    is_over: Arc<AtomicBool>,
    answerer: Option<JoinHandle<()>>,
}

impl Reservation {
    fn new(name: CardName) -> Option<Self> {
        let (name, is_over) = (Arc::new(name), Arc::new(AtomicBool::new(false)));
        let answer = {
            let (name, is_over) = (name.clone(), is_over.clone());
            move || while !is_over.load(Ordering::Relaxed) && name.serve(true).is_ok() {}
        };
        Some(Self { name, is_over, answerer: Some(spawn_thread("sound-card-name", answer).ok()?) })
    }

    /// The name stays taken while anyone has this socket open.
    pub fn socket(&self) -> RawFd {
        self.name.bus.watch().fd
    }

    fn release(&mut self) {
        if let Some(answerer) = self.answerer.take() {
            self.is_over.store(true, Ordering::Relaxed);
            let _ended = answerer.join();
            self.name.release();
        }
    }

    /// Gives the card back to WirePlumber, and returns who has it then. WirePlumber misses a release that comes while
    /// it is asking for the name, as when two sessions end together, so the release is repeated.
    pub fn return_to_wireplumber(mut self) -> CardOwner {
        self.release();
        let name = &self.name;
        for _ in 0..3 {
            if comes_true(8 * PAUSE, || name.has_owner() || name.serve(false).is_err()) {
                break;
            }
            name.request(0);
            name.release();
        }
        name.owner()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::Mutex;

    use lacuna_testkit::{Process, eventually, native_spawn};

    use super::*;

    const ALLOW_REPLACEMENT_AND_DO_NOT_QUEUE: u32 = 1 | 4;

    struct Bus {
        address: String,
        _daemon: Process<'static>,
        _folder: tempfile::TempDir,
    }

    impl Bus {
        fn start() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let address = format!("unix:path={}", folder.path().join("bus").display());
            let daemon = native_spawn(Command::new("dbus-daemon").args([
                "--session",
                "--address",
                &address,
            ]));
            eventually("the bus runs", || CardName::on(&address, 0).is_some());
            Self { address, _daemon: daemon, _folder: folder }
        }

        fn card(&self) -> CardName {
            CardName::on(&self.address, 0).unwrap()
        }

        /// Starts an owner that keeps the name until it is replaced, and takes it again whenever it is free. It
        /// returns the priorities with which that owner has been asked for the card.
        fn add_owner(&self, priority: i32, agrees: bool) -> Arc<Mutex<Vec<i32>>> {
            let (owner, requests) = (self.card(), Arc::new(Mutex::new(Vec::new())));
            assert_eq!(owner.request(ALLOW_REPLACEMENT_AND_DO_NOT_QUEUE), Some(true));
            let seen = requests.clone();
            std::thread::spawn(move || {
                while let Ok(message) = owner.bus.blocking_pop_message(PAUSE) {
                    let Some(call) = message else {
                        owner.request(ALLOW_REPLACEMENT_AND_DO_NOT_QUEUE);
                        continue;
                    };
                    let reply = match call.member().as_deref() {
                        Some("Get") => call.method_return().append1(Variant(priority)),
                        Some("RequestRelease") => {
                            seen.lock().unwrap().push(call.read1().unwrap());
                            call.method_return().append1(agrees)
                        }
                        _ => continue,
                    };
                    owner.bus.send(reply).unwrap();
                }
            });
            requests
        }
    }

    #[test]
    fn the_server_is_asked_once_and_gets_the_card_back_after_the_last_session() {
        let bus = Bus::start();
        assert_eq!(bus.card().owner(), CardOwner::Nobody);
        let requests = bus.add_owner(-20, true);
        assert_eq!(bus.card().owner(), CardOwner::SoundServer);
        assert!(requests.lock().unwrap().is_empty());

        let [first, second] = [(); 2].map(|()| bus.card().reserve().unwrap());
        assert_eq!(*requests.lock().unwrap(), [PRIORITY]);
        assert_eq!(first.return_to_wireplumber(), CardOwner::Lacuna);
        assert_eq!(second.return_to_wireplumber(), CardOwner::SoundServer);
    }

    #[test]
    fn an_owner_that_refuses_or_is_no_sound_server_keeps_the_card() {
        for (priority, agrees, times_asked) in [(0, false, 1), (5, true, 0)] {
            let bus = Bus::start();
            let requests = bus.add_owner(priority, agrees);
            let before = bus.card().owner();
            assert!(bus.card().reserve().is_none());
            assert_eq!((bus.card().owner(), requests.lock().unwrap().len()), (before, times_asked));
        }
    }

    #[test]
    fn a_session_answers_the_interface_and_cannot_be_replaced() {
        let bus = Bus::start();
        let (reservation, asker) = (bus.card().reserve().unwrap(), bus.card());
        assert_eq!(asker.ask_owner(INTERFACE, "RequestRelease", (100,)), Some((false,)));
        assert_eq!(
            asker.request(REPLACE_EXISTING | ALLOW_REPLACEMENT_AND_DO_NOT_QUEUE),
            Some(false)
        );
        let (all,): (PropMap,) = asker.ask_owner(PROPERTIES, "GetAll", (INTERFACE,)).unwrap();
        assert_eq!(all["ApplicationDeviceName"].as_str(), Some("hw:0"));
        assert_eq!(asker.ask_owner::<()>(PROPERTIES, "Get", (INTERFACE, "Colour")), None);
        assert_eq!(asker.ask_owner::<()>(PROPERTIES, "Get", (7,)), None);
        let introspection =
            asker.ask_owner("org.freedesktop.DBus.Introspectable", "Introspect", ());
        assert_eq!(introspection, Some((INTROSPECTION.to_owned(),)));
        drop(reservation);
        assert_eq!(asker.owner(), CardOwner::Nobody);
    }
}
