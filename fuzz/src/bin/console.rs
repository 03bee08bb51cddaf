//! The terminal's filter. No control string may pass, however the guest cuts it up.
#![no_main]

use lacuna_monitor::console::EscapeFilter;

const STRINGS: &[u8] = b"]PX^_k";

libfuzzer_sys::fuzz_target!(|pieces: Vec<&[u8]>| {
    let mut filter = EscapeFilter::default();
    let shown = Vec::from_iter(pieces.into_iter().flat_map(|piece| filter.apply(piece)));
    let mut after_escapes = shown.split(|byte| *byte == 0x1b).skip(1);
    assert!(after_escapes.all(|rest| {
        rest.first().is_some_and(|it| !it.is_ascii_control() && !STRINGS.contains(it))
    }));
    assert!(!String::from_utf8_lossy(&shown).contains(|it| ('\u{80}'..='\u{9f}').contains(&it)));
});
