use std::sync::mpsc;
use std::time::Duration;

use lacuna_devices::layout::DISK_SLOT;
use lacuna_devices::virtio::VirtioBlock;
use lacuna_disk::Disk;
use lacuna_test_driver::{FREE, Guest, Virtio};

use crate::{BAD_OFFSET, READ, WRITE, guest};

fn started() -> (Guest, Virtio) {
    let guest = guest();
    let driver = Virtio::start(&guest, DISK_SLOT, 0);
    (guest, driver)
}

#[test]
fn the_capacity_is_in_sectors() {
    let (guest, driver) = started();
    assert_eq!(u64::from_le_bytes(guest.load(driver.config)), 2048);
}

#[test]
fn a_read_fills_segments_that_split_sectors() {
    let (guest, mut driver) = started();
    let segments = [(FREE, 511, true), (FREE + 4096, 513, true)];
    assert_eq!(driver.call_block(&guest, READ, 7, &segments), Some(0));
    assert_eq!(guest.get(FREE + 510), [7, 0]);
    assert_eq!(guest.get(FREE + 4096), [7, 8, 8]);
    assert_eq!(driver.used(&guest), Some(1025));
}

#[test]
fn a_write_larger_than_the_bounce_buffer_reads_back() {
    const LEN: u32 = 300 << 10;
    let (guest, mut driver) = started();
    let data: Vec<u8> = (0..251).cycle().take(LEN as usize).collect();
    guest.put(FREE, &data);
    assert_eq!(driver.call_block(&guest, WRITE, 3, &[(FREE, LEN, false)]), Some(0));
    assert_eq!(driver.call_block(&guest, READ, 3, &[(2 * FREE, LEN, true)]), Some(0));
    assert!(guest.get::<{ LEN as usize }>(2 * FREE) == *data);
}

#[test]
fn transfers_outside_the_disk_or_of_part_of_a_sector_fail() {
    let (guest, mut driver) = started();
    for (sector, len) in [(2047, 1024), (u64::MAX, 512), (1 << 55, 512), (0, 100)] {
        assert_eq!(driver.call_block(&guest, READ, sector, &[(FREE, len, true)]), Some(1));
        assert_eq!(driver.call_block(&guest, WRITE, sector, &[(FREE, len, false)]), Some(1));
    }
}

#[test]
fn a_back_end_error_fails_one_request() {
    let (guest, mut driver) = started();
    assert_eq!(driver.call_block(&guest, READ, BAD_OFFSET / 512, &[(FREE, 512, true)]), Some(1));
    assert_eq!(driver.call_block(&guest, READ, 0, &[(FREE, 512, true)]), Some(0));
}

#[test]
fn a_flush_succeeds_and_an_unknown_request_is_unsupported() {
    let (guest, mut driver) = started();
    assert_eq!(driver.call_block(&guest, 4, 0, &[]), Some(0));
    assert_eq!(driver.call_block(&guest, 99, 0, &[]), Some(2));
}

/// Reports each read, and takes a while over it.
struct SlowDisk(mpsc::Sender<()>);

impl Disk for SlowDisk {
    fn size(&self) -> u64 {
        1 << 40
    }

    fn read_at(&mut self, _: u64, _: &mut [u8]) -> lacuna_disk::Result<()> {
        let _ = self.0.send(()).map(|()| std::thread::sleep(Duration::from_millis(100)));
        Ok(())
    }
}

#[test]
fn a_pause_cuts_a_huge_request_short_and_it_is_served_whole_afterwards() {
    let (reports, reads) = mpsc::channel();
    let guest = Guest::with_virtio(DISK_SLOT, VirtioBlock::new(Box::new(SlowDisk(reports)), 0));
    let mut driver = Virtio::start(&guest, DISK_SLOT, 0);
    driver.submit_block(&guest, READ, 0, &[(FREE, 16 << 20, true); 8]);
    std::thread::scope(|scope| {
        scope.spawn(|| guest.run_devices());
        reads.recv().unwrap();
        guest.board.pause();
    });
    assert_eq!(driver.used(&guest), None);
    drop(reads);
    guest.board.resume();
    guest.run_devices();
    assert_eq!(
        (driver.block_status(&guest), driver.used(&guest)),
        (Some(0), Some((128 << 20) + 1))
    );
}

/// Reports each write, and has no space for as many as it starts with.
struct FullDisk(usize, mpsc::Sender<Option<u8>>);

impl Disk for FullDisk {
    fn size(&self) -> u64 {
        1 << 20
    }

    fn read_at(&mut self, _: u64, _: &mut [u8]) -> lacuna_disk::Result<()> {
        Ok(())
    }

    fn write_at(&mut self, _: u64, data: &[u8]) -> lacuna_disk::Result<()> {
        let has_space = self.0 == 0;
        self.0 = self.0.saturating_sub(1);
        let _unheard = self.1.send(has_space.then_some(data[0]));
        has_space.then_some(()).ok_or(lacuna_disk::DiskError::NoSpace)
    }
}

#[test]
fn a_write_without_space_is_tried_again_unasked_and_does_not_hold_up_the_end() {
    for (failures, last, used) in [(3, Some(7), Some(1)), (usize::MAX, None, None)] {
        let (reports, writes) = mpsc::channel();
        let disk = Box::new(FullDisk(failures, reports));
        let guest = Guest::with_virtio(DISK_SLOT, VirtioBlock::new(disk, 0));
        let mut driver = Virtio::start(&guest, DISK_SLOT, 0);
        guest.put(FREE, &[7; 512]);
        driver.submit_block(&guest, WRITE, 0, &[(FREE, 512, false)]);
        let tries: Vec<_> = guest.with_workers(|| writes.iter().take(4).collect());
        assert_eq!((&tries[..], driver.used(&guest)), (&[None, None, None, last][..], used));
    }
}
