//! Signs and decrypts.

use std::ptr::{null, null_mut};

use aws_lc_sys::*;
use lacuna_protocol::token::{Hash, Scheme, TokenRefusal, TokenReply};

use super::{Owned, TokenKey, succeeds};

fn digest(hash: Hash) -> *const EVP_MD {
    let table = [EVP_sha1, EVP_sha224, EVP_sha256, EVP_sha384, EVP_sha512];
    // SAFETY: each takes no argument, and returns a static object.
    unsafe { table[hash as usize]() }
}

impl TokenKey {
    pub fn perform(&self, scheme: &Scheme, input: &[u8]) -> TokenReply {
        if !self.public.takes(scheme, input.len()) {
            return TokenReply::Refused(TokenRefusal::Unfit);
        }
        let mut output = vec![0; self.public.output_len()];
        let len = match scheme {
            Scheme::Pkcs1 | Scheme::Pss { .. } | Scheme::Oaep { .. } => {
                self.use_rsa(scheme, input, &mut output)
            }
            Scheme::Ecdsa => self.sign_digest(input, &mut output),
            Scheme::Eddsa => self.sign_message(input, &mut output),
        };
        // SAFETY: the call takes no argument.
        unsafe { ERR_clear_error() };
        len.map_or(TokenReply::Refused(TokenRefusal::Failed), |len| {
            TokenReply::Output(output[..len].into())
        })
    }

    fn use_rsa(&self, scheme: &Scheme, input: &[u8], output: &mut [u8]) -> Option<usize> {
        let mut len = output.len();
        // SAFETY: the context is new, and gets its own copy of the label. The last call reads the input, and
        // writes at most `len` bytes.
        unsafe {
            let owned = EVP_PKEY_CTX_new(self.private.get(), null_mut());
            let owned = Owned::new(owned, EVP_PKEY_CTX_free)?;
            let (context, decrypts) = (owned.get(), matches!(scheme, Scheme::Oaep { .. }));
            succeeds(if decrypts { EVP_PKEY_decrypt_init } else { EVP_PKEY_sign_init }(context))?;
            match scheme {
                Scheme::Pss { hash, mask, salt } => {
                    succeeds(EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_PSS_PADDING))?;
                    succeeds(EVP_PKEY_CTX_set_signature_md(context, digest(*hash)))?;
                    succeeds(EVP_PKEY_CTX_set_rsa_mgf1_md(context, digest(*mask)))?;
                    succeeds(EVP_PKEY_CTX_set_rsa_pss_saltlen(context, (*salt).into()))?;
                }
                Scheme::Oaep { hash, mask, label } => {
                    succeeds(EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_OAEP_PADDING))?;
                    succeeds(EVP_PKEY_CTX_set_rsa_oaep_md(context, digest(*hash)))?;
                    succeeds(EVP_PKEY_CTX_set_rsa_mgf1_md(context, digest(*mask)))?;
                    let copy = OPENSSL_memdup(label.as_ptr().cast(), label.len());
                    succeeds(EVP_PKEY_CTX_set0_rsa_oaep_label(context, copy.cast(), label.len()))?;
                }
                _ => succeeds(EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_PADDING))?,
            }
            let work = if decrypts { EVP_PKEY_decrypt } else { EVP_PKEY_sign };
            let output = output.as_mut_ptr();
            succeeds(work(context, output, &raw mut len, input.as_ptr(), input.len()))?;
        }
        Some(len)
    }

    fn sign_digest(&self, digest: &[u8], output: &mut [u8]) -> Option<usize> {
        let (r, s) = output.split_at_mut(output.len() / 2);
        // SAFETY: the key takes ECDSA, so it is an EC key. The signature is new, and each half has its length.
        unsafe {
            let key = EVP_PKEY_get0_EC_KEY(self.private.get());
            let signature =
                Owned::new(ECDSA_do_sign(digest.as_ptr(), digest.len(), key), ECDSA_SIG_free)?;
            succeeds(BN_bn2bin_padded(r.as_mut_ptr(), r.len(), ECDSA_SIG_get0_r(signature.get())))?;
            succeeds(BN_bn2bin_padded(s.as_mut_ptr(), s.len(), ECDSA_SIG_get0_s(signature.get())))?;
        }
        Some(output.len())
    }

    fn sign_message(&self, message: &[u8], output: &mut [u8]) -> Option<usize> {
        let (mut len, start) = (output.len(), output.as_mut_ptr());
        // SAFETY: the context is new. The last call reads the message, and writes at most `len` bytes.
        unsafe {
            let owned = Owned::new(EVP_MD_CTX_new(), EVP_MD_CTX_free)?;
            let context = owned.get();
            let key = self.private.get();
            succeeds(EVP_DigestSignInit(context, null_mut(), null(), null_mut(), key))?;
            let input = message.as_ptr();
            succeeds(EVP_DigestSign(context, start, &raw mut len, input, message.len()))?;
        }
        Some(len)
    }
}
