//! Seeded abuse. After each, a reset must give a working disk.

use lacuna_devices::layout::{
    CDROM_SLOT, DISK_SLOT, FILES_SLOT, GPU_SLOT, NETWORK_SLOT, RNG_SLOT, SOUND_SLOT, TABLET_SLOT,
    VSOCK_SLOT,
};
use lacuna_test_driver::{FREE, Guest, RAM, RING_SIZE, Virtio};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed};

use crate::{READ, guest};

pub fn seeded(cases: u32) -> Config {
    // The default generator, ChaCha, is slow in a debug build.
    Config {
        cases,
        rng_algorithm: RngAlgorithm::XorShift,
        rng_seed: RngSeed::Fixed(2012),
        failure_persistence: None,
        ..Config::default()
    }
}

fn recovers(guest: &Guest) -> bool {
    guest.board.reset();
    Virtio::start(guest, DISK_SLOT, 0).call_block(guest, READ, 0, &[(FREE, 512, true)]) == Some(0)
}

fn byte() -> impl Strategy<Value = u8> {
    prop_oneof![Just(0), 0..16_u8, Just(0xff), any::<u8>()]
}

fn access() -> impl Strategy<Value = Vec<u8>> {
    select(&[1_usize, 1, 2, 2, 4, 4, 8][..]).prop_flat_map(|len| vec(byte(), len))
}

fn queue() -> impl Strategy<Value = (u8, u16)> {
    let devices = [
        (DISK_SLOT, 1),
        (RNG_SLOT, 1),
        (CDROM_SLOT, 3),
        (GPU_SLOT, 2),
        (TABLET_SLOT, 2),
        (SOUND_SLOT, 4),
        (NETWORK_SLOT, 2),
        (VSOCK_SLOT, 3),
        (FILES_SLOT, 2),
    ];
    select(Vec::from_iter(
        devices.into_iter().flat_map(|(slot, queues)| (0..queues).map(move |queue| (slot, queue))),
    ))
}

fn word() -> impl Strategy<Value = u32> {
    prop_oneof![6 => 0..3_u32, 3 => select(&[8, 64, 5120, 16384, 1 << 20, u32::MAX][..]), 1 => any::<u32>()]
}

