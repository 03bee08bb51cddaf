//! The clipboard and dropped files under Wayland, which winit lacks. They use a data device on the window's own
//! connection, since a compositor serves only the client that has the focus.
#![expect(unsafe_code, reason = "shares winit's connection")]

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use lacuna_base::wait::{self, PollFlags};
use lacuna_protocol::guest::{MAX_CLIPBOARD, MAX_PASTED_PICTURE};
use nix::libc::PIPE_BUF;
use parking_lot::Mutex;
use wayland_client::backend::Backend;
use wayland_client::globals::{GlobalListContents, registry_queue_init};
use wayland_client::protocol::wl_callback::WlCallback;
use wayland_client::protocol::wl_data_device::{self, WlDataDevice};
use wayland_client::protocol::wl_data_device_manager::{DndAction, WlDataDeviceManager};
use wayland_client::protocol::wl_data_offer::{self, WlDataOffer};
use wayland_client::protocol::wl_data_source::{self, WlDataSource};
use wayland_client::protocol::wl_keyboard::{self, WlKeyboard};
use wayland_client::protocol::wl_pointer::{self, WlPointer};
use wayland_client::protocol::wl_registry::WlRegistry;
use wayland_client::protocol::wl_seat::{self, Capability, WlSeat};
use wayland_client::{Connection, Dispatch, Proxy, QueueHandle, WEnum, event_created_child};
use winit::event_loop::OwnedDisplayHandle;
use winit::raw_window_handle::{HasDisplayHandle, RawDisplayHandle};

use super::{CLIPBOARD_TIMEOUT, PNG};
use crate::display::{Clipboard, ClipboardKind, ClipboardListener, OnDrop};

const TEXT: [&str; 3] = ["text/plain;charset=utf-8", "UTF8_STRING", "text/plain"];
const FILES: &str = "text/uri-list";

/// The kinds of data that an offer has.
type Kinds = Mutex<Vec<String>>;

pub struct DataDevice {
    connection: Connection,
    queue: QueueHandle<Listener>,
    manager: WlDataDeviceManager,
    device: WlDataDevice,
    /// That of the last key press or click. It shows the compositor that the user asked for a new selection.
    serial: Mutex<u32>,
    selection: Mutex<Option<WlDataOffer>>,
}

struct Listener {
    data_device: Arc<DataDevice>,
    keyboard: Option<WlKeyboard>,
    pointer: Option<WlPointer>,
    dragged: Option<WlDataOffer>,
    on_drop: OnDrop,
    is_stopped: bool,
}

/// Returns `None` unless it is Wayland's display.
pub fn connect(
    display: OwnedDisplayHandle,
    on_drop: OnDrop,
) -> Option<(Arc<DataDevice>, ClipboardListener)> {
    let RawDisplayHandle::Wayland(handle) = display.display_handle().ok()?.as_raw() else {
        return None;
    };
    // SAFETY: it is a `wl_display`, and its handle is never dropped, so it stays open.
    let connection = Connection::from_backend(unsafe {
        Backend::from_foreign_display(handle.display.as_ptr().cast())
    });
    std::mem::forget(display);
    let (globals, mut events) = registry_queue_init(&connection).ok()?;
    let queue = events.handle();
    let manager: WlDataDeviceManager = globals.bind(&queue, 3..=3, ()).ok()?;
    let device = manager.get_data_device(&globals.bind(&queue, 3..=3, ()).ok()?, &queue, ());
    let (serial, selection) = Default::default();
    let data_device =
        Arc::new(DataDevice { connection, queue, manager, device, serial, selection });
    let mut state = Listener {
        data_device: data_device.clone(),
        keyboard: None,
        pointer: None,
        dragged: None,
        on_drop,
        is_stopped: false,
    };
    let run = move || while !state.is_stopped && events.blocking_dispatch(&mut state).is_ok() {};
    let run = Box::new(run);
    Some((
        data_device.clone(),
        ClipboardListener { run, stop: Box::new(move || data_device.stop()) },
    ))
}

fn has(offer: &WlDataOffer, kind: &str) -> bool {
    offer.data::<Kinds>().is_some_and(|kinds| kinds.lock().iter().any(|it| it == kind))
}

fn becomes_ready(file: impl AsFd, flags: PollFlags) -> bool {
    wait::until_ready(file, flags, Some(Instant::now() + CLIPBOARD_TIMEOUT)).unwrap_or(false)
}

impl DataDevice {
    /// The compositor's answer to this request ends the listener.
    fn stop(&self) {
        self.connection.display().sync(&self.queue, ());
        let _ = self.connection.flush();
    }

    /// It stops soon after `limit` bytes.
    fn take(&self, offer: &WlDataOffer, kind: &str, limit: u64) -> Result<Vec<u8>> {
        let (mut reader, writer) = io::pipe()?;
        offer.receive(kind.into(), writer.as_fd());
        self.connection.flush()?;
        drop(writer);
        let (mut all, mut piece) = (Vec::new(), [0; PIPE_BUF]);
        while all.len() as u64 <= limit {
            ensure!(
                becomes_ready(&reader, PollFlags::IN),
                "the program that has it does not answer"
            );
            match reader.read(&mut piece)? {
                0 => break,
                count => all.extend(&piece[..count]),
            }
        }
        Ok(all)
    }
}

