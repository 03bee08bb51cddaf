//! A TLS 1.3 handshake gives the monitor and the desktop process their keys, and is then dropped.
//!
//! The warden makes the stream and hands out its two ends, so neither side has an identity to check.
//! What matters is that a recording of the stream is of no use once both are wiped.

use std::io::{self, Read, Write};
use std::sync::Arc;

use aws_lc_rs::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, sign};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, ServerConfig,
    ServerConnection, SignatureScheme,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::{CipherContext, Records};
use crate::randomness::{Kernel, KeyBytes, random_key};
use crate::{Opener, PixelContext, Sealer};

const PIXELS: &str = "EXPORTER-lacuna-pixels";
const TO_DESKTOP: &str = "EXPORTER-lacuna-to-desktop";
const TO_MONITOR: &str = "EXPORTER-lacuna-to-monitor";

pub struct MonitorKeys<Out, In> {
    pub pixels: PixelContext,
    pub sealer: Sealer<Out>,
    pub opener: Opener<In>,
}

pub struct DesktopKeys<Out, In> {
    /// For the renderer, which may be a GPU.
    pub pixels: Box<KeyBytes>,
    pub sealer: Sealer<Out>,
    pub opener: Opener<In>,
}

impl<Out: Serialize, In: DeserializeOwned> MonitorKeys<Out, In> {
    pub fn agree(stream: &mut (impl Read + Write)) -> io::Result<Self> {
        let tls = handshake(client().map_err(io::Error::other)?, stream)?;
        Ok(Self {
            pixels: PixelContext::with_key(|| export(&tls, PIXELS))?,
            sealer: Sealer::new(context(&tls, TO_DESKTOP)?),
            opener: Opener::new(context(&tls, TO_MONITOR)?),
        })
    }
}

impl<Out: Serialize, In: DeserializeOwned> DesktopKeys<Out, In> {
    pub fn agree(stream: &mut (impl Read + Write)) -> io::Result<Self> {
        let tls = handshake(server().map_err(io::Error::other)?, stream)?;
        Ok(Self {
            pixels: lacuna_erase::heap::make_key(|| export(&tls, PIXELS).map(Box::new))?,
            sealer: Sealer::new(context(&tls, TO_MONITOR)?),
            opener: Opener::new(context(&tls, TO_DESKTOP)?),
        })
    }
}

fn context(tls: &Connection, label: &str) -> io::Result<CipherContext> {
    CipherContext::with_key(Records::Small, || export(tls, label))
}

fn export(tls: &Connection, label: &str) -> io::Result<KeyBytes> {
    let mut key = KeyBytes::default();
    tls.export_keying_material(&mut *key, label.as_bytes(), None).map_err(io::Error::other)?;
    Ok(key)
}

/// Reads one TLS record at a time, since what follows the handshake is not TLS.
fn handshake(mut tls: Connection, stream: &mut (impl Read + Write)) -> io::Result<Connection> {
    loop {
        while tls.wants_write() {
            tls.write_tls(stream)?;
        }
        if !tls.is_handshaking() {
            return Ok(tls);
        }
        let mut record = vec![0; 5];
        stream.read_exact(&mut record)?;
        record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
        stream.read_exact(&mut record[5..])?;
        let mut rest = &record[..];
        while !rest.is_empty() && tls.read_tls(&mut rest)? > 0 {}
        tls.process_new_packets().map_err(io::Error::other)?;
    }
}

fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![cipher_suite::TLS13_AES_256_GCM_SHA384];
    let (kx_groups, secure_random) = (vec![&Kernel as _], &Kernel);
    Arc::new(CryptoProvider { cipher_suites, kx_groups, secure_random, ..default_provider() })
}

fn client() -> Result<Connection, rustls::Error> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyRawKey))
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    let name = ServerName::from(std::net::IpAddr::from([0; 4]));
    ClientConnection::new(Arc::new(config), name).map(Into::into)
}

fn server() -> Result<Connection, rustls::Error> {
    let no_key = || rustls::Error::General("cannot make a key pair".into());
    let seed = random_key().map_err(|_| no_key())?;
    let pair = Ed25519KeyPair::from_seed_unchecked(&*seed).map_err(|_| no_key())?;
    let signer = sign::any_eddsa_type(&pair.to_pkcs8v1().map_err(|_| no_key())?.as_ref().into())?;
    let public = signer.public_key().ok_or_else(no_key)?.to_vec();
    let key = Arc::new(CertifiedKey::new(vec![public.into()], signer));
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
    config.send_tls13_tickets = 0;
    ServerConnection::new(Arc::new(config)).map(Into::into)
}

#[derive(Debug)]
struct AnyRawKey;

impl ServerCertVerifier for AnyRawKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    fn agree() -> (MonitorKeys<u8, u8>, DesktopKeys<u8, u8>, u8) {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let monitor = std::thread::spawn(move || {
            let mut keys = MonitorKeys::agree(&mut near).unwrap();
            near.write_all(&keys.sealer.seal(&42).unwrap()).unwrap();
            keys
        });
        let mut desktop = DesktopKeys::agree(&mut far).unwrap();
        let first = desktop.opener.receive(&mut far).unwrap();
        (monitor.join().unwrap(), desktop, first)
    }

    #[test]
    fn a_message_right_behind_the_handshake_arrives() {
        assert_eq!(agree().2, 42);
    }

    #[test]
    fn each_direction_and_session_has_its_own_key() {
        let (mut monitor, mut desktop, _) = agree();
        let record = desktop.sealer.seal(&1).unwrap();
        assert!(agree().0.opener.receive(&mut &*record).is_err());
        assert_eq!(monitor.opener.receive(&mut &*record).unwrap(), 1);
        let reflected = desktop.sealer.seal(&2).unwrap();
        assert!(desktop.opener.receive(&mut &*reflected).is_err());
        assert_ne!(desktop.pixels, agree().1.pixels);
    }

    #[test]
    fn a_peer_that_speaks_no_tls_is_an_error() {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        far.write_all(b"\x01\x02\x03\x00\x01x").unwrap();
        assert!(MonitorKeys::<u8, u8>::agree(&mut near).is_err());
    }
}
