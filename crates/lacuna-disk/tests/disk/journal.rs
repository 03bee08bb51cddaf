use lacuna_disk::{BLOCK, Disk, DiskError, DiskLayer, Journal, OverlayLimits, PaddedDisk};
use proptest::prelude::*;

use crate::seeded;

const SIZE: usize = 40 * BLOCK + 512;

fn zeros() -> Box<dyn Disk> {
    Box::new(PaddedDisk { image: None, size: SIZE as u64 })
}

fn contents(disk: &mut dyn Disk) -> Vec<u8> {
    let mut bytes = vec![1; SIZE];
    disk.read_at(0, &mut bytes).unwrap();
    bytes
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn each_frozen_layer_keeps_its_moment_while_the_journal_goes_on(
        steps in prop::collection::vec((0..SIZE, 0..6 * BLOCK, any::<u8>(), prop::bool::weighted(0.2)), 1..40),
    ) {
        let mut journal = Journal::new(zeros(), tempfile::tempfile().unwrap(), OverlayLimits::NONE);
        let (mut model, mut frozen) = (vec![0; SIZE], Vec::new());
        for (offset, len, byte, freezes) in steps {
            let written = &mut model[offset..SIZE.min(offset + len)];
            written.fill(byte);
            journal.write_at(offset as u64, written).unwrap();
            if freezes {
                let file = journal.file().try_clone().unwrap();
                frozen.push((DiskLayer::new(zeros(), file, journal.freeze()).unwrap(), model.clone()));
            }
        }
        prop_assert!(contents(&mut journal) == model);
        for (mut layer, then) in frozen {
            prop_assert!(contents(&mut layer) == then);
        }
    }
}

#[test]
fn a_full_journal_refuses_new_blocks_and_still_takes_those_that_it_has() {
    let limits = OverlayLimits { scratch_bytes: BLOCK as u64, ..OverlayLimits::NONE };
    let mut journal = Journal::new(zeros(), tempfile::tempfile().unwrap(), limits);
    journal.write_at(0, b"first").unwrap();
    assert!(matches!(journal.write_at(BLOCK as u64, b"more"), Err(DiskError::ScratchFull)));
    journal.write_at(0, b"again").unwrap();
    assert!(contents(&mut journal).starts_with(b"again"));
}