fn buffer() -> impl Strategy<Value = (u64, u32)> {
    let address = prop_oneof![12 => (0..8_u64).prop_map(|n| FREE + 16 * n), 2 => 0..FREE, 1 => RAM - 64..RAM + 64, 1 => any::<u64>()];
    let len = prop_oneof![8 => select(&[0, 1, 16, 51, 108, 512, 2048, 1 << 20][..]), 2 => 0..200_u32, 1 => any::<u32>()];
    (address, len)
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_port_accesses(accesses in vec((
        prop_oneof![3 => 0x70..0x72_u16, 3 => 0x3f8..0x400_u16, 2 => 0x510..0x51c_u16,
            3 => select(&[0x60, 0x64][..]),
            2 => 0xcf8..0xd00_u16, 1 => 0xb000..0xb00c_u16, 1 => any::<u16>()],
        access(),
        any::<bool>(),
    ), 0..400)) {
        let guest = guest();
        guest.board.serial().receive(b"some input");
        for (port, mut data, write) in accesses {
            if write {
                let _ = guest.board.write_port(port, &data);
            } else {
                guest.board.read_port(port, &mut data);
                guest.run_devices();
            }
        }
        prop_assert!(recovers(&guest));
    }

    #[test]
    fn any_register_accesses(
        (slot, queue) in queue(),
        accesses in vec((select(&[0_u64, 0, 0, 1, 2, 3, 4, 5, 7][..]), 0..0x48_u64, any::<u8>(), access(), 0..8), 0..300),
    ) {
        let guest = guest();
        let driver = Virtio::start(&guest, slot, queue);
        for (page, offset, register, mut data, kind) in accesses {
            let address = driver.common + 0x1000 * page + offset;
            match kind {
                0 => guest.write_config(slot, register, &data),
                1 => drop(guest.read_config::<4>(slot, register)),
                2 => guest.board.read_memory(address, &mut data),
                _ => guest.store(address, &data),
            }
            guest.run_devices();
        }
        prop_assert!(recovers(&guest));
    }

    #[test]
    fn any_ring_addresses(size in prop_oneof![select(&[1, 16, 256][..]), any::<u16>()], areas in vec(buffer(), 3), junk in vec(byte(), 256)) {
        let guest = guest();
        let driver = Virtio::start(&guest, DISK_SLOT, 0);
        guest.put(FREE, &junk);
        let set = |offset, bytes: &[u8]| guest.store(driver.common + offset, bytes);
        set(Virtio::STATUS, &[0]);
        set(0x0c, &[0, 0, 0, 0x30]);
        set(0x08, &[1, 0, 0, 0]);
        set(0x0c, &[1, 0, 0, 0]);
        set(0x18, &size.to_le_bytes());
        set(0x1c, &[1, 0]);
        for (offset, (address, _)) in (0x20..).step_by(8).zip(areas) {
            set(offset, &address.to_le_bytes());
        }
        set(Virtio::STATUS, &[0x0f]);
        guest.run_devices();
        prop_assert!(recovers(&guest));
    }

    #[test]
    fn any_descriptors(rounds in vec((
        queue(),
        vec((buffer(), select(&[0_u16, 1, 1, 1, 2, 2, 3, 3, 4, 7][..]), prop::option::weighted(0.1, 0..2 * RING_SIZE)), 1..6),
        vec(byte(), 160),
    ), 1..30)) {
        let guest = guest();
        for ((slot, queue), descriptors, contents) in rounds {
            let mut driver = Virtio::start(&guest, slot, queue);
            guest.put(FREE, &contents);
            for (index, (buffer, flags, next)) in (0..).zip(descriptors) {
                driver.put_descriptor(&guest, index, buffer, flags, next.unwrap_or(index + 1));
            }
            driver.offer(&guest);
            guest.run_devices();
        }
        prop_assert!(recovers(&guest));
    }

    #[test]
    fn any_gpu_commands_give_frames_within_the_picture(commands in vec((
        prop_oneof![4 => 0x100..0x10b_u32, 1 => 0x300..0x302_u32],
        vec(word(), 0..10),
    ), 0..200)) {
        let guest = guest();
        let mut drivers = Virtio::start_all(&guest, GPU_SLOT, [0, 1]);
        drivers[0].show_picture(&guest, 64, 64);
        for (command, body) in commands {
            drivers[usize::from(command >= 0x300)].call_gpu(&guest, command, &body);
            let Some(frame) = crate::gpu::screen(&guest).take_frame() else { continue };
            for area in frame.areas {
                prop_assert!(area.is_within(frame.size));
                area.bands().take(2).for_each(|band| drop(crate::gpu::pixels(&guest, band)));
            }
        }
        prop_assert!(recovers(&guest));
    }

    #[test]
    fn any_sound_requests(requests in vec((0..3_usize, 0x100..0x107_u32, vec(word(), 0..7)), 0..200)) {
        let guest = guest();
        let mut drivers = Virtio::start_all(&guest, SOUND_SLOT, [0, 2, 3]);
        for (queue, command, body) in requests {
            let head = if queue == 0 { command } else { command % 2 };
            drivers[queue].command::<12>(&guest, &[&[head, command % 2][..1 + body.len() % 2], &body].concat());
        }
        prop_assert!(recovers(&guest));
    }

    #[test]
    fn any_scsi_command_is_answered(fields in vec(byte(), 31), room in 0..5000_u32) {
        let guest = guest();
        let mut driver = Virtio::start(&guest, CDROM_SLOT, 2);
        guest.put(FREE, &[1]);
        guest.put(FREE + 20, &fields);
        for opcode in 0..=255 {
            guest.put(FREE + 19, &[opcode]);
            let used = driver.call(&guest, &[(FREE, 51, false), (2 * FREE, 108 + room, true)]);
            prop_assert!(used.is_some_and(|used| (108..=108 + room).contains(&used)));
        }
    }
}
