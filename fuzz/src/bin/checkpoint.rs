//! A checkpoint's file. Its last sum is put right, or no change would get past that.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use lacuna_vmm::checkpoint::Manifest;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((rest, len)) = bytes.split_last_chunk::<16>().map(|(rest, end)| (rest, &end[..8]))
    else {
        return;
    };
    let start = rest.len().saturating_sub(usize::from_le_bytes(len.try_into().unwrap()));
    let sum = xxhash_rust::xxh64::xxh64(&rest[start..], 0).to_le_bytes();
    let file = lacuna_fuzz::file(&[rest, len, &sum].concat());
    let Ok(manifest) = Manifest::read(&file) else { return };
    for section in manifest.disks.iter().chain([&manifest.ram]) {
        let _damaged = section.read(&file, |_, _| Ok(()));
    }
});
