//! Cryptographic contexts: session data leaves the monitor only through one.

mod agreement;
mod context;
mod pixels;
mod randomness;
mod records;
mod ring;

pub use agreement::{DesktopKeys, MonitorKeys};
pub use context::{CipherContext, CipherError, Seal};
pub use pixels::{PixelContext, PixelDecryptor, first_counter_block};
pub use randomness::KeyBytes;
pub use records::{Opener, Sealer};
pub use ring::{FRAMES_IN_FLIGHT, FrameRing, MAX_FRAME_BYTES, RingPosition};
