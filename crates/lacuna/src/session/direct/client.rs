//! One desktop process, and the buffer that it draws in.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::wait::{PollFlags, is_ready, until_ready};
use lacuna_protocol::direct::{SeatCommand, SeatLink, SeatRequest};

use super::NewClient;
use crate::host::kms::{DisplayDriver, DrmFile, Outputs, Scanout};

/// A switch waits this long for the process to stop drawing.
const HIDING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientState {
    /// It has not asked for the screen yet.
    Closed,
    Hidden,
    Drawing,
    /// It was told to stop, and may still be drawing.
    Hiding,
}

pub struct SeatClient {
    pub link: SeatLink,
    pub state: ClientState,
    session: Option<Rc<OwnedFd>>,
    /// The same buffer serves each return, since a driver can move or free video memory without a wipe.
    scanout: Option<Scanout>,
}

impl SeatClient {
    pub fn new(client: NewClient, has_module: bool) -> Result<Self> {
        let session = client.session.filter(|_| has_module).map(|it| it.into_file()).transpose()?;
        Ok(Self {
            link: SeatLink::new(client.link.into_file()?.into()),
            state: ClientState::Closed,
            session: session.map(|file| Rc::new(file.into())),
            scanout: None,
        })
    }

    /// A process that does not read loses its link, since waiting for it would hold up the lock.
    pub fn send(&self, command: &SeatCommand) {
        if !is_ready(&self.link, PollFlags::OUT) || self.link.send(command).is_err() {
            self.link.close();
        }
    }

    /// `None` once the process is gone. Flushes are done here, and hiding is noted.
    pub fn receive(&mut self) -> Option<SeatRequest> {
        let request = self.link.receive().ok()??;
        match (&request, &self.scanout) {
            (SeatRequest::Flush(area), Some(scanout)) if self.state == ClientState::Drawing => {
                scanout.flush(*area);
                self.send(&SeatCommand::Flushed);
            }
            (SeatRequest::Hidden, _) if self.state == ClientState::Hiding => {
                self.state = ClientState::Hidden;
                self.zero();
            }
            _ => {}
        }
        Some(request)
    }

    pub fn show(
        &mut self,
        card: &Rc<DrmFile>,
        driver: &DisplayDriver,
        outputs: &Outputs,
    ) -> Result<()> {
        let scanout = match self.scanout.take().filter(|it| it.size() == outputs.size) {
            Some(scanout) => scanout.show_again(outputs).map(|()| scanout)?,
            None => Scanout::create(card, driver, self.session.as_ref(), outputs)?,
        };
        self.send(&scanout.command(outputs.scale)?);
        (self.scanout, self.state) = (Some(scanout), ClientState::Drawing);
        Ok(())
    }

    /// Leaves the screen black, even if the process does not answer.
    pub fn hide(&mut self) {
        if self.state != ClientState::Drawing {
            return;
        }
        self.state = ClientState::Hiding;
        self.send(&SeatCommand::Hide);
        let deadline = Instant::now() + HIDING_TIME;
        while self.state == ClientState::Hiding {
            let has_more = Instant::now() < deadline
                && until_ready(&self.link, PollFlags::IN, Some(deadline)).unwrap_or(false);
            if !has_more || self.receive().is_none() {
                return self.zero();
            }
        }
    }

    fn zero(&self) {
        // The buffer is zeroed again as it is dropped, and by the kernel module.
        let _ = self.scanout.as_ref().map(Scanout::zero);
    }
}
