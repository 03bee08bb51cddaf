//! The X.509 certificates that come with a key, in a PEM or a PKCS#12 file.

use std::ffi::{CString, c_int};
use std::ptr::null_mut;

use aws_lc_sys::*;
use lacuna_protocol::token::{MAX_CERTIFICATE, MAX_CHAIN, X509Certificate};

use super::{Owned, TokenKey, succeeds};
use crate::KeyFileError;

/// Takes one of AWS-LC's `i2d` functions, with its object bound.
///
/// # Safety
/// Given null, `write` returns a length. Given a buffer, it writes no more than that.
unsafe fn encoded(write: impl Fn(*mut *mut u8) -> c_int) -> Option<Vec<u8>> {
    let mut bytes = vec![0; write(null_mut()).try_into().ok()?];
    let mut start = bytes.as_mut_ptr();
    (write(&raw mut start) > 0).then_some(bytes)
}

impl TokenKey {
    /// Returns whether it is this key's own too.
    fn read_certificate(&self, der: &[u8]) -> Option<(X509Certificate, bool)> {
        let len = Some(der.len()).filter(|len| *len <= MAX_CERTIFICATE)?.try_into().ok()?;
        // SAFETY: the first call reads that many bytes. Each part belongs to the new certificate.
        unsafe {
            let owned = Owned::new(d2i_X509(null_mut(), &mut der.as_ptr(), len), X509_free)?;
            let x509 = owned.get();
            let certificate = X509Certificate {
                value: der.into(),
                subject: encoded(|to| i2d_X509_NAME(X509_get_subject_name(x509), to))?,
                issuer: encoded(|to| i2d_X509_NAME(X509_get_issuer_name(x509), to))?,
                serial_number: encoded(|to| i2d_ASN1_INTEGER(X509_get0_serialNumber(x509), to))?,
            };
            Some((certificate, X509_check_private_key(x509, self.private.get()) == 1))
        }
    }

    /// Keeps the key's own certificate and its issuers'. The file may have any others, in any order.
    pub(crate) fn with_chain_from(mut self, certificates: &[Vec<u8>]) -> Self {
        let mut rest =
            Vec::from_iter(certificates.iter().filter_map(|it| self.read_certificate(it)));
        // SAFETY: the call takes no argument.
        unsafe { ERR_clear_error() };
        let mut next = rest.iter().position(|(_, is_own)| *is_own);
        while let Some(index) = next.filter(|_| self.chain.len() < MAX_CHAIN) {
            let (certificate, _) = rest.remove(index);
            let is_root = certificate.issuer == certificate.subject;
            next = rest.iter().position(|(it, _)| !is_root && it.subject == certificate.issuer);
            self.chain.push(certificate);
        }
        self
    }

    pub(crate) fn from_pkcs12(der: &[u8], passphrase: &[u8]) -> Result<Self, KeyFileError> {
        let passphrase = CString::new(passphrase).or(Err(KeyFileError::WrongPassphrase))?;
        let (mut key, mut certificates) = (null_mut(), Vec::new());
        let mut input = CBS { data: der.as_ptr(), len: der.len() };
        // SAFETY: the input and the passphrase outlive the call, which gives up the key and each certificate.
        let (outcome, key) = unsafe {
            let list = Owned::new(OPENSSL_sk_new_null(), OPENSSL_sk_free);
            let list = list.ok_or(KeyFileError::Damaged)?;
            let outcome = PKCS12_get_key_and_certs(
                &raw mut key,
                list.get().cast(),
                &raw mut input,
                passphrase.as_ptr(),
            );
            while let Some(x509) = Owned::new(OPENSSL_sk_shift(list.get()).cast(), X509_free) {
                certificates.extend(encoded(|to| i2d_X509(x509.get(), to)));
            }
            (succeeds(outcome), Owned::new(key, EVP_PKEY_free))
        };
        if outcome.is_some() && key.is_none() {
            return Err(KeyFileError::Public);
        }
        Ok(Self::new(key)?.with_chain_from(&certificates))
    }
}
