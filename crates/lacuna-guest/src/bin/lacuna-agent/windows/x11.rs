//! ICCCM's `WM_DELETE_WINDOW`, for the windows that the window manager lists.

use std::error::Error;
use std::os::unix::net::UnixStream;

use x11rb::connection::Connection;
use x11rb::protocol::xproto::{
    Atom, AtomEnum, ClientMessageEvent, ConnectionExt, EventMask, Window,
};
use x11rb::rust_connection::{DefaultStream, RustConnection};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

x11rb::atom_manager! {
    Atoms: AtomsCookie {
        WM_DELETE_WINDOW,
        WM_PROTOCOLS,
        _NET_CLIENT_LIST,
        _NET_WM_WINDOW_TYPE,
        _NET_WM_WINDOW_TYPE_DESKTOP,
        _NET_WM_WINDOW_TYPE_DOCK,
    }
}

pub struct Server {
    connection: RustConnection,
    atoms: Atoms,
}

impl Server {
    pub fn new(socket: UnixStream) -> Result<Self> {
        let connection =
            RustConnection::connect_to_stream(DefaultStream::from_unix_stream(socket)?.0, 0)?;
        let atoms = Atoms::new(&connection)?.reply()?;
        Ok(Self { connection, atoms })
    }

    /// The property is empty for a window that has just gone.
    fn property(&self, window: Window, name: impl Into<Atom>) -> Result<Vec<u32>> {
        let reply =
            self.connection.get_property(false, window, name, AtomEnum::ANY, 0, 4096)?.reply();
        Ok(reply.iter().filter_map(|it| it.value32()).flatten().collect())
    }

    /// The programs' main windows. Dialogs are left out, since closing one would cancel its question.
    pub fn windows(&self) -> Result<Vec<Window>> {
        let (Self { connection, atoms }, mut windows) = (self, Vec::new());
        let root = connection.setup().roots.first().ok_or("the display has no screen")?.root;
        let fixtures = [atoms._NET_WM_WINDOW_TYPE_DESKTOP, atoms._NET_WM_WINDOW_TYPE_DOCK];
        for window in self.property(root, atoms._NET_CLIENT_LIST)? {
            let kinds = self.property(window, atoms._NET_WM_WINDOW_TYPE)?;
            if self.property(window, atoms.WM_PROTOCOLS)?.contains(&atoms.WM_DELETE_WINDOW)
                && self.property(window, AtomEnum::WM_TRANSIENT_FOR)?.is_empty()
                && !kinds.iter().any(|it| fixtures.contains(it))
            {
                windows.push(window);
            }
        }
        Ok(windows)
    }

    pub fn ask_to_close(&self) -> Result<()> {
        // Evince counts the text in a form's field as a change only once that has lost the focus.
        let focused = self.connection.get_input_focus()?.reply()?;
        for window in [x11rb::NONE, focused.focus] {
            self.connection.set_input_focus(focused.revert_to, window, x11rb::CURRENT_TIME)?;
        }
        for window in self.windows()? {
            let data = [self.atoms.WM_DELETE_WINDOW, x11rb::CURRENT_TIME, 0, 0, 0];
            let event = ClientMessageEvent::new(32, window, self.atoms.WM_PROTOCOLS, data);
            self.connection.send_event(false, window, EventMask::NO_EVENT, event)?;
        }
        Ok(self.connection.flush()?)
    }
}
