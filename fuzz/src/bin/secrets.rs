//! The files of `--token` and of `--net wireguard`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _refused = lacuna_net::tunnel::TunnelConfig::parse(bytes);
    let _refused = lacuna_token::KeyFile::parse(bytes).and_then(|file| file.unlock(b"words"));
});
