//! Checkpoints that earlier code wrote, with every device at work. They must keep restoring.
//!
//! A stored sample is never made again. A new format gets a file beside the others, from
//! `SAMPLE=FILE cargo test --test devices -- --ignored write_a_sample`. The vCPU and the warden's facts in it are
//! those of `version-1.checkpoint`, so only a board can restore it.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::fs::File;

use lacuna_devices::GuestMemory;
use lacuna_devices::layout::*;
use lacuna_devices::state::BoardState;
use lacuna_devices::virtio::{VirtioBlock, VsockPackets};
use lacuna_erase::to_usize;
use lacuna_protocol::desktop::PointerEvent;
use lacuna_test_driver::{FREE, Guest, RAM, Virtio};
use lacuna_vmm::checkpoint::{Manifest, Writer};
use vm_memory::{Bytes, GuestAddress};

use crate::gpu::{pixels, rect, screen};
use crate::xhci::driver as usb;
use crate::{READ, asserted, disk, plug_all, sound};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/checkpoints/stored");
const BUFFER: u64 = 2 * FREE;
const SAMPLES: u64 = 3 * FREE;
/// Here the guest has noted what it read in each slot's configuration space.
const NOTED_CONFIG: u64 = 4 * FREE;
const FLASH: u64 = 0xffc0_0000;
const DISKS: [u8; 4] = [DISK_SLOT, DISK_SLOTS[1], SEED_SLOT, AGENTS_DISK_SLOT];
const MESSAGE: (u64, u32) = (0xfee0_0000, 0x31);
const KEY_A: u16 = 30;

/// A board with every device, and the host's ends of some.
struct Sample {
    guest: Guest,
    speaker: sound::Host,
    agent: VsockPackets,
    flash: GuestMemory,
}

impl Sample {
    fn new() -> Self {
        let speaker = sound::Host::default();
        let [device, agent] = VsockPackets::pair().unwrap();
        let flash = GuestMemory::from_ranges(&[(GuestAddress(FLASH), 0x2000)]).unwrap();
        let mut guest = Guest::new(|board| {
            board.plug_flash(flash.clone())?;
            board.plug_virtio("disk1", DISK_SLOTS[1], VirtioBlock::new(disk(), 1))?;
            plug_all(board, speaker.clone(), device)
        });
        // The USB driver has the first megabyte.
        guest.first_ring = 8 * FREE;
        Self { guest, speaker, agent, flash }
    }
}

fn config_spaces(guest: &Guest) -> Vec<u8> {
    let of_slot = |slot| (0..=255).step_by(4).flat_map(move |at| guest.read_config::<4>(slot, at));
    (0..PCI_SLOTS).flat_map(of_slot).collect()
}

fn read_disc(guest: &Guest, driver: &mut Virtio) -> Option<u32> {
    guest.put(BUFFER, &[&[1, 0, 0x40][..], &[0; 16], &[0x08, 0, 0, 3, 1], &[0; 27]].concat());
    driver.call(guest, &[(BUFFER, 51, false), (BUFFER + 0x100, 108 + 2048, true)])
}

