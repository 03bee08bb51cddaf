//! What a hostile renderer sends the writer of a safe copy, or the host as a print job. No page may pass whose size is beyond the limits.
#![no_main]

use lacuna_protocol::guest::safe_copy::{MAX_SIDE, Opening, PageHeader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _refused = lacuna_files::printing::write_pdf(bytes, std::io::sink());
    let mut stream = bytes;
    while Opening::receive(&mut stream).is_ok_and(|it| it == Opening::NeedsPassword) {}
    while let Ok(header) = PageHeader::receive(&mut stream) {
        let pixels = header.map_or(3, PageHeader::bytes);
        assert!((3..=3 * u64::from(MAX_SIDE).pow(2)).contains(&pixels));
    }
});
