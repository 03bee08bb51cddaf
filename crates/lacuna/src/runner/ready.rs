//! A session that lacks only the command to start.

use anyhow::Result;
use lacuna_protocol::MonitorCommand;
use nix::sys::signalfd::SignalFd;

use super::emulator::Emulator;
use super::probe::Resources;
use crate::host::network::NetworkWatcher;
use crate::session::gateway::GatewaySession;
use crate::session::guest_tasks::GuestTasks;
use crate::session::registry::SessionDetails;
use crate::session::{ControlServer, DesktopSupervisor, warden};

/// The fields are dropped in this order.
pub struct ReadySession {
    pub start: MonitorCommand,
    pub emulator: Option<Emulator>,
    pub desktop: Option<DesktopSupervisor>,
    pub gateway: Option<GatewaySession>,
    pub network_watcher: Option<NetworkWatcher>,
    pub details: SessionDetails,
    pub guest_tasks: GuestTasks,
    pub resources: Resources,
}

impl ReadySession {
    /// Returns the exit status, once the session is wiped. The threads that it starts inherit the blocked signals
    /// that `signals` reads, so none of them can take one.
    pub fn run(mut self, signals: SignalFd) -> Result<u8> {
        let control_server = ControlServer::new(self.details, self.guest_tasks, signals)?;
        let emulator = self.emulator.map(Emulator::start);
        self.resources.monitor.send_hardware(self.resources.hardware.newcomers());
        self.resources.monitor.send(&self.start)?;
        // The monitor alone must hold the descriptors in it, or their other ends would never see it close them.
        drop(self.start);
        let emulated_status = emulator.as_ref().map(|emulator| || emulator.status());
        let outcome = warden::supervise(
            self.resources.monitor,
            self.desktop,
            self.network_watcher,
            &mut self.resources.hardware,
            control_server,
            emulated_status.as_ref().map(|status| status as _),
        );
        drop(self.gateway);
        outcome
    }
}
