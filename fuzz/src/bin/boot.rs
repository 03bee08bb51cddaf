//! Partition tables, FAT and El Torito. A loader's path goes to the firmware.
#![no_main]

use lacuna_fuzz::Sparse;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for size in [bytes.len().next_multiple_of(512) as u64, 1 << 42] {
        let layout = lacuna_disk::boot::inspect(&mut Sparse(bytes.into(), size));
        let path = layout.ok().and_then(|layout| layout.uefi_loader);
        assert!(path.is_none_or(|path| path.starts_with(r"\EFI\") && path.len() < 32));
    }
});
