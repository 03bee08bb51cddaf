//! The parts of rustls's provider that draw random numbers, which here come from the kernel. AWS-LC's
//! generator looks at files, which the monitor may not, and would be one more secret to keep.

use std::io;

use aws_lc_rs::agreement::{PrivateKey, PublicKey, UnparsedPublicKey, X25519, agree};
use rustix::rand::{GetRandomFlags, getrandom};
use rustls::crypto::{
    ActiveKeyExchange, GetRandomFailed, SecureRandom, SharedSecret, SupportedKxGroup,
};
use rustls::{Error, NamedGroup, PeerMisbehaved};

use zeroize::Zeroizing;

pub type KeyBytes = Zeroizing<[u8; 32]>;

pub fn random_key() -> io::Result<KeyBytes> {
    let mut bytes = KeyBytes::default();
    // The kernel never cuts short a request of up to 256 bytes.
    getrandom(&mut *bytes, GetRandomFlags::empty())?;
    Ok(bytes)
}

#[derive(Debug)]
pub struct Kernel;

impl SecureRandom for Kernel {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        let wanted = bytes.len();
        (getrandom(bytes, GetRandomFlags::empty()) == Ok(wanted))
            .then_some(())
            .ok_or(GetRandomFailed)
    }
}

impl SupportedKxGroup for Kernel {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = random_key().map_err(|_| GetRandomFailed)?;
        let private =
            PrivateKey::from_private_key(&X25519, &*secret).map_err(|_| GetRandomFailed)?;
        let public = private.compute_public_key().map_err(|_| GetRandomFailed)?;
        Ok(Box::new(Exchange { private, public }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

struct Exchange {
    private: PrivateKey,
    public: PublicKey,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let (peer, refusal) =
            (UnparsedPublicKey::new(&X25519, peer), PeerMisbehaved::InvalidKeyShare);
        agree(&self.private, peer, refusal.into(), |secret| Ok(secret.into()))
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_ref()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}
