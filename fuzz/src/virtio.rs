//! A hostile driver for any virtio device.

use arbitrary::Arbitrary;
use lacuna_test_driver::{FREE, Guest, RING_SIZE, Virtio};

use crate::Payload;
use crate::machine::{Access, Place};

const QUEUES: [u16; 4] = [0, 1, 2, 3];
const OFFERED_FEATURES: u64 = 0x04;

/// Most of a command's words are small.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Word {
    Zero,
    One,
    Small(u8),
    Power(u8),
    Any(u32),
}

impl Word {
    pub fn value(self) -> u32 {
        match self {
            Self::Zero => 0,
            Self::One => 1,
            Self::Small(it) => it.into(),
            Self::Power(it) => (1_u32 << (it % 32)) - u32::from(it >> 7),
            Self::Any(it) => it,
        }
    }
}

/// `Own` is a step of the target's: a command that is nearly right, or what happens at the host's end.
#[derive(Arbitrary, Debug)]
pub enum Step<Own> {
    /// A chain that is well made, whose input is cut in two.
    Request {
        queue: u8,
        room: u16,
        cut: u8,
        input: Payload,
    },
    /// Each has a place, a length, flags, and the index of the next.
    Descriptors(u8, Vec<(Place, u32, u8, u8)>),
    Access(Access),
    Restart {
        features: u32,
    },
    Own(Own),
}

fn start(guest: &Guest, slot: u8, features: u32) -> [Virtio; QUEUES.len()] {
    guest.board.reset();
    let common = Virtio::start(guest, slot, 0).common;
    let offered = u32::from_le_bytes(guest.load(common + OFFERED_FEATURES));
    Virtio::start_with(guest, slot, QUEUES, features & offered)
}

pub fn abuse(guest: Guest, slot: u8, steps: Vec<Step<()>>) {
    abuse_with(guest, slot, steps, |_, _| {}, |_, _, _| {});
}

/// `prepare` takes the device to its working state through its first queue, and `own` gets a turn after each
/// step. At the end, a reset must give a device that starts.
pub fn abuse_with<Own>(
    guest: Guest,
    slot: u8,
    steps: Vec<Step<Own>>,
    prepare: fn(&Guest, &mut Virtio),
    mut own: impl FnMut(&Guest, &mut [Virtio], Option<Own>),
) {
    let mut drivers = start(&guest, slot, 0);
    prepare(&guest, &mut drivers[0]);
    for step in steps {
        let mut own_step = None;
        match step {
            Step::Request { queue, room, cut, input: Payload(input) } => {
                guest.put(FREE, &input);
                let len = u32::try_from(input.len()).unwrap();
                let cut = len.min(cut.into());
                let rest = (FREE + u64::from(cut), len - cut, false);
                let chain = [(FREE, cut, false), rest, (2 * FREE, room.into(), true)];
                drivers[usize::from(queue) % QUEUES.len()].submit(&guest, &chain);
            }
            Step::Descriptors(queue, descriptors) => {
                let driver = &mut drivers[usize::from(queue) % QUEUES.len()];
                for (index, (place, len, flags, next)) in (0..RING_SIZE).zip(descriptors) {
                    let buffer = (place.address(), len);
                    driver.put_descriptor(&guest, index, buffer, flags.into(), next.into());
                }
                driver.offer(&guest);
            }
            Step::Access(access) => access.apply(&guest, slot),
            Step::Restart { features } => drivers = start(&guest, slot, features),
            Step::Own(it) => own_step = Some(it),
        }
        guest.run_devices();
        own(&guest, &mut drivers, own_step);
    }
    start(&guest, slot, 0);
}
