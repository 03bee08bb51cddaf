use std::fs::File;
use std::os::unix::fs::FileExt;

use lacuna_disk::{Disk, DiskError, Overlay, OverlayLimits};
use proptest::prelude::*;

use crate::{Folder, contents, numbered, seeded};

/// Not a whole number of blocks.
const SIZE: usize = 1_000_448;

fn overlay(limits: OverlayLimits) -> (Overlay, Folder) {
    let folder = Folder::new();
    folder.write("image", &numbered(SIZE));
    let scratch = File::create_new(folder.path("scratch")).unwrap();
    (Overlay::new(folder.open("image").unwrap(), scratch, limits).unwrap(), folder)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn it_behaves_as_an_array_of_bytes_and_leaves_the_image_alone(
        steps in prop::collection::vec((any::<bool>(), 0..SIZE, 0..200_000_usize, any::<bool>()), 1..40),
    ) {
        let (mut disk, folder) = overlay(OverlayLimits::NONE);
        let mut model = numbered(SIZE);
        for (fill, (write, start, len, aligned)) in (1..).zip(steps) {
            let (start, len) = if aligned { (start & !4095, len & !4095) } else { (start, len % 9000) };
            let range = start..SIZE.min(start + len);
            let mut bytes = vec![fill; range.len()];
            if write {
                disk.write_at(start as u64, &bytes).unwrap();
                model[range].copy_from_slice(&bytes);
            } else {
                disk.read_at(start as u64, &mut bytes).unwrap();
                prop_assert!(bytes == model[range]);
            }
        }
        prop_assert!(contents(&mut disk) == model);
        prop_assert!(folder.read("image") == numbered(SIZE));
    }
}

#[test]
fn the_scratch_file_shows_neither_data_nor_offsets() {
    let (mut disk, folder) = overlay(OverlayLimits::NONE);
    for offset in [200 * 4096, 3 * 4096] {
        disk.write_at(offset, &[b'x'; 4096]).unwrap();
    }
    let scratch = folder.read("scratch");
    assert_eq!(scratch.len(), 2 * 4096);
    assert_ne!(scratch[..4096], scratch[4096..]);
    assert!(!scratch.windows(8).any(|bytes| bytes == b"xxxxxxxx"));
}

#[test]
fn a_rewrite_of_the_same_data_changes_the_ciphertext_in_place() {
    let (mut disk, folder) = overlay(OverlayLimits::NONE);
    let [first, second] = [(); 2].map(|()| {
        disk.write_at(0, &[1; 4096]).unwrap();
        folder.read("scratch")
    });
    assert_eq!(first.len(), second.len());
    assert_ne!(first, second);
}

#[test]
fn changed_ciphertext_never_reaches_the_guest() {
    let (mut disk, folder) = overlay(OverlayLimits::NONE);
    disk.write_at(0, &[1; 4096]).unwrap();
    let flipped = [!folder.read("scratch")[9]];
    File::options()
        .write(true)
        .open(folder.path("scratch"))
        .unwrap()
        .write_all_at(&flipped, 9)
        .unwrap();
    assert!(matches!(disk.read_at(0, &mut [0; 512]), Err(DiskError::Cipher(_))));
}

#[test]
fn a_full_scratch_file_refuses_new_blocks_and_loses_nothing() {
    let (mut disk, _folder) = overlay(OverlayLimits { scratch_bytes: 8192, ..OverlayLimits::NONE });
    disk.write_at(0, &[1; 8192]).unwrap();
    assert!(matches!(disk.write_at(8192, &[2; 512]), Err(DiskError::ScratchFull)));
    disk.write_at(0, &[3; 512]).unwrap();
    let mut expected = numbered(SIZE);
    expected[..8192].fill(1);
    expected[..512].fill(3);
    assert!(contents(&mut disk) == expected);
}

#[test]
fn a_write_past_the_end_is_refused() {
    let (mut disk, _folder) = overlay(OverlayLimits::NONE);
    for offset in [SIZE as u64 - 511, u64::MAX] {
        assert!(matches!(disk.write_at(offset, &[0; 512]), Err(DiskError::OutOfRange)));
    }
}

#[test]
fn overlays_stack() {
    let (mut lower, folder) = overlay(OverlayLimits::NONE);
    lower.write_at(0, &[1; 1024]).unwrap();
    let frozen = folder.read("scratch");
    let mut upper =
        Overlay::new(Box::new(lower), tempfile::tempfile().unwrap(), OverlayLimits::NONE).unwrap();
    upper.write_at(512, &[2; 512]).unwrap();
    assert_eq!(contents(&mut upper)[511..513], [1, 2]);
    assert_eq!(folder.read("scratch"), frozen);
}

#[test]
fn scattered_writes_cannot_grow_the_map_past_its_limit() {
    let (mut disk, _folder) = overlay(OverlayLimits { map_bytes: 500, ..OverlayLimits::NONE });
    let mut write = |leaf: u64| disk.write_at(leaf << 18, &[1; 512]);
    assert!(matches!(
        [0, 1, 2, 0].map(&mut write),
        [Ok(()), Ok(()), Err(DiskError::MapFull), Ok(())]
    ));
}
