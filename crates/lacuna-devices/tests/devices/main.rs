//! Each device, driven as a guest drives it.

mod balloon;
mod block;
mod board;
mod bus;
mod cdrom;
mod gpu;
mod hostile;
mod hotplug;
mod input;
mod mem;
mod net;
mod probe;
mod ramfb;
mod rtc;
mod serial;
mod sound;
mod standard;
mod stored;
mod transport;
mod vsock;
mod xhci;

use std::sync::Arc;

use lacuna_devices::Board;
use lacuna_devices::layout::*;
use lacuna_devices::pci::GuestPciAddress;
use lacuna_devices::virtio::{
    VirtioBalloon, VirtioBlock, VirtioFs, VirtioNet, VirtioRng, VirtioScsi, VirtioSound,
    VirtioVsock, VsockPackets,
};
use lacuna_devices::xhci::Xhci;
use lacuna_disk::{Disk, DiskError, Result};
use lacuna_erase::to_usize;
use lacuna_protocol::SoundStreams;
use lacuna_test_driver::Guest;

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

fn disk() -> Box<dyn Disk> {
    let sectors: Vec<_> = (0..=255).map(|sector| [sector; 512]).collect();
    Box::new(RamDisk(sectors.as_flattened().repeat(DISK_SIZE / (256 * 512))))
}

/// Plugs in one device of each kind, under the names that the monitor gives them.
fn plug_all(board: &mut Board, speaker: sound::Host, agent: VsockPackets) -> anyhow::Result<()> {
    let (network, mac) = net::mirror();
    board.plug_virtio("rng", RNG_SLOT, VirtioRng)?;
    board.plug_virtio("cdrom", CDROM_SLOT, VirtioScsi::new(vec![disk()]))?;
    board.plug_virtio("disk0", DISK_SLOT, VirtioBlock::new(disk(), 0))?;
    board.plug_virtio("seed", SEED_SLOT, VirtioBlock::read_only(disk(), "lacuna-seed"))?;
    board.plug_virtio(
        "agent-disk",
        AGENTS_DISK_SLOT,
        VirtioBlock::read_only(disk(), "lacuna-agent"),
    )?;
    board.plug_virtio(
        "sound",
        SOUND_SLOT,
        VirtioSound::new(Box::new(speaker), SoundStreams::Duplex),
    )?;
    board.plug_virtio("network", NETWORK_SLOT, VirtioNet::new(network, mac))?;
    board.plug_virtio("vsock", VSOCK_SLOT, VirtioVsock::new(agent))?;
    board.plug_virtio("files", FILES_SLOT, VirtioFs::new(Box::new(Mirror(Vec::new()))))?;
    board.plug_virtio("balloon", BALLOON_SLOT, VirtioBalloon::new(Box::new(drop)))?;
    let usb = Xhci::new(board.wiring.memory.clone())?;
    board.plug_pci("usb", GuestPciAddress::new(USB_SLOT, 0), Arc::new(usb))?;
    board.plug_seat(Box::new(|| {}))
}

fn every_device(board: &mut Board) -> anyhow::Result<()> {
    let [agent, _] = VsockPackets::pair()?;
    plug_all(board, sound::Host::default(), agent)
}

fn guest() -> Guest {
    Guest::new(every_device)
}

/// A new board with the state of this one, which is paused, and with the same memory.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn restored_copy(guest: &Guest) -> Guest {
    let copy = Guest::with_memory(guest.memory.clone(), every_device);
    copy.board.restore(&guest.board.save().unwrap()).unwrap();
    copy
}

fn asserted(guest: &Guest, line: u8) -> bool {
    guest.recorder.asserted_lines.lock().contains(&line)
}
