//! The back ends that stay on the real host.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use lacuna_devices::virtio::Packets;
use lacuna_files::{Server, Tree};
use lacuna_monitor::console::Hold;
use lacuna_monitor::liaison::{Liaison, Stopper};
use lacuna_monitor::network::Uplink;
use lacuna_monitor::relay;
use lacuna_protocol::Share;
use lacuna_protocol::liaison::Brief;
use lacuna_protocol::network::Network;

use crate::network::Lookout;
use crate::tokens;
use crate::warden::Warden;

/// A back end that runs here, where the host's real networks and name servers are known.
pub struct RealNetwork {
    pub uplink: Uplink,
    pub order: Network,
    pub lookout: Option<Lookout>,
}

impl RealNetwork {
    /// Returns the stream that leads to it.
    pub(super) fn serve(mut self) -> Result<UnixStream> {
        let (network, (ours, theirs)) = (self.uplink.start(self.order)?, UnixStream::pair()?);
        thread::spawn(move || lacuna_net::relay::serve(network, &ours));
        self.lookout
            .map(|lookout| lookout.follow(move |now| self.uplink.move_to(now)))
            .transpose()?;
        Ok(theirs)
    }
}

/// Returns the stream that leads to it.
pub fn serve_files(share: Share) -> Result<UnixStream> {
    let (server, (ours, theirs)) = (Server::new(Tree::new(share)?), UnixStream::pair()?);
    thread::spawn(move || relay::serve_files(server, &OwnedFd::from(ours).into()));
    Ok(theirs)
}

/// Dropping it ends the liaison, and then the keys' monitor.
pub struct RealLiaison {
    stoppers: Vec<Stopper>,
    /// With keys, the thread has their count to tell before the process ends.
    keys: Option<(JoinHandle<()>, Warden)>,
}

impl Drop for RealLiaison {
    fn drop(&mut self) {
        self.stoppers.clear();
        let _ = self.keys.take().map(|(thread, _keeper)| thread.join());
    }
}

/// Returns the stream that leads to it.
pub fn serve_agent(
    brief: Brief,
    hold: Hold,
    keeper: Option<Warden>,
) -> Result<(UnixStream, RealLiaison)> {
    let pool = tokens::remote::pool(keeper.as_ref())?;
    let ([near, far], (ours, theirs), (stopper, stop)) =
        (Packets::pair()?, UnixStream::pair()?, Stopper::new()?);
    let (liaison, its_stopper) =
        Liaison::new(brief, (near, hold), pool, Box::new(drop), stop.as_fd())?;
    ours.set_nonblocking(true)?;
    let keys = Some(thread::spawn(|| liaison.run())).zip(keeper);
    thread::spawn(move || relay::carry_packets(&far, &OwnedFd::from(ours).into(), stop.as_fd()));
    Ok((theirs, RealLiaison { stoppers: vec![stopper, its_stopper], keys }))
}
