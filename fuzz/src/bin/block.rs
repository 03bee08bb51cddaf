//! virtio-blk, over the encrypted overlay.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use lacuna_devices::layout::DISK_SLOT;
use lacuna_devices::virtio::VirtioBlock;
use lacuna_disk::{Overlay, OverlayLimits};
use lacuna_fuzz::virtio::{Step, abuse};
use lacuna_fuzz::{Sparse, file};
use lacuna_test_driver::Guest;

/// Both are within a guest's reach.
const LIMITS: OverlayLimits = OverlayLimits { scratch_bytes: 256 << 10, map_bytes: 3 << 10 };

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<()>>| {
    // It ends within a block.
    let image = Box::new(Sparse(Vec::new(), (2 << 20) + 512));
    let disk = Box::new(Overlay::new(image, file(&[]), LIMITS).unwrap());
    abuse(Guest::with_virtio(DISK_SLOT, VirtioBlock::new(disk, 0)), DISK_SLOT, steps);
});
