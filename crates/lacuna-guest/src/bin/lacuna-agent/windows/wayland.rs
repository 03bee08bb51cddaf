//! The agent carries each Wayland client's messages. So it follows their windows, tells them from dialogs, and sends
//! `xdg_toplevel.close` itself.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use lacuna_base::passing;

use crate::lock;

const HEADER: usize = 8;
const DISPLAY_ID: u32 = 1;

// The opcodes of wayland.xml and xdg-shell.xml: first of requests, then of events.
const DESTROY: u32 = 0;
const DISPLAY_GET_REGISTRY: u32 = 1;
const REGISTRY_BIND: u32 = 0;
const SEAT_GET_KEYBOARD: u32 = 1;
const SEAT_RELEASE: u32 = 3;
const WM_BASE_GET_XDG_SURFACE: u32 = 2;
const SURFACE_GET_TOPLEVEL: u32 = 1;
const TOPLEVEL_SET_PARENT: u32 = 1;

const DISPLAY_DELETE_ID: u32 = 1;
const KEYBOARD_ENTER: u32 = 1;
const KEYBOARD_LEAVE: u32 = 2;
const KEYBOARD_MODIFIERS: u32 = 4;
const TOPLEVEL_CLOSE: u32 = 1;

static CLIENTS: Mutex<Vec<Arc<Client>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq)]
enum Interface {
    Display,
    Registry,
    Seat,
    Keyboard,
    XdgWmBase,
    XdgSurface,
    XdgToplevel { has_parent: bool },
}

/// What the compositor has last told a keyboard that has the focus.
struct Focus {
    serial: u32,
    surface: u32,
    /// The whole event.
    modifiers: Vec<u8>,
}

struct Client {
    /// Whoever holds it writes whole messages.
    socket: Mutex<UnixStream>,
    objects: Mutex<BTreeMap<u32, Interface>>,
    /// By keyboard.
    focus: Mutex<BTreeMap<u32, Focus>>,
}

fn word(message: &[u8], index: usize) -> u32 {
    message.as_chunks().0.get(index).map_or(0, |it| u32::from_ne_bytes(*it))
}

fn message(id: u32, opcode: u32, words: &[u32]) -> Vec<u8> {
    let len = u32::try_from(HEADER + size_of_val(words)).unwrap_or_default();
    [&[id, len << 16 | opcode], words].concat().into_iter().flat_map(u32::to_ne_bytes).collect()
}

/// The whole messages that `bytes` begins with.
fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..((word(bytes, 1) >> 16) as usize).max(HEADER)))
}

/// Passes whole messages on, until either side ends.
fn carry(from: &UnixStream, mut pass: impl FnMut(&[u8], &[OwnedFd]) -> io::Result<()>) {
    let (mut buffer, mut bytes, mut files) = (vec![0; 64 << 10], Vec::new(), Vec::new());
    while let Ok((count @ 1.., more)) = passing::receive(from, &mut buffer) {
        bytes.extend(&buffer[..count]);
        files.extend(more);
        let whole = messages(&bytes).map(<[u8]>::len).sum();
        if whole > 0 && pass(&bytes[..whole], &std::mem::take(&mut files)).is_err() {
            break;
        }
        bytes.drain(..whole);
    }
}

impl Client {
    fn follow_request(&self, request: &[u8]) {
        use Interface::*;
        let mut objects = lock(&self.objects);
        let [id, size_and_opcode, first] = [0, 1, 2].map(|index| word(request, index));
        // A bind has the interface's name as its second argument, and the new ID as its last.
        let binds = |name: &[u8]| request.get(16..).is_some_and(|it| it.starts_with(name));
        let bound = word(request, request.len() / 4 - 1);
        match (objects.get(&id).copied(), size_and_opcode & 0xffff) {
            (Some(Display), DISPLAY_GET_REGISTRY) => objects.insert(first, Registry),
            (Some(Registry), REGISTRY_BIND) if binds(b"xdg_wm_base\0") => {
                objects.insert(bound, XdgWmBase)
            }
            (Some(Registry), REGISTRY_BIND) if binds(b"wl_seat\0") => objects.insert(bound, Seat),
            (Some(Seat), SEAT_GET_KEYBOARD) => objects.insert(first, Keyboard),
            (Some(XdgWmBase), WM_BASE_GET_XDG_SURFACE) => objects.insert(first, XdgSurface),
            (Some(XdgSurface), SURFACE_GET_TOPLEVEL) => {
                objects.insert(first, XdgToplevel { has_parent: false })
            }
            (Some(XdgToplevel { .. }), TOPLEVEL_SET_PARENT) => {
                objects.insert(id, XdgToplevel { has_parent: first != 0 })
            }
            (Some(Keyboard | XdgWmBase | XdgSurface | XdgToplevel { .. }), DESTROY)
            | (Some(Seat), SEAT_RELEASE) => objects.remove(&id),
            _ => None,
        };
    }

