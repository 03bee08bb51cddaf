//! Each back end, with this machine's own kernel as the guest, the host and the world. All three are
//! network namespaces that the test made, with no way out.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod bridge;
mod hostile;
mod namespace;
mod nat;
mod published;
mod resolver;
mod rig;
mod settings;
mod tap;
mod traffic;
mod tunnel;
