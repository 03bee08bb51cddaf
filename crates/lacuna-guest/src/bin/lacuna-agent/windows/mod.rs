//! Asks the guest's programs to close, as a desktop does, so that each can ask about unsaved work.

pub mod wayland;
mod x11;

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use lacuna_guest::messages::CLOSING_TIME;

use crate::account::Account;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Waits until something is so, and returns whether it came to that.
pub fn wait_until(patience: Option<Duration>, is_so: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_so() {
        if patience.is_some_and(|it| start.elapsed() > it) {
            return false;
        }
        std::thread::sleep(CHECK_INTERVAL);
    }
    true
}

/// The display of a guest's own desktop.
fn connect_to_desktop() -> io::Result<UnixStream> {
    UnixStream::connect("/tmp/.X11-unix/X0")
}

/// Closes the user's windows: under `lacuna exec`, which may have an Xwayland, or on the guest's own desktop.
pub fn close(account: &Account, xwayland: Option<UnixStream>, patience: Option<Duration>) -> bool {
    close_on(xwayland.or_else(|| account.act(connect_to_desktop).ok()), patience)
}

/// `lacuna-agent close-windows`.
pub fn command() -> io::Result<()> {
    let have_closed = close_on(connect_to_desktop().ok(), Some(CLOSING_TIME));
    have_closed.then_some(()).ok_or(io::Error::other("a window is still open"))
}

/// Returns whether all windows have closed in time. A display that is gone has none.
fn close_on(socket: Option<UnixStream>, patience: Option<Duration>) -> bool {
    let server = socket.and_then(|it| x11::Server::new(it).ok());
    let _gone = server.as_ref().map(x11::Server::ask_to_close);
    wayland::ask_to_close();
    let has_x11_windows =
        || server.as_ref().is_some_and(|it| it.windows().is_ok_and(|it| !it.is_empty()));
    wait_until(patience, || !wayland::has_windows() && !has_x11_windows())
}