    fn follow_event(&self, event: &[u8]) {
        let [id, size_and_opcode, first, second] = [0, 1, 2, 3].map(|index| word(event, index));
        let interface = lock(&self.objects).get(&id).copied();
        let mut focus = lock(&self.focus);
        match (interface, size_and_opcode & 0xffff) {
            (Some(Interface::Keyboard), KEYBOARD_ENTER) => {
                focus.insert(id, Focus { serial: first, surface: second, modifiers: Vec::new() });
            }
            (Some(Interface::Keyboard), KEYBOARD_LEAVE) => _ = focus.remove(&id),
            (Some(Interface::Keyboard), KEYBOARD_MODIFIERS) => {
                focus.entry(id).and_modify(|it| it.modifiers = event.into());
            }
            // The client may now give this ID to another object.
            (Some(Interface::Display), DISPLAY_DELETE_ID) => {
                focus.retain(|keyboard, it| *keyboard != first && it.surface != first)
            }
            _ => {}
        }
    }

    fn ask_to_close(&self) -> io::Result<()> {
        let mut socket = lock(&self.socket);
        let mut events = Vec::new();
        // Evince counts the text in a form's field as a change only once that has lost the focus. The focus comes
        // back at once, since the compositor knows nothing of this, and goes on sending keys.
        for (&keyboard, &Focus { serial, surface, ref modifiers }) in lock(&self.focus).iter() {
            const NO_KEYS: u32 = 0;
            events.extend(message(keyboard, KEYBOARD_LEAVE, &[serial, surface]));
            events.extend(message(keyboard, KEYBOARD_ENTER, &[serial, surface, NO_KEYS]));
            events.extend(modifiers);
        }
        events.extend(self.windows().into_iter().flat_map(|id| message(id, TOPLEVEL_CLOSE, &[])));
        socket.write_all(&events)
    }

    /// The main windows. Dialogs are left out, since closing one would cancel its question.
    fn windows(&self) -> Vec<u32> {
        let objects = lock(&self.objects);
        let main =
            objects.iter().filter(|(_, it)| **it == Interface::XdgToplevel { has_parent: false });
        main.map(|(id, _)| *id).collect()
    }
}

pub fn relay(socket: &UnixStream, server: &UnixStream) -> io::Result<()> {
    let objects = BTreeMap::from([(DISPLAY_ID, Interface::Display)]).into();
    let client =
        Arc::new(Client { socket: socket.try_clone()?.into(), objects, focus: Mutex::default() });
    lock(&CLIENTS).push(client.clone());
    thread::scope(|scope| {
        scope.spawn(|| {
            carry(socket, |bytes, files| {
                messages(bytes).for_each(|request| client.follow_request(request));
                passing::send(server, bytes, files)
            });
            server.shutdown(Shutdown::Both)
        });
        carry(server, |bytes, files| {
            let socket = lock(&client.socket);
            messages(bytes).for_each(|event| client.follow_event(event));
            passing::send(&*socket, bytes, files)
        });
        let _gone = socket.shutdown(Shutdown::Both);
    });
    lock(&CLIENTS).retain(|it| !Arc::ptr_eq(it, &client));
    Ok(())
}

pub fn has_windows() -> bool {
    lock(&CLIENTS).iter().any(|client| !client.windows().is_empty())
}

pub fn ask_to_close() {
    let clients = lock(&CLIENTS).clone();
    clients.iter().for_each(|client| drop(client.ask_to_close()));
}

#[cfg(test)]
mod tests;
