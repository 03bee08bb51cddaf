//! PKCS#11 2.40, with 3.0's EdDSA. Each token is a slot with a private and a public key, and needs no PIN.

mod calls;
mod library;
mod objects;
mod operation;
mod table;

type Outcome<T = ()> = Result<T, cryptoki_sys::CK_RV>;
