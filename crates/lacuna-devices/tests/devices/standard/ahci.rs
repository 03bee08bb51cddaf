use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lacuna_devices::layout::{DISK_SLOT, pci_line, pic_line};
use lacuna_disk::{Disk, DiskError};
use lacuna_test_driver::{FREE, Guest};

use super::{AHCI, Backends, get, guest, guest_with, restored, set, set_address};
use crate::{BAD_OFFSET, asserted, disk};

const DISK: u64 = AHCI + 0x100;
const CDROM: u64 = AHCI + 0x180;
const IS: u64 = 0x10;
const CMD: u64 = 0x18;
const TFD: u64 = 0x20;
const SACT: u64 = 0x34;
const CI: u64 = 0x38;
const LIST: u64 = 0x1000;
const RECEIVED: u64 = 0x2000;
const TABLE: u64 = 0x3000;
const DATA: u64 = 2 * FREE;
const TASK_FILE_ERROR: u32 = 1 << 30;

pub fn start(guest: &Guest) {
    set(guest, AHCI + 4, 2);
    for port in [DISK, CDROM] {
        set_address(guest, port, LIST);
        set_address(guest, port + 8, RECEIVED);
        set(guest, port + 0x14, u32::MAX);
        restart(guest, port);
    }
}

fn restart(guest: &Guest, port: u64) {
    set(guest, port + CMD, 0x10);
    set(guest, port + IS, u32::MAX);
    set(guest, port + CMD, 0x11);
}

fn fis(command: u8, sector: u64, count: u16) -> Vec<u8> {
    let ([a, b, c, d, e, f, ..], [low, high]) = (sector.to_le_bytes(), count.to_le_bytes());
    vec![0x27, 0x80, command, low, a, b, c, 0x40, d, e, f, high, low, high]
}

/// The data is in two regions, of which the first has two bytes.
fn issue(guest: &Guest, port: u64, slot: u64, command: &[u8], len: u64) {
    guest.put(TABLE, &[0; 0x80]);
    guest.put(TABLE, command);
    guest.put(
        TABLE + 0x80,
        [DATA, 1 << 32, DATA + 2, (len - 3) << 32].map(u64::to_le_bytes).as_flattened(),
    );
    guest.put(LIST + 32 * slot, [2 << 16 | 5, TABLE].map(u64::to_le_bytes).as_flattened());
    set(guest, port + CI, 1 << slot);
}

/// Returns how many bytes moved, unless it failed.
fn run(guest: &Guest, port: u64, command: &[u8], len: u64) -> Option<u32> {
    issue(guest, port, 0, command, len);
    guest.run_devices();
    (get(guest, port + CI) == 0).then(|| u32::from_le_bytes(guest.get(LIST + 4)))
}

fn packet(guest: &Guest, cdb: &[u8]) -> Option<u32> {
    let mut command = fis(0xa0, 0, 0);
    command.resize(0x40, 0);
    run(guest, CDROM, &[&command, cdb].concat(), 4096)
}

pub fn read_sector(guest: &Guest, sector: u64) -> Option<u8> {
    run(guest, DISK, &fis(0x25, sector, 1), 512).map(|_| guest.get::<1>(DATA + 511)[0])
}

fn started() -> Guest {
    let guest = guest();
    start(&guest);
    guest
}

#[test]
fn each_port_has_a_link_and_its_drives_signature() {
    let guest = guest();
    assert_eq!([get(&guest, AHCI) & 0x1f, get(&guest, AHCI + 0xc)], [1, 3]);
    let shown = [DISK, CDROM].map(|port| [0x24, 0x28, TFD].map(|it| get(&guest, port + it)));
    assert_eq!(shown, [[0x101, 0x133, 0x150], [0xeb14_0101, 0x133, 0x150]]);
}

#[test]
fn identify_has_the_size_a_checksum_and_the_pio_setup_that_ovmf_waits_for() {
    let guest = started();
    assert_eq!(run(&guest, DISK, &fis(0xec, 0, 0), 512), Some(512));
    let words: [u8; 512] = guest.get(DATA);
    assert_eq!(words.iter().fold(0_u8, |sum, it| sum.wrapping_add(*it)), 0);
    assert_eq!((&words[200..204], &words[54..60]), (&[0, 8, 0, 0][..], &b"aLucan"[..]));
    assert_eq!((guest.get(RECEIVED + 0x20), guest.get(RECEIVED + 0x2f)), ([0x5f], [0x50]));
    assert_eq!(get(&guest, DISK + IS), 3);
}

