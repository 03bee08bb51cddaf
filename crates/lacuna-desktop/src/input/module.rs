//! The session's reader in `lacuna_input`, which gives only ciphertext.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use lacuna_channel::CipherContext;
use lacuna_erase::PrivateMemory;
use lacuna_erase::module::input::{self, doubt};
use lacuna_erase::module::record::{self, KernelContext, KeyRole, Seal};

use super::capabilities::{Axis, Capabilities};
use super::codes::RawEvent;

/// `struct lacuna_input_event`.
const EVENT_SIZE: usize = 12;
const EV_READER: u16 = 0x100;

/// The numbers are the module's, for its devices.
pub enum ModuleEvent {
    Input(u32, RawEvent),
    Taken(u32),
    Gone(u32),
    /// With the doubts that were not accepted.
    Refused(u32, u32),
    Dropped,
    Holding,
    LetGo(LetGo),
}

/// `enum lacuna_let_go`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LetGo {
    Asked,
    SysRq,
    Unread,
    Chord,
    Seat,
    Idle,
    Keyboard,
}

/// Dropping it gives every device back to the host.
pub struct ModuleReader {
    pub session: BorrowedFd<'static>,
    file: OwnedFd,
    ours: CipherContext,
    kernels: KernelContext,
}

impl ModuleReader {
    /// It is a window's if it has the `node`, and otherwise a terminal's.
    pub fn open(
        memory: &'static PrivateMemory,
        node: Option<BorrowedFd>,
        accepted_doubts: u32,
    ) -> io::Result<Self> {
        let session = memory.as_fd();
        let file = input::open(session, node, accepted_doubts)?;
        let (ours, kernels) = CipherContext::generate_shared(|key| {
            record::create_context(session, KeyRole::Seals, key)
        })?;
        Ok(Self { session, file, ours, kernels })
    }

    /// `None` if the device is gone.
    pub fn capabilities(&self, number: u32) -> Option<Capabilities> {
        let found = input::describe(self.session, number).ok()?.filter(|it| it.number == number)?;
        let [x, y] = found.axes.map(|[minimum, maximum, resolution]| Axis {
            minimum,
            maximum,
            resolution,
            ..Axis::default()
        });
        let input::Description { name, properties, keys, relative, absolute, .. } = found;
        let name = input::device_name(&name);
        Some(Capabilities { name, properties, keys, relative, absolute, x, y, slot: 0 })
    }

    /// Gives some of the events that wait.
    pub fn read(&self) -> io::Result<Vec<ModuleEvent>> {
        let mut bytes = [0; 340 * EVENT_SIZE];
        let (count, seal) =
            record::transfer(self.session, input::READ, self.kernels, &mut bytes, Seal::default())?;
        if count > 0 {
            self.ours.open(&seal, &mut bytes[..count])?;
        }
        Ok(bytes[..count].as_chunks().0.iter().filter_map(decode).collect())
    }
}

fn decode(bytes: &[u8; EVENT_SIZE]) -> Option<ModuleEvent> {
    use LetGo::{Asked, Chord, Idle, Keyboard, Seat, SysRq, Unread};
    let &[d0, d1, d2, d3, ref event @ ..] = bytes;
    let (device, event) = (u32::from_ne_bytes([d0, d1, d2, d3]), RawEvent::decode(*event));
    let value = event.value.cast_unsigned();
    Some(match event.code {
        _ if event.kind != EV_READER => ModuleEvent::Input(device, event),
        0 => ModuleEvent::Taken(device),
        1 => ModuleEvent::Gone(device),
        2 => ModuleEvent::Refused(device, value),
        3 => ModuleEvent::Dropped,
        4 => ModuleEvent::Holding,
        5 => ModuleEvent::LetGo(
            *[Asked, SysRq, Unread, Chord, Seat, Idle, Keyboard].get(value as usize)?,
        ),
        _ => return None,
    })
}

/// For the user, about a device that the session does not get.
pub fn explain_refusal(name: &str, doubts: u32) -> String {
    let why = doubt::explain(doubts).next().unwrap_or_default();
    format!("the session gets nothing from \"{name}\", because {why}")
}

impl AsFd for ModuleReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
