//! What a guest can do to any board.

use arbitrary::Arbitrary;
use lacuna_devices::layout::first_bar_address;
use lacuna_test_driver::{FREE, Guest, RAM};
use vm_memory::{Bytes, GuestAddress};

use crate::Payload;

/// Most addresses would lie outside the guest's RAM.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Place {
    Free(u16),
    AmongRings(u16),
    NearTheEnd(i8),
    Any(u64),
}

impl Place {
    pub fn address(self) -> u64 {
        match self {
            Self::Free(offset) => FREE + u64::from(offset),
            Self::AmongRings(index) => 16 * u64::from(index),
            Self::NearTheEnd(offset) => RAM.wrapping_add_signed(offset.into()),
            Self::Any(address) => address,
        }
    }
}

/// The bytes of one access.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Value([u8; 8], u8);

impl Value {
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.0[..1 << (self.1 % 4)]
    }
}

#[derive(Arbitrary, Debug)]
pub enum Access {
    ReadRegister(u16, Value),
    WriteRegister(u16, Value),
    ReadConfiguration(u8),
    WriteConfiguration(u8, Value),
    WriteRam(Place, Payload),
    /// The host saves the board, and goes on from what it saved.
    SaveAndRestore,
}

impl Access {
    pub fn apply(self, guest: &Guest, slot: u8) {
        let register = |offset: u16| first_bar_address(slot) + u64::from(offset);
        match self {
            Self::ReadRegister(at, mut room) => guest.board.read_memory(register(at), room.bytes()),
            Self::WriteRegister(at, mut it) => {
                _ = guest.board.write_memory(register(at), it.bytes())
            }
            Self::ReadConfiguration(at) => _ = guest.read_config::<4>(slot, at),
            Self::WriteConfiguration(at, mut it) => guest.write_config(slot, at, it.bytes()),
            Self::WriteRam(at, bytes) => {
                _ = guest.memory.write(&bytes.0, GuestAddress(at.address()))
            }
            Self::SaveAndRestore => {
                guest.board.pause();
                guest.board.restore(&guest.board.save().unwrap()).unwrap();
                guest.board.resume();
            }
        }
    }
}

/// Does what the monitor does to show the screen.
pub fn look_at_the_screen(guest: &Guest) {
    let screen = &guest.board.seat().unwrap().screen;
    let Some(frame) = screen.take_frame() else { return };
    for area in frame.areas {
        assert!(area.is_within(frame.size));
        area.bands().take(1).for_each(|band| _ = screen.read(band, &mut vec![0; band.bytes()]));
    }
}