/// Leaves each device in a state that a reset would not give it.
fn put_to_work(Sample { guest, agent, .. }: Sample) -> Guest {
    let guest = usb::Driver::start(guest).guest;
    for slot in DISKS {
        let mut disk = Virtio::start(&guest, slot, 0);
        (0..3).for_each(|_| _ = disk.call_block(&guest, READ, 1, &[(BUFFER, 512, true)]));
    }
    read_disc(&guest, &mut Virtio::start(&guest, CDROM_SLOT, 2)).unwrap();
    Virtio::start(&guest, FILES_SLOT, 1).command::<1>(&guest, &[7]).unwrap();

    // The generator's vector is masked, and has an interrupt pending.
    let mut rng = Virtio::start(&guest, RNG_SLOT, 0);
    guest.write_config(RNG_SLOT, guest.capabilities(RNG_SLOT)[&(0x11, 0)] + 3, &[0x80]);
    guest.store(rng.common + 0x4010, &MESSAGE.0.to_le_bytes());
    guest.store(rng.common + 0x4018, &MESSAGE.1.to_le_bytes());
    rng.call(&guest, &[(BUFFER, 8, true)]).unwrap();

    let [mut gpu, mut cursor] = Virtio::start_all(&guest, GPU_SLOT, [0, 1]);
    guest.put(FREE, &Vec::from_iter((0..100).flat_map(|number| [number; 4])));
    gpu.show_picture(&guest, 10, 10);
    gpu.call_gpu(&guest, 0x101, &[2, 2, 64, 64]);
    gpu.call_gpu(&guest, 0x106, &[2, 1, 1 << 20, 0, 16384, 0]);
    cursor.call_gpu(&guest, 0x300, &[0, 5, 6, 0, 2, 0, 0, 0]);
    let mut tablet = Virtio::start(&guest, TABLET_SLOT, 0);
    guest.board.seat().unwrap().point(PointerEvent::Move { x: 1, y: 2 });
    (0..3).for_each(|_| _ = tablet.call(&guest, &[(BUFFER, 8, true)]).unwrap());

    // Half of a buffer has been played.
    let [mut control, mut playback] = Virtio::start_all(&guest, SOUND_SLOT, [0, 2]);
    for command in [&[0x101, 0, 1 << 20, 4096, 0, 0x07_05_02][..], &[0x102, 0], &[0x104, 0]] {
        assert_eq!(control.command(&guest, command), Some([0x8000]));
    }
    guest.put(SAMPLES, &[[0; 4].as_slice(), &[1; 1024], &[2; 1024]].concat());
    assert_eq!(playback.call(&guest, &[(SAMPLES, 2052, false), (SAMPLES + 0x1000, 8, true)]), None);

    // The card's BAR has moved above 4 GiB, and its driver takes partial checksums.
    guest.write_config(NETWORK_SLOT, 0x14, &[8, 0, 0, 0]);
    let [mut receive, mut transmit] = Virtio::start_with(&guest, NETWORK_SLOT, [0, 1], 1 << 1);
    transmit.call(&guest, &[(SAMPLES + 0x2000, 72, false)]).unwrap();
    receive.call(&guest, &[(BUFFER, 100, true)]).unwrap();

    let [mut receive, _, mut events] = Virtio::start_all(&guest, VSOCK_SLOT, [0, 1, 2]);
    agent.send([&[0; 30][..], &[2], &[0; 13]].concat());
    receive.call(&guest, &[(BUFFER, 100, true)]).unwrap();
    events.submit(&guest, &[(SAMPLES + 0x3000, 4, true)]);

    let [_, _, mut reports] = Virtio::start_all(&guest, BALLOON_SLOT, [0, 1, 2]);
    guest.store(reports.config + 12, &[0xaa; 4]);
    reports.call(&guest, &[(BUFFER, 0x1000, true)]).unwrap();

    guest.output(SERIAL_PORT + 7, &[0x5a]);
    guest.board.serial().receive(b"ok");
    guest.output(RTC_PORT, &[0x40]);
    guest.output(RTC_PORT + 1, &[0x77]);
    guest.output(PM_EVENT_PORT + 2, &[0x20, 0x01]);
    guest.output(FW_CFG_PORT, &[0x20, 0]);
    guest.input::<3>(FW_CFG_PORT + 1);
    guest.board.seat().unwrap().key(KEY_A, true);
    guest.store(FLASH, &[0x10]);
    guest.output(GPE_ENABLE_PORT, &[1 << HOTPLUG_GPE]);
    guest.board.hotplug().announce_arrival(ASSIGNED_SLOTS.start);
    guest.write_config(1, 0x3c, &[9]);

    guest.put(NOTED_CONFIG, &config_spaces(&guest));
    guest.read_config::<4>(DISK_SLOT, 0);
    guest
}

