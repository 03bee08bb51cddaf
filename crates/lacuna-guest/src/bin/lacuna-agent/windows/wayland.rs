//! cage has no way to close a window. But the agent carries each Wayland client's messages, so it follows
//! their windows, and sends `xdg_toplevel.close` itself.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use crate::lock;
use lacuna_base::passing;

const HEADER: usize = 8;

static CLIENTS: Mutex<Vec<Arc<Client>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq)]
enum Interface {
    Display,
    Registry,
    XdgWmBase,
    XdgSurface,
    XdgToplevel { has_parent: bool },
}

struct Client {
    /// Whoever holds it writes whole messages.
    socket: Mutex<UnixStream>,
    objects: Mutex<BTreeMap<u32, Interface>>,
}

fn word(message: &[u8], index: usize) -> u32 {
    message.as_chunks().0.get(index).map_or(0, |it| u32::from_ne_bytes(*it))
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
    /// The opcodes are those of wayland.xml and xdg-shell.xml.
    fn follow(&self, request: &[u8]) {
        use Interface::*;
        let (mut objects, id, first) = (lock(&self.objects), word(request, 0), word(request, 2));
        let binds_shell = request.get(16..28) == Some(b"xdg_wm_base\0");
        match (objects.get(&id).copied(), word(request, 1) & 0xffff) {
            (Some(Display), 1) => objects.insert(first, Registry),
            (Some(Registry), 0) if binds_shell => objects.insert(word(request, 8), XdgWmBase),
            (Some(XdgWmBase), 2) => objects.insert(first, XdgSurface),
            (Some(XdgSurface), 1) => objects.insert(first, XdgToplevel { has_parent: false }),
            (Some(XdgToplevel { .. }), 1) => {
                objects.insert(id, XdgToplevel { has_parent: first != 0 })
            }
            (Some(XdgWmBase | XdgSurface | XdgToplevel { .. }), 0) => objects.remove(&id),
            _ => None,
        };
    }

    /// Without dialogs: closing one would cancel its question.
    fn windows(&self) -> Vec<u32> {
        let objects = lock(&self.objects);
        let main =
            objects.iter().filter(|(_, it)| **it == Interface::XdgToplevel { has_parent: false });
        main.map(|(id, _)| *id).collect()
    }
}

pub fn relay(socket: &UnixStream, server: &UnixStream) -> io::Result<()> {
    let objects = BTreeMap::from([(1, Interface::Display)]).into();
    let client = Arc::new(Client { socket: socket.try_clone()?.into(), objects });
    lock(&CLIENTS).push(client.clone());
    thread::scope(|scope| {
        scope.spawn(|| {
            carry(socket, |bytes, files| {
                messages(bytes).for_each(|request| client.follow(request));
                passing::send(server, bytes, files)
            });
            server.shutdown(Shutdown::Both)
        });
        carry(server, |bytes, files| passing::send(&*lock(&client.socket), bytes, files));
        let _gone = socket.shutdown(Shutdown::Both);
    });
    lock(&CLIENTS).retain(|it| !Arc::ptr_eq(it, &client));
    Ok(())
}

pub fn has_windows() -> bool {
    lock(&CLIENTS).iter().any(|client| !client.windows().is_empty())
}

pub fn ask_to_close() {
    const CLOSE: u32 = 8 << 16 | 1;
    let clients = lock(&CLIENTS).clone();
    for client in clients {
        for id in client.windows() {
            let event = [id, CLOSE].map(u32::to_ne_bytes);
            let _gone = lock(&client.socket).write_all(event.as_flattened());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    fn message(id: u32, opcode: u32, words: &[u32]) -> Vec<u8> {
        let len = u32::try_from(HEADER + 4 * words.len()).unwrap();
        [&[id, len << 16 | opcode], words].concat().into_iter().flat_map(u32::to_ne_bytes).collect()
    }

    fn read(mut socket: &UnixStream, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        socket.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn the_main_window_is_closed_between_two_of_the_compositors_events_and_its_dialog_is_not() {
        let ((mut program, near), (far, mut compositor)) =
            (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        thread::spawn(move || relay(&near, &far));
        let name = b"xdg_wm_base\0".as_chunks().0.iter().map(|it| u32::from_ne_bytes(*it));
        let bind: Vec<_> = [7, 12].into_iter().chain(name).chain([1, 3]).collect();
        let requests = [
            message(1, 1, &[2]),
            message(2, 0, &bind),
            message(3, 2, &[4, 90]),
            message(4, 1, &[5]),
            message(3, 2, &[6, 91]),
            message(6, 1, &[7]),
            message(7, 1, &[5]),
        ]
        .concat();
        requests.chunks(5).for_each(|piece| program.write_all(piece).unwrap());
        assert_eq!(read(&compositor, requests.len()), requests);

        let event = message(4, 0, &[1]);
        compositor.write_all(&event[..10]).unwrap();
        ask_to_close();
        compositor.write_all(&event[10..]).unwrap();
        assert_eq!(read(&program, 20), [message(5, 1, &[]), event].concat());
        assert!(has_windows());
        program.write_all(&message(5, 0, &[])).unwrap();
        read(&compositor, HEADER);
        assert!(!has_windows());
    }
}
