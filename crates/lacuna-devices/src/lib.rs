//! The board and its devices. They see guest memory, a back end and the traits in [`wiring`], so
//! [`driver`] can play a guest against them without KVM.

mod board;
pub mod driver;
pub mod layout;
mod pci;
mod platform;
mod screen;
mod seat;
pub mod virtio;
pub mod wiring;
pub mod xhci;

pub use board::{Board, BoardState, Parts, WriteEffect};
pub use pci::Card;
pub use platform::fw_cfg::FirmwareConfig;
pub use platform::hotplug::Hotplug;
pub use platform::serial::Serial;
pub use screen::{CursorImage, Frame, OnChange, Screen};
pub use seat::Seat;

pub type GuestMemory = vm_memory::GuestMemoryMmap;

/// Answers a read at `offset` of a block of registers. What lies outside it reads as zero.
fn read_registers(registers: &[u8], offset: usize, data: &mut [u8]) {
    let mut source = registers.iter().skip(offset);
    data.fill_with(|| source.next().copied().unwrap_or(0));
}

/// Takes a write at `offset` of a block of registers. What lies outside it is dropped.
fn write_registers(registers: &mut [u8], offset: usize, data: &[u8]) {
    registers.iter_mut().skip(offset).zip(data).for_each(|(byte, new)| *byte = *new);
}
