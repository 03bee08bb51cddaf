//! The controller's registers, a word at a time.

use super::controller::{Controller, SLOTS};
use super::endpoint::XhciEndpoint;
use super::ports::{PORTS, PORTS_OF_A_KIND};
use super::ring::Ring;

const PROTOCOLS: u32 = 0x20;
const COMMAND: u32 = 0x40;
const STATUS: u32 = COMMAND + 0x04;
const PAGE_SIZE: u32 = COMMAND + 0x08;
const NOTIFICATIONS: u32 = COMMAND + 0x14;
const COMMAND_RING: u32 = COMMAND + 0x18;
const CONTEXTS: u32 = COMMAND + 0x30;
const CONFIGURATION: u32 = COMMAND + 0x38;
const FIRST_PORT: u32 = COMMAND + 0x400;
pub const FRAME_INDEX: u32 = 0x1000;
const INTERRUPTER: u32 = FRAME_INDEX + 0x20;
const MODERATION: u32 = INTERRUPTER + 0x04;
const TABLE_SIZE: u32 = INTERRUPTER + 0x08;
const TABLE: u32 = INTERRUPTER + 0x10;
const DEQUEUE: u32 = INTERRUPTER + 0x18;
const DOORBELLS: u32 = 0x2000;

const RUNS: u32 = 1 << 0;
const RESETS: u32 = 1 << 1;
const INTERRUPTS: u32 = 1 << 2;
const SAVES_OR_RESTORES: u32 = 3 << 8;

const HAS_INTERRUPTED: u32 = 3;
const HAS_PORT_CHANGED: u32 = 4;
const HANDLER_BUSY: u32 = 3;

/// The fixed words at the start of the BAR.
const CAPABILITIES: [u32; 16] = {
    const VERSION: u32 = 0x0100;
    const WIDE_ADDRESSES: u32 = 1;
    let name = u32::from_le_bytes(*b"USB ");
    let count = PORTS_OF_A_KIND as u32;
    [
        VERSION << 16 | COMMAND,
        (PORTS as u32) << 24 | 1 << 8 | SLOTS as u32,
        0,
        0,
        (PROTOCOLS / 4) << 16 | WIDE_ADDRESSES,
        DOORBELLS,
        FRAME_INDEX,
        0,
        // Each protocol has its version, the distance to the next, and its first port and count.
        0x0200_0402,
        name,
        count << 8 | 1,
        0,
        0x0300_0002,
        name,
        count << 8 | (count + 1),
        0,
    ]
};

/// The half of a 64-bit register that lies at `offset`.
fn half(register: u64, offset: u32) -> u32 {
    (register >> (offset % 8 * 8) & 0xffff_ffff) as u32
}

fn with_half(register: u64, offset: u32, value: u32) -> u64 {
    let shift = offset % 8 * 8;
    register & !(0xffff_ffff << shift) | u64::from(value) << shift
}

fn port_number(offset: u32) -> u8 {
    let index = offset.checked_sub(FIRST_PORT).filter(|distance| distance % 16 == 0);
    index.and_then(|distance| u8::try_from(distance / 16 + 1).ok()).unwrap_or(0)
}

impl Controller {
    pub fn wants_interrupt(&self) -> bool {
        let events = &self.settings.events;
        events.is_pending && events.is_enabled && self.settings.command & INTERRUPTS != 0
    }

    pub fn read(&mut self, offset: u32) -> u32 {
        let settings = &self.settings;
        let events = &self.settings.events;
        let bit = |is_set: bool, place: u32| u32::from(is_set) << place;
        match (offset, offset & !4) {
            (..COMMAND, _) => CAPABILITIES[offset as usize / 4],
            (COMMAND, _) => settings.command,
            (STATUS, _) => {
                bit(!self.is_running(), 0)
                    | bit(settings.has_interrupted, HAS_INTERRUPTED)
                    | bit(settings.has_port_changed, HAS_PORT_CHANGED)
                    | bit(settings.is_broken, 12)
            }
            (PAGE_SIZE, _) => 1,
            (NOTIFICATIONS, _) => settings.notifications,
            (COMMAND_RING, _) => bit(settings.is_taking_commands, 3),
            (_, CONTEXTS) => half(settings.contexts, offset),
            (CONFIGURATION, _) => settings.configuration,
            (INTERRUPTER, _) => bit(events.is_pending, 0) | bit(events.is_enabled, 1),
            (MODERATION, _) => events.moderation,
            (TABLE_SIZE, _) => events.table_size,
            (_, TABLE) => half(events.table, offset),
            (_, DEQUEUE) => {
                half(events.dequeue | u64::from(bit(events.is_handler_busy, HANDLER_BUSY)), offset)
            }
            _ => self.port(port_number(offset)).map_or(0, |port| port.read()),
        }
    }

    /// Returns whether an endpoint may have work now.
    pub fn write(&mut self, offset: u32, value: u32) -> bool {
        const STOPS: u32 = 0x6;
        let settings = &mut self.settings;
        let has = |place: u32| value >> place & 1 != 0;
        let events = &mut settings.events;
        match (offset, offset & !4) {
            (COMMAND, _) if value & RESETS != 0 => self.reset(),
            (COMMAND, _) => {
                settings.command = value & !SAVES_OR_RESTORES;
                settings.is_taking_commands &= value & RUNS != 0;
                return true;
            }
            (STATUS, _) => {
                settings.has_interrupted &= !has(HAS_INTERRUPTED);
                settings.has_port_changed &= !has(HAS_PORT_CHANGED);
            }
            (NOTIFICATIONS, _) => settings.notifications = value,
            (COMMAND_RING, _) if value & STOPS != 0 => self.stop_commands(),
            (_, COMMAND_RING) if !settings.is_taking_commands => {
                let pointer = with_half(settings.commands.pointer(), offset, value);
                settings.commands = Ring::at(pointer);
            }
            (_, CONTEXTS) => {
                settings.contexts = with_half(settings.contexts, offset, value) & !0x3f
            }
            (CONFIGURATION, _) => settings.configuration = value & 0xff,
            (INTERRUPTER, _) => {
                (events.is_pending, events.is_enabled) = (events.is_pending && !has(0), has(1))
            }
            (MODERATION, _) => events.moderation = value,
            (TABLE_SIZE, _) => events.table_size = value & 0xffff,
            (_, TABLE) => {
                events.table = with_half(events.table, offset, value) & !0x3f;
                events.load_table(&self.memory);
            }
            (_, DEQUEUE) => {
                events.is_handler_busy &= offset != DEQUEUE || !has(HANDLER_BUSY);
                events.dequeue = with_half(events.dequeue, offset, value) & !0xf;
                return !events.has_room();
            }
            (DOORBELLS, _) => self.settings.is_taking_commands = self.is_running(),
            (DOORBELLS.., _) => {
                let slot = u8::try_from((offset - DOORBELLS) / 4).unwrap_or(0);
                self.with_endpoint(slot, value.to_le_bytes()[0], XhciEndpoint::ring_doorbell);
                return true;
            }
            _ => {
                let number = port_number(offset);
                if self.port(number).is_some_and(|port| port.write(value)) {
                    self.reset_device(number);
                }
            }
        }
        false
    }
}