#[test]
#[ignore = "it writes a file, and is run once for each format"]
fn write_a_sample() {
    let guest = put_to_work(Sample::new());
    guest.board.pause();
    let first = Manifest::read(&File::open(format!("{FOLDER}/version-1.checkpoint")).unwrap());
    let Manifest { facts, mut machine, .. } = first.unwrap();
    machine.board = guest.board.save().unwrap();
    let mut writer =
        Writer::new(File::create_new(std::env::var("SAMPLE").unwrap()).unwrap()).unwrap();
    let mut ram = vec![0; to_usize(RAM)];
    guest.memory.read_slice(&mut ram, GuestAddress(0)).unwrap();
    writer.add_unless_zeros(0, &ram).unwrap();
    let ram = writer.end_section();
    writer.finish(facts, machine, ram, Vec::new()).unwrap();
}

fn restore(name: &str) -> Sample {
    let file = File::open(format!("{FOLDER}/{name}")).unwrap();
    let manifest = Manifest::read(&file).unwrap();
    assert!(manifest.machine.has_agent());
    let sample = Sample::new();
    let guest = &sample.guest;
    manifest
        .ram
        .read(&file, |at, bytes| Ok(guest.memory.write_slice(bytes, GuestAddress(at))?))
        .unwrap();
    guest.board.pause();
    guest.board.restore(&manifest.machine.board).unwrap();
    guest.board.after_restore();
    guest.board.resume();
    sample
}

fn check_platform(Sample { guest, flash, .. }: &Sample) {
    assert_eq!(guest.input(PCI_CONFIG_PORT + 4), [0xf4, 0x1a, 0x42, 0x10], "the disk is selected");
    assert_eq!([7, 0, 0].map(|at| guest.input::<1>(SERIAL_PORT + at)[0]), *b"\x5aok");
    assert_eq!(guest.input(RTC_PORT + 1), [0x77]);
    assert_eq!(guest.input(PM_EVENT_PORT + 2), [0x20, 0x01]);
    assert_eq!(guest.input(FW_CFG_PORT + 1), *b"tents");
    let keys = [(); 2].map(|()| guest.input::<1>(KEYBOARD_DATA_PORT)[0]);
    assert_eq!(keys, [0x1e, 0x9e], "the key that was down is released");
    guest.store(FLASH + 1, &[0x42]);
    assert_eq!(flash.read_obj::<u8>(GuestAddress(FLASH + 1)).unwrap(), 0x42);
    assert!(asserted(guest, SCI_LINE));
    assert_eq!(u32::from_le_bytes(guest.input(ARRIVED_PORT)), 1 << ASSIGNED_SLOTS.start);
}

fn check_pci(guest: &Guest) {
    // A restore raises interrupts, which the status register shows.
    let without_status = |mut spaces: Vec<u8>| {
        spaces.chunks_mut(256).for_each(|space| space[6] &= !0x08);
        // The ISA bridge's routes to the PIC are fixed, and older boards did not show them.
        spaces[256 + 0x60..][..4].fill(0);
        spaces
    };
    let noted = guest.get::<{ 256 * PCI_SLOTS as usize }>(NOTED_CONFIG);
    assert!(without_status(config_spaces(guest)) == without_status(noted.into()));
    assert!(guest.board.has_system() && guest.recorder.messages.lock().is_empty());
    guest.store(first_bar_address(RNG_SLOT) + 0x401c, &[0; 4]);
    assert_eq!(*guest.recorder.messages.lock(), [MESSAGE]);
}

