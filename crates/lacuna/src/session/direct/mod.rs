//! `--display direct`. A thread of the warden holds the seat and sets the mode. The desktop process gets only a buffer
//! to draw in and the input devices, and only while the session is on the screen.

mod client;
mod inputs;
mod server;

use std::os::fd::BorrowedFd;
use std::sync::mpsc;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use lacuna_protocol::direct::{DirectConfig, SeatClientLink, Terminals};
use lacuna_protocol::hardware::InputSealing;
use lacuna_protocol::{Descriptor, Link};
use serde::{Deserialize, Serialize};

use self::server::SeatServer;
use crate::host::kms::GraphicsCards;
use crate::host::thread::spawn_thread;
use crate::ui::message::say;

pub struct DirectSetup {
    pub cards: GraphicsCards,
    pub keyboard_layout: String,
    pub input_sealing: Option<InputSealing>,
    /// Whether the guest reads the terminal that `lacuna` was started from.
    pub guest_has_terminal: bool,
}

/// A desktop process, which replaces any earlier one.
#[derive(Serialize, Deserialize)]
struct NewClient {
    link: Descriptor,
    /// Its session of the kernel module.
    session: Option<Descriptor>,
}

/// Dropping it zeroes the screen, and returns to the user's desktop. No process may be drawing then.
pub struct DirectDisplay {
    clients: Link<NewClient, ()>,
    thread: Option<JoinHandle<()>>,
    terminals: Terminals,
    keyboard_layout: String,
    input_sealing: Option<InputSealing>,
}

impl DirectDisplay {
    /// The screen stays as it is until a desktop process asks for it.
    pub fn take(setup: DirectSetup) -> Result<Self> {
        let DirectSetup { cards, keyboard_layout, input_sealing, guest_has_terminal } = setup;
        let (clients, far_end) = Link::pair()?;
        let (report, outcome) = mpsc::channel();
        let thread =
            spawn_thread("seat", move || match SeatServer::take(cards, guest_has_terminal) {
                Ok(server) => {
                    let _ = report.send(Ok(server.terminals()));
                    server.run(&Link::new(far_end));
                }
                Err(error) => drop(report.send(Err(error))),
            })?;
        let terminals = outcome.recv()??;
        if terminals.desktop.is_some() {
            say(&format!("Ctrl+Alt+F{} leads to the session's screen", terminals.own));
        }
        Ok(Self { clients, thread: Some(thread), terminals, keyboard_layout, input_sealing })
    }

    /// For a new desktop process. The last one must be dead.
    pub fn connect(&self, session: Option<BorrowedFd>) -> Result<DirectConfig> {
        let (seat, link) = SeatClientLink::pair()?;
        let session = session.map(Descriptor::copy_of).transpose()?;
        (self.clients.send(&NewClient { link: Descriptor::new(link), session }))
            .context("the session has lost the screen")?;
        Ok(DirectConfig {
            seat: Descriptor::copy_of(seat)?,
            terminals: self.terminals,
            keyboard_layout: self.keyboard_layout.clone(),
            input_sealing: self.input_sealing,
        })
    }
}

impl Drop for DirectDisplay {
    fn drop(&mut self) {
        self.clients.close();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