#[test]
fn a_write_is_read_back_by_each_kind_of_command_and_interrupts_on_both_lines() {
    let guest = started();
    guest.put(DATA, &[0xab; 1024]);
    assert_eq!(run(&guest, DISK, &fis(0xca, 9, 2), 1024), Some(1024));
    let lines = || [pci_line, pic_line].map(|line_of| asserted(&guest, line_of(DISK_SLOT)));
    assert_eq!((lines(), get(&guest, AHCI + 8)), ([true; 2], 1));
    set(&guest, DISK + IS, u32::MAX);
    assert_eq!(lines(), [false; 2]);
    for command in [0x20, 0x24, 0x25, 0x29, 0x60, 0xc4, 0xc8] {
        guest.put(DATA, &[0; 1024]);
        assert_eq!(run(&guest, DISK, &fis(command, 10, 2), 1024), Some(1024));
        assert_eq!(guest.get(DATA + 511), [0xab, 11], "{command:#x}");
    }
}

#[test]
fn a_failed_queued_command_stays_active_and_the_log_names_its_tag() {
    let guest = started();
    set(&guest, DISK + SACT, 1 << 7);
    issue(&guest, DISK, 7, &fis(0x60, BAD_OFFSET / 512, 1), 512);
    guest.run_devices();
    assert_eq!([SACT, CI].map(|it| get(&guest, DISK + it)), [1 << 7, 0]);
    assert_ne!(get(&guest, DISK + IS) & TASK_FILE_ERROR, 0);
    assert_eq!(read_sector(&guest, 1), None, "the port has halted");
    restart(&guest, DISK);
    assert_eq!((run(&guest, DISK, &fis(0x2f, 0x10, 1), 512), guest.get(DATA)), (Some(512), [7]));
}

#[test]
fn a_sector_past_the_end_or_too_small_a_buffer_is_an_error() {
    let guest = started();
    for (command, task_file) in [(fis(0x25, 2048, 1), 0x1051), (fis(0x25, 0, 2), 0x0451)] {
        assert_eq!((run(&guest, DISK, &command, 512), get(&guest, DISK + TFD)), (None, task_file));
        restart(&guest, DISK);
    }
}

/// Windows' storahci and the BSDs find the failed command by its slot, and wait for the engines to follow their bits.
#[test]
fn a_failure_names_its_slot_and_a_reset_of_the_link_clears_it() {
    const ENGINES: u32 = 3 << 14;
    let guest = started();
    issue(&guest, DISK, 3, &fis(0x25, 2048, 1), 512);
    guest.run_devices();
    let command = get(&guest, DISK + CMD);
    assert_eq!(
        [command >> 8 & 0x1f, command & ENGINES, get(&guest, DISK + CI)],
        [3, ENGINES, 1 << 3]
    );
    set(&guest, DISK + CMD, 1 << 3);
    assert_eq!(get(&guest, DISK + CMD) & (ENGINES | 1 << 3), 0);
    [1, 0].into_iter().for_each(|detection| set(&guest, DISK + 0x2c, detection));
    assert_eq!([get(&guest, DISK + 0x28), get(&guest, DISK + TFD) & 0x89], [0x133, 0]);
}

/// FreeBSD and OpenBSD reset each drive so, and then read its signature from the FIS.
#[test]
fn a_soft_reset_answers_with_the_signature() {
    let guest = started();
    assert_eq!(run(&guest, CDROM, &[0x27, 0], 4), Some(0));
    assert_eq!((guest.get(RECEIVED + 0x44), guest.get(RECEIVED + 0x4c)), ([1, 0x14, 0xeb], [1]));
}

#[test]
fn a_cd_rom_reads_and_keeps_a_failure_for_request_sense_over_a_restore() {
    let guest = started();
    assert_eq!(
        (packet(&guest, &[0x28, 0, 0, 0, 0, 1, 0, 0, 1]), guest.get(DATA)),
        (Some(2048), [4])
    );
    assert_eq!((packet(&guest, &[0xff]), get(&guest, CDROM + TFD)), (None, 0x5451));
    let copy = restored(&guest);
    restart(&copy, CDROM);
    assert_eq!((packet(&copy, &[3, 0, 0, 0, 18]), copy.get(DATA + 12)), (Some(18), [0x20]));
}

struct Filling(Box<dyn Disk>, Arc<AtomicBool>);

impl Disk for Filling {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> lacuna_disk::Result<()> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&mut self, offset: u64, data: &[u8]) -> lacuna_disk::Result<()> {
        if self.1.load(Ordering::Relaxed) {
            Err(DiskError::NoSpace)
        } else {
            self.0.write_at(offset, data)
        }
    }
}

#[test]
fn a_full_scratch_disk_holds_the_guest_and_loses_no_write() {
    let is_full = Arc::new(AtomicBool::new(true));
    let guest = guest_with(Backends {
        disk: Box::new(Filling(disk(), is_full.clone())),
        ..Backends::default()
    });
    start(&guest);
    guest.put(DATA, &[0xab; 512]);
    assert_eq!(run(&guest, DISK, &fis(0x35, 3, 1), 512), None);
    assert!(guest.board.disk_wait.holds_guest() && get(&guest, DISK + IS) == 0);
    is_full.store(false, Ordering::Relaxed);
    guest.run_devices();
    assert!(!guest.board.disk_wait.holds_guest());
    guest.put(DATA, &[0; 512]);
    assert_eq!(read_sector(&guest, 3), Some(0xab));
}
