//! Plays an xHCI driver with one device, and the worker behind the controller.

use std::sync::Arc;

use lacuna_devices::layout::{USB_SLOT, first_bar_address};
use lacuna_devices::xhci::{TransferStatus, UsbRequest, UsbTransfer, Xhci};
use lacuna_protocol::hardware::UsbSpeed;
use lacuna_test_driver::Guest;

pub const BAR: u64 = first_bar_address(USB_SLOT);
pub const STATUS: u64 = 0x44;
pub const EVENT_DEQUEUE: u64 = 0x1038;
pub const DOORBELLS: u64 = 0x2000;

pub const COMMANDS: u64 = 0x1_0000;
pub const INPUT: u64 = 0x2_0000;
const EVENTS: u64 = 0x3_0000;
const EVENT_COUNT: u64 = 16;
const TABLES: u64 = 0x4_0000;
pub const DEVICE: u64 = TABLES + 0x2000;

// Endpoints, by the index of their contexts.
pub const CONTROL: u32 = 1;
pub const BULK_IN: u32 = 3;
pub const BULK_OUT: u32 = 4;

pub const NORMAL: u32 = 1 << 10;
pub const LINK: u32 = 6 << 10;
pub const IF_SHORT: u32 = 1 << 2;
pub const CHAINED: u32 = 1 << 4;
pub const INTERRUPTS: u32 = 1 << 5;

pub const SUCCESS: u8 = 1;

pub const fn ring_of(index: u32) -> u64 {
    0x5_0000 + 0x1_0000 * index as u64
}

pub fn controller(guest: &Guest) -> Arc<Xhci> {
    guest.board.find("usb").unwrap()
}

/// What it points to, its code, and its count of bytes.
pub type Event = (u64, u8, u32);

pub struct Driver {
    pub guest: Guest,
    pub port: u8,
    read_events: u64,
    /// Where each ring's next block goes. The first is the commands'.
    ends: [u64; 5],
}

impl Driver {
    /// The device has its address, and two bulk endpoints.
    pub fn start(guest: Guest) -> Self {
        guest.put(COMMANDS, &vec![0; 0x9_0000]);
        guest.write_config(USB_SLOT, 4, &[6, 0]);
        let port = controller(&guest).plug(UsbSpeed::Super).unwrap();
        let ends = [COMMANDS, ring_of(1), 0, ring_of(3), ring_of(4)];
        let mut driver = Self { guest, port, read_events: 0, ends };
        driver.put(TABLES, &[EVENTS, EVENT_COUNT]);
        driver.put(TABLES + 0x1000, &[0, DEVICE]);
        for (register, value) in [
            (0x70, TABLES + 0x1000),
            (0x58, COMMANDS | 1),
            (0x1028, 1),
            (EVENT_DEQUEUE, EVENTS),
            (0x1030, TABLES),
            (0x1020, 2),
            (0x40, 5),
        ] {
            driver.set(register, value.try_into().unwrap());
        }
        driver.events();
        assert_eq!(driver.command(9, 0, 0), SUCCESS);
        driver.put(INPUT, &[0x1b << 32, 0, 0, 0, u64::from(port) << 48]);
        for (index, kind) in [(CONTROL, 4), (BULK_IN, 6), (BULK_OUT, 2)] {
            driver.put(
                INPUT + 32 * u64::from(index + 1),
                &[(512 << 16 | kind << 3) << 32, ring_of(index) | 1],
            );
        }
        assert_eq!([11, 12].map(|kind| driver.command(kind, INPUT, 0)), [SUCCESS; 2]);
        driver
    }

    /// Goes on where [`Driver::start`] ended, on a board that was restored.
    pub fn find(guest: Guest) -> Self {
        let ends = [COMMANDS + 3 * 16, ring_of(1), 0, ring_of(3), ring_of(4)];
        Self { port: guest.get::<1>(INPUT + 38)[0], guest, read_events: 0, ends }
    }

    pub fn xhci(&self) -> Arc<Xhci> {
        controller(&self.guest)
    }

    fn put(&self, address: u64, words: &[u64]) {
        self.guest.put(address, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())));
    }

    pub fn set(&self, register: u64, value: u32) {
        self.guest.store(BAR + register, &value.to_le_bytes());
    }

    pub fn get(&self, register: u64) -> u32 {
        u32::from_le_bytes(self.guest.load(BAR + register))
    }

    /// Adds blocks to an endpoint's ring, or to the commands', and rings. Returns the first's address.
    pub fn queue(&mut self, index: u32, blocks: &[(u64, u32, u32)]) -> u64 {
        let first = self.ends[index as usize];
        for (address, &(parameter, status, control)) in (first..).step_by(16).zip(blocks) {
            self.put(address, &[parameter, u64::from(control | 1) << 32 | u64::from(status)]);
        }
        self.ends[index as usize] += 16 * blocks.len() as u64;
        self.set(DOORBELLS + if index == 0 { 0 } else { 4 }, index);
        first
    }

    /// Returns the code of the last event.
    pub fn command(&mut self, kind: u32, parameter: u64, endpoint: u32) -> u8 {
        self.queue(0, &[(parameter, 0, 1 << 24 | endpoint << 16 | kind << 10)]);
        self.events().last().unwrap().1
    }

    pub fn events(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            let address = EVENTS + 16 * (self.read_events % EVENT_COUNT);
            self.set(EVENT_DEQUEUE, u32::try_from(address).unwrap() | 8);
            let [pointer @ .., a, b, c, code, control, _, _, _] = self.guest.get::<16>(address);
            if u64::from(control & 1) == self.read_events / EVENT_COUNT % 2 {
                return events;
            }
            events.push((u64::from_le_bytes(pointer), code, u32::from_le_bytes([a, b, c, 0])));
            self.read_events += 1;
        }
    }

    pub fn transfers(&self, ended: Option<(UsbTransfer, TransferStatus)>) -> Vec<UsbTransfer> {
        let submitted = |request| {
            if let UsbRequest::Submit(transfer) = request { Some(transfer) } else { None }
        };
        self.xhci().take_requests(ended).into_iter().filter_map(submitted).collect()
    }

    /// Has `device` answer each transfer, until there is none.
    pub fn serve(&self, mut device: impl FnMut(&mut UsbTransfer) -> TransferStatus) {
        let mut waiting = self.transfers(None);
        while let Some(mut transfer) = waiting.pop() {
            let status = device(&mut transfer);
            waiting.extend(self.transfers(Some((transfer, status))));
        }
    }
}
