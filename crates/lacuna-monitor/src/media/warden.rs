//! Asks the warden for what an image needs.

use std::fs::File;
use std::io;

use lacuna_base::wait::{PollFlags, is_ready};
use lacuna_disk::{ImageHost, OverlayLimits};
use lacuna_protocol::{MonitorCommand, MonitorLink, ProcessEvent, ScratchConfig};

pub struct Warden<'a> {
    pub link: &'a MonitorLink,
    /// The last that it was told.
    pub percent: u8,
}

impl ImageHost for Warden<'_> {
    fn open_backing(&mut self, name: &[u8]) -> io::Result<File> {
        self.link.send(&ProcessEvent::NeedBacking(name.to_vec()))?;
        match self.link.receive()? {
            Some(MonitorCommand::Backing(file)) => file.into_file(),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    fn scratch(&mut self) -> io::Result<(File, OverlayLimits)> {
        self.link.send(&ProcessEvent::NeedScratch)?;
        match self.link.receive()? {
            Some(MonitorCommand::Scratch(ScratchConfig { file, capacity, map_bytes, .. })) => {
                Ok((file.into_file()?, OverlayLimits { scratch_bytes: capacity, map_bytes }))
            }
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    fn report_progress(&mut self, percent: u8) -> io::Result<()> {
        // The warden sends nothing meanwhile, so this means that it has ended the session.
        if is_ready(self.link, PollFlags::IN) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let is_new = std::mem::replace(&mut self.percent, percent) != percent;
        if is_new { self.link.send(&ProcessEvent::Unpacked(percent)) } else { Ok(()) }
    }

    fn passphrase(&mut self) -> io::Result<Vec<u8>> {
        crate::keyring::passphrase(self.link).map_err(io::Error::other)
    }
}
