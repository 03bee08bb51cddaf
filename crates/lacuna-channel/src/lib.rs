//! Cryptographic contexts: session data leaves the monitor only through one.

mod agreement;
mod context;
mod randomness;
mod records;

pub use agreement::{DesktopKeys, MonitorKeys};
pub use context::{Context, Error, KeyBytes, Seal, first_counter_block};
pub use records::{Opener, Sealer};
