//! Tells the user of a disk's first error of each kind. The guest sees them all, as I/O errors.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use anyhow::Result;
use lacuna_disk::{Disk, Error};
use lacuna_protocol::{MonitorLink, Report};

pub struct Watched {
    pub disk: Box<dyn Disk>,
    pub link: Arc<MonitorLink>,
    pub told: Vec<Discriminant<Error>>,
}

impl Watched {
    fn tell(&mut self, error: &Error) {
        if !self.told.contains(&discriminant(error)) {
            self.told.push(discriminant(error));
            let _ = self.link.send(&Report::Notice(format!("the guest got an I/O error: {error}")));
        }
    }
}

impl Disk for Watched {
    fn size(&self) -> u64 {
        self.disk.size()
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.disk.read_at(offset, buffer).inspect_err(|error| self.tell(error))
    }

    fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<(), Error> {
        self.disk.write_at(offset, data).inspect_err(|error| self.tell(error))
    }
}
