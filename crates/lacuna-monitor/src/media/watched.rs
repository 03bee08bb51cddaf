//! Tells the user of a disk that waits for space, and of its first error of each kind. The guest sees all
//! errors, but a program does not hear of a write that failed after its guest had cached it.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::text::awaits_space;
use lacuna_disk::{Disk, DiskError};
use lacuna_protocol::{MonitorLink, ProcessEvent};

/// A disk that has had space for this long is reported anew.
const RECOVERY: Duration = Duration::from_secs(10);

pub struct Watched {
    disk: Box<dyn Disk>,
    link: Arc<MonitorLink>,
    /// Where its scratch file is.
    place: String,
    told: Vec<Discriminant<DiskError>>,
    last_without_space: Option<Instant>,
}

impl Watched {
    pub fn new(disk: Box<dyn Disk>, link: Arc<MonitorLink>, place: String) -> Self {
        Self { disk, link, place, told: Vec::new(), last_without_space: None }
    }

    fn tell(&mut self, what: &str, error: &DiskError) {
        let notice = if let DiskError::NoSpace = error {
            let last = self.last_without_space.replace(Instant::now());
            last.is_none_or(|it| it.elapsed() > RECOVERY).then(|| awaits_space(&self.place))
        } else {
            let is_new = !self.told.contains(&discriminant(error));
            self.told.extend(is_new.then(|| discriminant(error)));
            is_new.then(|| format!("{what}: {error}"))
        };
        let _warden_is_gone = notice.map(|text| self.link.send(&ProcessEvent::Notice(text)));
    }
}

impl Disk for Watched {
    fn size(&self) -> u64 {
        self.disk.size()
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), DiskError> {
        self.disk
            .read_at(offset, buffer)
            .inspect_err(|error| self.tell("the guest got an I/O error", error))
    }

    fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<(), DiskError> {
        const LOST: &str = "a write of the guest's failed, so files that it wrote may be damaged";
        self.disk.write_at(offset, data).inspect_err(|error| self.tell(LOST, error))
    }
}
