//! Standard hardware. Each test holds a thing that a driver relies on, and names it where that is not Linux's.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod ahci;
mod e1000e;
mod hda;
mod hpet;
mod tpm;
mod usb;
mod vga;

use std::sync::Arc;

use lacuna_devices::layout::{DISK_SLOT, GPU_SLOT, NETWORK_SLOT, SOUND_SLOT};
use lacuna_devices::standard::{Ahci, AhciDrive, E1000e, HdAudio};
use lacuna_devices::usb::UsbStick;
use lacuna_devices::{Board, SoundBackend};
use lacuna_disk::Disk;
use lacuna_net::NetworkBackend;
use lacuna_protocol::SoundStreams;
use lacuna_test_driver::{FREE, Guest, PlainVideoRam};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::hostile::seeded;
use crate::{disk, net, sound};

const AHCI: u64 = 0x9000_0000;
const CARD: u64 = 0x9010_0000;
const HDA: u64 = 0x9020_0000;
const VGA_MMIO: u64 = 0x9030_0000;
const FRAME_BUFFER: u64 = 0xa000_0000;
const MAC: [u8; 6] = [2, 4, 6, 8, 10, 12];

struct Backends {
    disk: Box<dyn Disk>,
    network: Box<dyn NetworkBackend>,
    sound: Box<dyn SoundBackend>,
}

impl Default for Backends {
    fn default() -> Self {
        Self { disk: disk(), network: net::mirror().0, sound: Box::new(sound::Host::default()) }
    }
}

fn plug(board: &mut Board, backends: Backends) -> anyhow::Result<()> {
    let drives = vec![AhciDrive::Disk(backends.disk), AhciDrive::Cdrom(disk())];
    board.plug_controller("ahci", DISK_SLOT, Ahci::new(drives, board.disk_wait.for_device()))?;
    board.plug_controller("network", NETWORK_SLOT, E1000e::new(backends.network, MAC))?;
    board.plug_controller(
        "sound",
        SOUND_SLOT,
        HdAudio::new(backends.sound, SoundStreams::Duplex),
    )?;
    board.plug_usb(UsbStick::new(disk(), board.disk_wait.for_device()))?;
    board.plug_standard_seat(Box::new(|| {}))?;
    board.plug_vga(Arc::new(PlainVideoRam::default()))?;
    board.plug_hpet()
}

/// Does what firmware would.
fn place_bars(guest: &Guest) {
    let bars = [
        (DISK_SLOT, 5, AHCI),
        (NETWORK_SLOT, 0, CARD),
        (SOUND_SLOT, 0, HDA),
        (GPU_SLOT, 0, FRAME_BUFFER),
        (GPU_SLOT, 2, VGA_MMIO),
    ];
    for (slot, bar, address) in bars {
        guest.write_config(slot, 0x10 + 4 * bar, &address.to_le_bytes()[..4]);
        guest.write_config(slot, 4, &[6, 0]);
    }
}

fn guest_with(backends: Backends) -> Guest {
    let guest = Guest::new(|board| plug(board, backends));
    place_bars(&guest);
    guest
}

fn guest() -> Guest {
    guest_with(Backends::default())
}

/// A new board with the same state and memory.
fn restored(guest: &Guest) -> Guest {
    let copy = Guest::with_memory(guest.memory.clone(), |board| plug(board, Backends::default()));
    copy.board.restore(&guest.board.save().unwrap()).unwrap();
    copy
}

fn get(guest: &Guest, address: u64) -> u32 {
    u32::from_le_bytes(guest.load(address))
}

fn set(guest: &Guest, address: u64, value: u32) {
    guest.store(address, &value.to_le_bytes());
}

fn set_address(guest: &Guest, address: u64, value: u64) {
    guest.store(address, &value.to_le_bytes());
}

fn word() -> impl Strategy<Value = u32> {
    let free = u32::try_from(FREE).unwrap();
    prop_oneof![3 => 0..20_u32, 3 => (0..8_u32).prop_map(move |it| free + 128 * it), 1 => Just(u32::MAX), 2 => any::<u32>()]
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn no_accesses_cause_a_panic_and_a_reset_gives_a_working_disk(
        memory in vec(word(), 256),
        accesses in vec((
            select(&[AHCI + 0x100, AHCI + 0x180, CARD, CARD + 0xc0, CARD + 0x2800, CARD + 0x3800, HDA + 0x40,
                HDA + 0x100, VGA_MMIO + 0x400, VGA_MMIO + 0x500, 0xa_0000, 0xb_8000, 0xfed0_0100][..]),
            prop_oneof![4 => (0..16_u64).prop_map(|it| 4 * it), 1 => 0..0x44_u64],
            word(),
            select(&[1_usize, 2, 4, 4, 4][..]),
        ), 200),
    ) {
        let guest = guest();
        ahci::start(&guest);
        e1000e::start(&guest, 0);
        hda::start(&guest);
        guest.put(FREE, &Vec::from_iter(memory.iter().flat_map(|it| it.to_le_bytes())));
        for (base, offset, value, len) in accesses {
            guest.store(base + offset, &value.to_le_bytes()[..len]);
            guest.load::<8>(base + offset);
            guest.run_devices();
        }
        guest.board.seat().unwrap().screen.take_frame();
        guest.board.reset();
        place_bars(&guest);
        ahci::start(&guest);
        prop_assert_eq!(ahci::read_sector(&guest, 5), Some(5));
    }
}
