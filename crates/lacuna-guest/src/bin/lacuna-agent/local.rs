//! The agent's sockets for the guest's own programs.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use crate::{during, start};

pub fn bind(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

pub fn connect(name: &str) -> io::Result<UnixStream> {
    let agent = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?);
    agent.map_err(during("`lacuna-agent serve` is not running"))
}

/// Each client gets a thread.
pub fn serve(
    listener: UnixListener,
    answer: impl Fn(&UnixStream) -> io::Result<()> + Clone + Send + 'static,
) {
    start(move || {
        listener.incoming().try_for_each(|client| {
            let (client, answer) = (client?, answer.clone());
            start(move || answer(&client));
            Ok(())
        })
    });
}
