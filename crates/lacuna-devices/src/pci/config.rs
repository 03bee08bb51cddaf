use crate::read_registers;

const SIZE: usize = 256;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const BAR0: usize = 0x10;
const CAPABILITIES: usize = 0x34;
const INTERRUPT_LINE: usize = 0x3c;

const MEMORY_ENABLED: u16 = 1 << 1;
const INTX_DISABLED: u16 = 1 << 10;

pub struct Identity {
    pub vendor: u16,
    pub device: u16,
    /// Class, subclass and programming interface, in the low three bytes.
    pub class: u32,
}

/// A function's configuration registers, and which of their bits a guest may change.
#[derive(Clone)]
pub struct ConfigSpace {
    bytes: [u8; SIZE],
    writable: [u8; SIZE],
    bar_size: u64,
    /// Where the pointer to the next capability goes, and where that capability goes.
    last_link: usize,
    free: usize,
}

impl ConfigSpace {
    pub fn new(identity: &Identity) -> Self {
        let mut space = Self {
            bytes: [0; SIZE],
            writable: [0; SIZE],
            bar_size: 0,
            last_link: CAPABILITIES,
            free: 0x40,
        };
        space.set(0x00, &identity.vendor.to_le_bytes());
        space.set(0x02, &identity.device.to_le_bytes());
        // Revision 1, and QEMU's subsystem: firmware takes older ones for legacy virtio.
        space.set(0x08, &(identity.class << 8 | 1).to_le_bytes());
        space.set(0x2c, &0x1100_1af4_u32.to_le_bytes());
        space.allow(COMMAND, &(0x0007 | INTX_DISABLED).to_le_bytes());
        space.allow(INTERRUPT_LINE, &[0xff]);
        space
    }

    pub fn set(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn allow(&mut self, offset: usize, mask: &[u8]) {
        self.writable[offset..][..mask.len()].copy_from_slice(mask);
    }

    pub fn get<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut value = [0; N];
        self.read(offset, &mut value);
        value
    }

    /// Gives the function a 64-bit memory BAR. `size` is a power of two.
    pub fn add_bar(&mut self, address: u64, size: u64) {
        const WIDE: u64 = 0x4;
        self.set(BAR0, &(address | WIDE).to_le_bytes());
        self.allow(BAR0, &size.wrapping_neg().to_le_bytes());
        self.bar_size = size;
    }

    pub fn add_interrupt_pin(&mut self, line: u8) {
        self.set(INTERRUPT_LINE, &[line, 1]);
    }

    /// Returns the capability's offset. `body` follows its two bytes of header.
    pub fn add_capability(&mut self, id: u8, body: &[u8]) -> usize {
        const HAS_CAPABILITIES: u8 = 0x10;
        let offset = self.free;
        self.bytes[STATUS] |= HAS_CAPABILITIES;
        self.bytes[self.last_link] = offset.to_le_bytes()[0];
        self.bytes[offset] = id;
        self.set(offset + 2, body);
        self.last_link = offset + 1;
        self.free = (offset + 2 + body.len()).next_multiple_of(4);
        offset
    }

    /// Where the BAR is, while the function answers to it.
    pub fn bar_address(&self) -> Option<u64> {
        self.command(MEMORY_ENABLED).then(|| u64::from_le_bytes(self.get(BAR0)) & !0xf)
    }

    pub fn offset_in_bar(&self, address: u64) -> Option<u32> {
        let offset = address.checked_sub(self.bar_address()?)?;
        u32::try_from(offset).ok().filter(|_| offset < self.bar_size)
    }

    /// Records whether the function wants its INTx, and returns whether the pin is then asserted.
    pub fn request_interrupt(&mut self, wanted: bool) -> bool {
        const PENDING: u8 = 0x08;
        self.bytes[STATUS] = self.bytes[STATUS] & !PENDING | if wanted { PENDING } else { 0 };
        wanted && !self.command(INTX_DISABLED)
    }

    fn command(&self, bit: u16) -> bool {
        u16::from_le_bytes(self.get(COMMAND)) & bit != 0
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        read_registers(&self.bytes, offset, data);
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        for ((byte, mask), new) in self.bytes.iter_mut().zip(self.writable).skip(offset).zip(data) {
            *byte = *byte & !mask | new & mask;
        }
    }

    /// [`ConfigSpace::write`] at offset 0 restores it.
    pub fn save(&self) -> Vec<u8> {
        self.bytes.to_vec()
    }
}
