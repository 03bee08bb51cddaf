//! A private key in AWS-LC, whose arithmetic takes constant time, and which blinds RSA. Its memory is
//! the process's heap.
#![expect(
    unsafe_code,
    reason = "aws-lc-rs reads no PEM, and has neither PSS nor OAEP with any parameters"
)]

mod certificates;
mod load;
mod operate;

use std::ptr::NonNull;

use aws_lc_sys::EVP_PKEY;
use lacuna_protocol::token::{PublicKey, X509Certificate};

pub(crate) use self::load::algorithm_name;

/// An object of AWS-LC's, with the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `object` is null, or the caller's to give up, and `free` frees it.
    unsafe fn new(object: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(object).map(|object| Self(object, free))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { self.1(self.get()) }
    }
}

/// AWS-LC's functions return 1 for success.
fn succeeds(result: std::ffi::c_int) -> Option<()> {
    (result == 1).then_some(())
}

pub struct TokenKey {
    private: Owned<EVP_PKEY>,
    public: PublicKey,
    chain: Vec<X509Certificate>,
}

// SAFETY: AWS-LC lets any threads use one key at once, as long as none changes it, and none does.
unsafe impl Send for TokenKey {}
// SAFETY: as above.
unsafe impl Sync for TokenKey {}

impl TokenKey {
    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// The key's own certificate and its issuers', as far as its file has them.
    pub fn chain(&self) -> &[X509Certificate] {
        &self.chain
    }
}
