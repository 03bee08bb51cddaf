//! Where things are on the board: a small i440fx, which is what Debian's SeaBIOS and OVMF expect.

use lacuna_protocol::hardware::MAX_ASSIGNED;
use lacuna_protocol::{MAX_DRIVES, MAX_HOTPLUGGED_BYTES};

pub const SERIAL_PORT: u16 = 0x3f8;
pub const SERIAL_LINE: u8 = 4;
pub const RTC_PORT: u16 = 0x70;
pub const RTC_LINE: u8 = 8;
pub const RTC_CENTURY: u8 = 0x32;
pub const KEYBOARD_DATA_PORT: u16 = 0x60;
pub const KEYBOARD_COMMAND_PORT: u16 = 0x64;
pub const KEYBOARD_RESET_COMMAND: u8 = 0xfe;
pub const KEYBOARD_LINE: u8 = 1;
pub const FW_CFG_PORT: u16 = 0x510;
pub const PCI_CONFIG_PORT: u16 = 0xcf8;
pub const RESET_PORT: u16 = 0xcf9;
pub const RESET_VALUE: u8 = 0x06;

/// ACPI's fixed registers, at the addresses that OVMF has built in.
pub const PM_EVENT_PORT: u16 = 0xb000;
pub const PM_CONTROL_PORT: u16 = 0xb004;
pub const PM_TIMER_PORT: u16 = 0xb008;
pub const SLEEP_TYPE_OFF: u8 = 0;
pub const SCI_LINE: u8 = 9;

/// PCI hot-plug: three words with a bit for each slot, and a block of eight general-purpose events.
pub const ARRIVED_PORT: u16 = 0xae00;
pub const LEAVING_PORT: u16 = ARRIVED_PORT + 4;
pub const EJECTED_PORT: u16 = ARRIVED_PORT + 8;
pub const GPE_STATUS_PORT: u16 = ARRIVED_PORT + 12;
pub const GPE_ENABLE_PORT: u16 = GPE_STATUS_PORT + 1;
pub const HOTPLUG_GPE: u8 = 1;
/// The machine is a new copy of one that was saved.
pub const GENERATION_GPE: u8 = 2;

pub const HPET_ADDRESS: u32 = 0xfed0_0000;
/// Intel's, with a 64-bit counter and three timers, at revision 1.
pub const HPET_ID: u32 = 0x8086_2201;
pub const TPM_ADDRESS: u32 = 0xfed4_0000;
pub const TPM_SIZE: u32 = 0x1000;
/// Where SeaBIOS's driver for an ISA card expects video RAM.
pub const ISA_VIDEO_RAM: u64 = 0xe000_0000;

/// RAM beyond this goes above 4 GiB, and the 32-bit PCI window starts here.
pub const LOW_RAM_LIMIT: u64 = 0x8000_0000;
pub const HIGH_RAM_START: u64 = 1 << 32;
/// For virtio-mem, in a machine that boots with low RAM alone.
pub const HOTPLUG_RAM: std::ops::Range<u64> = HIGH_RAM_START..HIGH_RAM_START + MAX_HOTPLUGGED_BYTES;

/// Slots never change, so a guest's device names and saved state stay valid. A standard device has the slot of the virtio
/// device that it replaces, and AHCI the first disk's.
pub const GPU_SLOT: u8 = 2;
pub const RNG_SLOT: u8 = 3;
pub const CDROM_SLOT: u8 = 4;
pub const TABLET_SLOT: u8 = 5;
pub const SOUND_SLOT: u8 = 6;
pub const NETWORK_SLOT: u8 = 7;
pub const DISK_SLOT: u8 = 8;
pub const USB_SLOT: u8 = 9;
/// A gateway's second card. A gateway has no USB.
pub const INNER_NETWORK_SLOT: u8 = USB_SLOT;
/// The controller for the USB devices that the monitor emulates. A machine with those has no virtio-mem.
pub const EMULATED_USB_SLOT: u8 = MEMORY_SLOT;
pub const VSOCK_SLOT: u8 = 10;
pub const FILES_SLOT: u8 = 11;
pub const DISK_SLOTS: [u8; MAX_DRIVES] = [DISK_SLOT, 12, 13, 14, 15, 16, 17, 18];
pub const BALLOON_SLOT: u8 = 19;
pub const TOUCHPAD_SLOT: u8 = 20;
pub const MEMORY_SLOT: u8 = 21;
/// After the user's disks, so that those have the first names.
pub const SEED_SLOT: u8 = 22;
pub const AGENTS_DISK_SLOT: u8 = 23;
/// For the host's own devices.
pub const ASSIGNED_SLOTS: std::ops::Range<u8> = PCI_SLOTS - MAX_ASSIGNED..PCI_SLOTS;
pub const PCI_SLOTS: u8 = 32;

/// The size of virtio's and xHCI's BAR, and the room that each slot has at [`first_bar_address`].
pub const BAR_SIZE: u64 = 0x8000;

/// A kernel that boots without firmware finds BAR 0 of a slot's function 0 already placed.
pub const fn first_bar_address(slot: u8) -> u64 {
    LOW_RAM_LIMIT + slot as u64 * BAR_SIZE
}

/// The PIC's lines for PIRQA to PIRQD. Both firmwares choose these, so they are wired for good.
pub const PIRQ_LINES: [u8; 4] = [10, 10, 11, 11];

/// Where a slot's INTA reaches a guest that uses the PIC or the MP table.
pub const fn pic_line(slot: u8) -> u8 {
    PIRQ_LINES[(slot as usize + 3) % 4]
}

/// Each slot's INTA is also wired to one of the I/O APIC's eight upper pins.
pub const fn pci_line(slot: u8) -> u8 {
    16 + slot % 8
}
