//! What a guest may ask of each kind of key.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::sync::LazyLock;

use lacuna_base::frame;
use lacuna_fuzz::folder_with;
use lacuna_protocol::token::{TokenReply, TokenRequest};
use lacuna_token::{KeyFile, TokenKey};

static KEYS: LazyLock<[TokenKey; 3]> = LazyLock::new(|| {
    let folder = folder_with(
        "for kind in 'rsa -b 2048' ecdsa ed25519; do ssh-keygen -q -t $kind -N '' -f ${kind% -*}; done",
    );
    let read = |name| std::fs::read(folder.path().join(name)).unwrap();
    ["rsa", "ecdsa", "ed25519"]
        .map(|name| KeyFile::parse(&read(name)).unwrap().unlock(b"").unwrap())
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let message = [&u32::try_from(body.len()).unwrap().to_le_bytes()[..], body].concat();
    let Ok(TokenRequest::Use(usage)) = frame::decode(&message) else { return };
    for key in &*KEYS {
        if let TokenReply::Output(output) = key.perform(&usage.scheme, &usage.input) {
            assert!(output.len() <= key.public().output_len());
        }
    }
});
