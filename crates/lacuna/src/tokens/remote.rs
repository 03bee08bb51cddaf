//! With `--emulate` the liaison runs in this process. The keys still stay in a monitor, on the real host.

use std::os::unix::net::UnixStream;

use anyhow::Result;
use lacuna_monitor::liaison::Pool;
use lacuna_protocol::guest::frame;
use lacuna_protocol::token::{Refusal, Reply};

use crate::warden::Warden;

/// One thread is more than an emulated guest can keep busy.
pub fn pool(keeper: Option<&Warden>) -> Result<Pool> {
    let pool = Pool::new()?;
    if let Some(keeper) = keeper {
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        keeper.serve_keys(theirs)?;
        std::thread::spawn(pool.worker(move |work| {
            let reply = frame::send(&ours, work).and_then(|()| frame::receive(&ours));
            reply.unwrap_or(Reply::Refused(Refusal::Failed))
        }));
    }
    Ok(pool)
}
