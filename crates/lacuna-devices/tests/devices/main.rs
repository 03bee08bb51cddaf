//! Each device, driven as a guest drives it.

mod balloon;
mod block;
mod board;
mod cdrom;
mod gpu;
mod hostile;
mod hotplug;
mod input;
mod net;
mod ramfb;
mod rtc;
mod serial;
mod sound;
mod stored;
mod transport;
mod vsock;
mod xhci;

use lacuna_devices::Parts;
use lacuna_devices::driver::Guest;
use lacuna_devices::virtio::Packets;
use lacuna_disk::{Disk, DiskError, Result};
use lacuna_erase::to_usize;
use lacuna_protocol::Streams;

const DISK_SIZE: usize = 1 << 20;
/// Reading this 2 KiB block fails.
const BAD_OFFSET: u64 = 0x80000;
const READ: u32 = 0;
const WRITE: u32 = 1;

/// At first each byte holds the number of its sector.
struct RamDisk(Vec<u8>);

impl Disk for RamDisk {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if offset == BAD_OFFSET {
            return Err(DiskError::Damaged("on purpose"));
        }
        buffer.copy_from_slice(&self.0[to_usize(offset)..][..buffer.len()]);
        Ok(())
    }

    fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        self.0[to_usize(offset)..][..data.len()].copy_from_slice(data);
        Ok(())
    }
}

/// Answers each request with itself.
struct Mirror(Vec<u8>);

impl lacuna_files::FileSystem for Mirror {
    fn answer(&mut self, request: &[u8]) -> &[u8] {
        self.0 = request.into();
        &self.0
    }
}

fn disk() -> Option<Box<dyn Disk>> {
    Some(Box::new(RamDisk(
        (0..=255).cycle().flat_map(|sector| [sector; 512]).take(DISK_SIZE).collect(),
    )))
}

/// Every device.
fn parts() -> Parts {
    let sound = Some((Box::new(sound::Host::default()) as _, Streams::Duplex));
    let network = Some(net::mirror());
    let (screen, agent) = (Some(Box::new(|| {}) as _), Packets::pair().ok().map(|[ours, _]| ours));
    let files = Some(Box::new(Mirror(Vec::new())) as _);
    Parts {
        disks: Vec::from_iter(disk()),
        cdroms: Vec::from_iter(disk()),
        seed: disk(),
        flash: None,
        screen,
        sound,
        network,
        has_usb: true,
        agent,
        agents_disk: disk(),
        files,
        balloon: Some(Box::new(drop)),
    }
}

fn guest() -> Guest {
    Guest::new(parts())
}

fn asserted(guest: &Guest, line: u8) -> bool {
    guest.recorder.asserted_lines.lock().contains(&line)
}
