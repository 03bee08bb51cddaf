//! The board and its devices. They see guest memory, a back end and the traits in [`wiring`], so
//! `lacuna-test-driver` can play a guest against them without KVM.
//!
//! A device implements [`BusDevice`], and on PCI also [`pci::PciFunction`]. A virtio device implements only
//! [`virtio::VirtioDevice`], and one with registers and a back end can implement only [`standard::Controller`].

mod board;
mod buffers;
mod bus;
mod cdrom;
mod device;
mod disk_wait;
mod doorbell;
pub mod layout;
pub mod pci;
mod platform;
mod screen;
mod seat;
mod sound;
pub mod standard;
pub mod state;
pub mod usb;
pub mod virtio;
pub mod wiring;
pub mod xhci;

pub use board::Board;
pub use bus::Bus;
pub use device::{AddressRange, AddressSpace, BusDevice, Region, Worker, WriteEffect};
pub use disk_wait::DiskWait;
pub use platform::fw_cfg::FirmwareFile;
pub use platform::hotplug::Hotplug;
pub use platform::hpet::Hpet;
pub use platform::rtc::Rtc;
pub use platform::serial::Serial;
pub use platform::tpm::{TPM_BUFFER_SIZE, TPM_REQUEST, Tpm, TpmBackend};
pub use screen::{CursorImage, OnChange, Screen, ScreenFrame};
pub use seat::Seat;
pub use sound::{SoundBackend, SoundBacklog, SoundLost};

pub type GuestMemory = vm_memory::GuestMemoryMmap;

/// Answers a read at `offset` of a block of registers. What lies outside it reads as zero.
pub fn read_registers(registers: &[u8], offset: usize, data: &mut [u8]) {
    let mut source = registers.iter().skip(offset);
    data.fill_with(|| source.next().copied().unwrap_or(0));
}

/// Takes a write at `offset` of a block of registers. What lies outside it is dropped.
pub fn write_registers(registers: &mut [u8], offset: usize, data: &[u8]) {
    registers.iter_mut().skip(offset).zip(data).for_each(|(byte, new)| *byte = *new);
}
