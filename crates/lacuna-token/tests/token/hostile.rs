use std::sync::LazyLock;

use lacuna_guest::token::{Hash, Scheme, TokenRefusal, TokenReply};
use lacuna_token::TokenKey;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::{Folder, MAKE_KEYS, open};

const FILES: [&str; 6] = ["rsa", "ec", "ed", "ssh-rsa", "ssh-ecdsa", "ssh-ed25519"];

static KEYS: LazyLock<[(Vec<u8>, TokenKey); 6]> = LazyLock::new(|| {
    let folder = Folder::with(&format!(
        "{MAKE_KEYS}; for kind in 'rsa -b 2049' ecdsa ed25519; do ssh-keygen -q -t $kind -N '' -f ssh-${{kind%% *}}; done"
    ));
    FILES.map(|name| (folder.read(name), folder.key(name).unwrap()))
});

fn hash() -> impl Strategy<Value = Hash> {
    select(&[Hash::Sha1, Hash::Sha224, Hash::Sha256, Hash::Sha384, Hash::Sha512][..])
}

#[test]
fn rsa_signs_no_block_that_the_guest_has_chosen_freely() {
    let sign = |len| KEYS[0].1.perform(&Scheme::Pkcs1, &vec![1; len]).into_output().err();
    assert_eq!(
        [83, 84, 256].map(sign),
        [None, Some(TokenRefusal::Unfit), Some(TokenRefusal::Unfit)]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: prop::test_runner::RngSeed::Fixed(10), ..ProptestConfig::default() })]

    #[test]
    fn a_signature_is_made_or_unfit_and_a_bad_ciphertext_fails_in_one_way(
        key in 0..FILES.len(),
        (kind, hash, mask) in (0..5_usize, hash(), hash()),
        salt in prop_oneof![185..240_u16, any::<u16>()],
        label: Vec<u8>,
        len in select(&[0, 1, 20, 28, 32, 48, 64, 65, 255, 256, 257][..]),
        byte: u8,
    ) {
        let (pss, oaep) = (Scheme::Pss { hash, mask, salt }, Scheme::Oaep { hash, mask, label });
        let (key, scheme) = (&KEYS[key].1, [Scheme::Pkcs1, Scheme::Ecdsa, Scheme::Eddsa, pss, oaep][kind].clone());
        match key.perform(&scheme, &vec![byte; len]) {
            TokenReply::Output(output) => prop_assert!(output.len() == key.public().output_len() && !matches!(scheme, Scheme::Oaep { .. }), "an output"),
            TokenReply::Refused(TokenRefusal::Failed) => prop_assert!(matches!(scheme, Scheme::Oaep { .. }), "a failure"),
            reply => prop_assert!(reply == TokenReply::Refused(TokenRefusal::Unfit)),
        }
    }

    /// Ed25519 in PEM is a bare seed, with nothing to check it against.
    #[test]
    fn a_changed_letter_never_gives_another_key(file in select(&[0, 1, 3, 4, 5][..]), place: Index, letter in b'+'..=b'z') {
        let (mut text, key) = (KEYS[file].0.clone(), &KEYS[file].1);
        *place.get_mut(&mut text) = letter;
        prop_assert!(open(&text).ok().is_none_or(|it| it.public() == key.public()));
    }
}
