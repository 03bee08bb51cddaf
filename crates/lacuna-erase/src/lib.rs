//! Private memory: one object that holds a session's RAM, heap and stacks, and is wiped as a whole.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("Lacuna runs on x86-64 Linux");

mod buffer;
mod dma_buffer;
pub mod heap;
mod kernel_mappings;
pub mod library;
mod mapping;
mod memfd;
mod memory;
pub mod module;
pub mod mounts;
mod pin;
pub mod process;
mod secret;
mod shared;
pub mod thread;

pub use buffer::PageBuffer;
pub use dma_buffer::DmaBuffer;
pub use kernel_mappings::KernelMappings;
pub use mapping::Mapping;
pub use memory::{MemoryBacking, PrivateMemory};
pub use pin::{PinHolder, Pinner};
pub use secret::SecretMemory;
pub use shared::SharedMemory;

pub const PAGE: usize = 4096;

/// Converts a size or an offset, which loses nothing on the only supported target.
#[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
pub const fn to_usize(value: u64) -> usize {
    value as usize
}
