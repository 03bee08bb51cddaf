//! Gives the user's programs the session's tokens: as an SSH agent, and for the PKCS#11 module.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use lacuna_base::frame;
use lacuna_guest::token::{
    self, MAX_TOKEN_FRAME, SOCKET, SSH_SOCKET, STREAM_PORTS, TokenReply, TokenRequest, ssh,
};

use crate::account::Account;
use crate::monitor::{self, Stream};
use crate::{during, local, lock};

struct TokenStream {
    port: u32,
    stream: Option<Stream>,
}

impl TokenStream {
    fn ask(&mut self, request: &[u8]) -> io::Result<TokenReply> {
        // A restore breaks the stream. What could not be sent has not been done, and can be sent again.
        let stream = match self.stream.take().filter(|mut it| it.write_all(request).is_ok()) {
            Some(stream) => stream,
            None => monitor::open_stream(self.port, self.port)
                .and_then(|mut it| it.write_all(request).map(|()| it))?,
        };
        frame::receive(&stream, MAX_TOKEN_FRAME).inspect(|_| self.stream = Some(stream))
    }
}

struct StreamPool {
    free: Mutex<Vec<TokenStream>>,
    freed: Condvar,
}

impl StreamPool {
    fn ask(&self, request: &TokenRequest) -> io::Result<TokenReply> {
        let request = frame::encode(request)?;
        let free = self.freed.wait_while(lock(&self.free), |free| free.is_empty());
        let token_stream = free.unwrap_or_else(PoisonError::into_inner).pop();
        let mut token_stream = token_stream.ok_or(io::ErrorKind::ResourceBusy)?;
        let reply = token_stream.ask(&request);
        lock(&self.free).push(token_stream);
        self.freed.notify_one();
        reply
    }
}

pub fn serve(account: &Account) -> io::Result<()> {
    let free =
        STREAM_PORTS.map(|port| TokenStream { port, stream: None }).collect::<Vec<_>>().into();
    let pool = Arc::new(StreamPool { free, freed: Condvar::new() });
    listen(SSH_SOCKET, account, pool.clone(), |client, pool| {
        ssh::serve(client, |request| pool.ask(request))
    })?;
    listen(SOCKET, account, pool, |client, pool| {
        frame::send(client, &pool.ask(&frame::receive(client, MAX_TOKEN_FRAME)?)?)
    })
}

/// Only the user and root can connect.
fn listen(
    path: &str,
    account: &Account,
    pool: Arc<StreamPool>,
    answer: fn(&UnixStream, &StreamPool) -> io::Result<()>,
) -> io::Result<()> {
    let bind = || {
        let folder = Path::new(path).with_file_name("");
        fs::create_dir_all(&folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        let _absent = fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        account.give(path.as_ref()).map(|()| listener)
    };
    let listener = bind().map_err(during(path))?;
    // The client hears of a failure, as the end of its stream.
    local::serve(listener, move |client| answer(client, &pool).or(Ok(())));
    Ok(())
}

/// `lacuna-agent tokens`.
pub fn command() -> io::Result<()> {
    let advice = "it needs `lacuna-agent serve`, for this user";
    let tokens = token::ask(&TokenRequest::List).map_err(during(advice))?.into_tokens();
    if tokens.is_empty() {
        return Err(io::Error::other("the session was started without --token"));
    }
    io::stdout().write_all(tokens.iter().map(ssh::line).collect::<String>().as_bytes())
}
