//! An image of any format, which is also each file that it names.
#![no_main]

use lacuna_fuzz::file;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut files = [file(&[7; 5000]), file(bytes)].into_iter().rev();
    let mut backing = |_: &[u8]| files.next().ok_or(std::io::ErrorKind::NotFound.into());
    let Ok(mut disk) = lacuna_disk::open(file(bytes), &mut backing) else { return };
    let size = disk.size();
    for offset in [0, 700, 40_000, size / 2, size.saturating_sub(900)] {
        let _damaged = disk.read_at(offset, &mut [0; 40_000]);
    }
});