impl Clipboard for Arc<DataDevice> {
    fn read(&mut self, kind: ClipboardKind) -> Result<Vec<u8>> {
        let (kinds, limit) = match kind {
            ClipboardKind::Text => (&TEXT[..], MAX_CLIPBOARD),
            ClipboardKind::Png => (&[PNG][..], MAX_PASTED_PICTURE),
        };
        let offer = self.selection.lock().clone();
        let found = offer.and_then(|offer| Some((kinds.iter().find(|it| has(&offer, it))?, offer)));
        found.map_or(Ok(Vec::new()), |(kind, offer)| self.take(&offer, kind, limit))
    }

    fn write(&mut self, text: String) -> Result<()> {
        let source = self.manager.create_data_source(&self.queue, text);
        TEXT.into_iter().for_each(|kind| source.offer(kind.into()));
        self.device.set_selection(Some(&source), *self.serial.lock());
        Ok(self.connection.flush()?)
    }
}

fn paths(list: &[u8]) -> impl Iterator<Item = OsString> {
    list.split(|byte| b"\r\n".contains(byte)).filter_map(|uri| {
        let rest = uri.strip_prefix(b"file://")?;
        let path = &rest[rest.iter().position(|byte| *byte == b'/')?..];
        Some(OsString::from_vec(percent_encoding::percent_decode(path).collect()))
    })
}

fn give(pipe: &OwnedFd, text: &str) {
    let mut pieces = text.as_bytes().chunks(PIPE_BUF);
    let _whole = pieces
        .all(|piece| becomes_ready(pipe, PollFlags::OUT) && rustix::io::write(pipe, piece).is_ok());
}

/// `Dispatch` for one kind of object.
macro_rules! on {
    ($object:ty, $data:ty, |$listener:pat_param, $proxy:pat_param, $event:pat_param, $own:pat_param| $body:expr $(, $more:item)?) => {
        impl Dispatch<$object, $data> for Listener {
            fn event($listener: &mut Self, $proxy: &$object, $event: <$object as Proxy>::Event, $own: &$data, _: &Connection, _: &QueueHandle<Self>) {
                $body
            }
            $($more)?
        }
    };
}

on!(WlRegistry, GlobalListContents, |_, _, _, _| {});
on!(WlDataDeviceManager, (), |_, _, _, _| {});
on!(WlCallback, (), |listener, _, _, _| listener.is_stopped = true);
on!(WlSeat, (), |listener, seat, event, _| {
    if let wl_seat::Event::Capabilities { capabilities: WEnum::Value(has) } = event {
        listener.keyboard.take().iter().for_each(WlKeyboard::release);
        listener.keyboard = has
            .contains(Capability::Keyboard)
            .then(|| seat.get_keyboard(&listener.data_device.queue, ()));
        listener.pointer.take().iter().for_each(WlPointer::release);
        listener.pointer = has
            .contains(Capability::Pointer)
            .then(|| seat.get_pointer(&listener.data_device.queue, ()));
    }
});
on!(WlPointer, (), |listener, _, event, _| {
    if let wl_pointer::Event::Button { serial, .. } = event {
        *listener.data_device.serial.lock() = serial;
    }
});
on!(WlKeyboard, (), |listener, _, event, _| {
    if let wl_keyboard::Event::Key { serial, .. } | wl_keyboard::Event::Enter { serial, .. } = event
    {
        *listener.data_device.serial.lock() = serial;
    }
});
on!(WlDataOffer, Kinds, |_, _, event, kinds| {
    if let wl_data_offer::Event::Offer { mime_type } = event {
        kinds.lock().push(mime_type);
    }
});
on!(WlDataSource, String, |_, source, event, text| match event {
    wl_data_source::Event::Send { fd, .. } => give(&fd, text),
    wl_data_source::Event::Cancelled => source.destroy(),
    _ => {}
});
on!(
    WlDataDevice,
    (),
    |listener, _, event, _| listener.handle(event),
    event_created_child!(Listener, WlDataDevice, [wl_data_device::EVT_DATA_OFFER_OPCODE => (WlDataOffer, Kinds::default())]);
);

impl Listener {
    fn handle(&mut self, event: wl_data_device::Event) {
        let done = match event {
            wl_data_device::Event::Selection { id } => {
                std::mem::replace(&mut *self.data_device.selection.lock(), id)
            }
            wl_data_device::Event::Enter { serial, id, .. } => {
                if let Some(offer) = id.as_ref().filter(|offer| has(offer, FILES)) {
                    offer.accept(serial, Some(FILES.into()));
                    offer.set_actions(DndAction::Copy, DndAction::Copy);
                }
                std::mem::replace(&mut self.dragged, id)
            }
            wl_data_device::Event::Drop => self.dragged.take().inspect(|offer| {
                if has(offer, FILES) {
                    paths(&self.data_device.take(offer, FILES, MAX_CLIPBOARD).unwrap_or_default())
                        .for_each(&self.on_drop);
                    offer.finish();
                }
            }),
            wl_data_device::Event::Leave => self.dragged.take(),
            _ => None,
        };
        done.iter().for_each(WlDataOffer::destroy);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_gives_its_local_files() {
        let list =
            b"# note\r\nfile:///a%20b/%C3%A9%0A.pdf\r\nhttps://example.org/c\nfile://localhost/d";
        assert_eq!(super::paths(list).collect::<Vec<_>>(), ["/a b/é\n.pdf", "/d"]);
    }
}