fn check_virtio(Sample { guest, speaker, agent, .. }: &Sample) {
    let find = |slot, queue| Virtio::find(guest, slot, queue);
    guest.run_devices();
    assert_eq!(speaker.played(), [2; 1024]);
    assert_eq!(find(SOUND_SLOT, 2).used(guest), Some(8));
    assert_eq!(find(SOUND_SLOT, 0).command(guest, &[0x105, 0]), Some([0x8000]));

    for slot in DISKS {
        assert_eq!(
            find(slot, 0).call_block(guest, READ, slot.into(), &[(BUFFER, 512, true)]),
            Some(0)
        );
        assert_eq!(guest.get(BUFFER), [slot]);
    }
    assert_eq!(read_disc(guest, &mut find(CDROM_SLOT, 2)), Some(108 + 2048));
    assert_eq!(find(FILES_SLOT, 1).command(guest, &[8]), Some([8]));
    assert_eq!(find(RNG_SLOT, 0).call(guest, &[(BUFFER, 8, true)]), Some(8));

    let frame = screen(guest).take_frame().unwrap();
    assert_eq!((frame.areas, frame.cursor), (vec![rect(0, 0, 10, 10)], Some([5, 6])));
    assert_eq!(pixels(guest, rect(9, 9, 1, 1)), [99; 4]);
    assert_eq!(find(GPU_SLOT, 0).call_gpu(guest, 0x102, &[2, 0]), 0x1100, "resource 2 exists");
    guest.board.seat().unwrap().point(PointerEvent::Move { x: 3, y: 4 });
    assert_eq!(find(TABLET_SLOT, 0).call(guest, &[(BUFFER, 8, true)]), Some(8));
    assert_eq!(guest.get(BUFFER), [3, 0, 0, 0, 3]);

    let mut transmit = find(NETWORK_SLOT, 1);
    assert!(
        transmit.doorbell > 8 << 32 && guest.recorder.doorbells.lock().contains(&transmit.doorbell)
    );
    assert_eq!(transmit.call(guest, &[(SAMPLES + 0x2000, 72, false)]), Some(0));
    assert_eq!(find(NETWORK_SLOT, 0).call(guest, &[(BUFFER, 100, true)]), Some(72));
    assert_eq!(guest.get(BUFFER + 12), [1, 0, 0], "the back end knows the driver's features");

    assert_eq!(
        find(VSOCK_SLOT, 2).used(guest),
        Some(4),
        "the guest hears that its streams are gone"
    );
    agent.send(vec![0; VsockPackets::HEADER]);
    assert_eq!(find(VSOCK_SLOT, 0).call(guest, &[(BUFFER, 100, true)]), Some(44));

    let mut reports = find(BALLOON_SLOT, 2);
    assert_eq!(guest.load(reports.config + 12), [0xaa; 4]);
    assert_eq!(reports.call(guest, &[(BUFFER, 0x1000, true)]), Some(0));
}

fn check_usb(guest: Guest) {
    const DISABLE_SLOT: u32 = 10;
    let mut driver = usb::Driver::find(guest);
    assert_eq!(
        driver.get(0x440 + 16 * u64::from(driver.port - 1)) & 0x2_0001,
        0x2_0000,
        "unplugged"
    );
    assert_eq!(driver.command(DISABLE_SLOT, 0, 0), usb::SUCCESS);
}

#[test]
fn every_device_of_a_stored_checkpoint_goes_on_working() {
    for name in ["devices-1.checkpoint", "devices-2.checkpoint"] {
        let sample = restore(name);
        check_platform(&sample);
        check_pci(&sample.guest);
        check_virtio(&sample);
        check_usb(sample.guest);
    }
}

/// Each byte of each device's state gets a few other values.
#[test]
fn a_changed_state_is_refused_or_gives_a_board_that_does_not_panic() {
    let Sample { guest, .. } = restore("devices-1.checkpoint");
    let file = File::open(format!("{FOLDER}/devices-1.checkpoint")).unwrap();
    let mut refusals = 0;
    for (name, device) in Manifest::read(&file).unwrap().machine.board.devices {
        // The rest of xHCI's state only repeats its empty ports.
        for (at, flip) in
            (0..device.data.0.len().min(1200)).zip([0x01, 0x17, 0x80].into_iter().cycle())
        {
            let mut changed = device.clone();
            changed.data.0[at] ^= flip;
            let devices = [(name.clone(), changed)].into();
            refusals +=
                u32::from(guest.board.restore(&BoardState { config_address: 0, devices }).is_err());
            guest.run_devices();
            let areas = screen(&guest).take_frame().into_iter().flat_map(|frame| frame.areas);
            areas.for_each(|area| drop(pixels(&guest, area)));
        }
    }
    assert!(refusals > 1000);
}
