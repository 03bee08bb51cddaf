//! A 16550A UART. Its transmitter is always ready, and its receiver has a backlog in place of a FIFO.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use lacuna_base::Notifier;
use lacuna_erase::to_usize;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::{Zeroize, ZeroizeOnDrop};

use crate::device::{AddressRange, BusDevice, Region, WriteEffect};
use crate::layout::{SERIAL_LINE, SERIAL_PORT};
use crate::state::{DeviceModel, EncodedState};
use crate::wiring::Interrupts;

const DATA: usize = 0;
const INTERRUPT_ENABLE: usize = 1;
const INTERRUPT_ID: usize = 2;
const LINE_CONTROL: usize = 3;
const MODEM_CONTROL: usize = 4;
const LINE_STATUS: usize = 5;
const MODEM_STATUS: usize = 6;

const ON_RECEIVE: u8 = 0x01;
const ON_TRANSMIT: u8 = 0x02;
const ID_NONE: u8 = 0x01;
const ID_TRANSMIT: u8 = 0x02;
const ID_RECEIVE: u8 = 0x04;
const ID_FIFO: u8 = 0xc0;
const DIVISOR_LATCH: u8 = 0x80;
const TERMINAL_READY: u8 = 0x01;
const INTERRUPT_GATE: u8 = 0x08;
const LOOPBACK: u8 = 0x10;
const TRANSMITTER_EMPTY: u8 = 0x60;
const CARRIER_READY_CLEAR: u8 = 0xb0;

#[derive(Clone, Default, Serialize, Deserialize, Zeroize, ZeroizeOnDrop)]
struct SerialState {
    divisor: [u8; 2],
    interrupt_enable: u8,
    line_control: u8,
    modem_control: u8,
    scratch: u8,
    fifo_enabled: bool,
    transmit_pending: bool,
    looped: Option<u8>,
    input_held: bool,
    /// In reverse, so that the guest takes each byte from the end.
    input: Vec<u8>,
}

pub struct Serial {
    state: SerialState,
    asserted: bool,
    interrupts: Arc<dyn Interrupts>,
    drained: Notifier,
}

impl Serial {
    const BACKLOG: usize = 16 << 10;

    pub(crate) fn new(interrupts: Arc<dyn Interrupts>) -> io::Result<Self> {
        let drained = Notifier::new()?;
        Ok(Self { state: SerialState::default(), asserted: false, interrupts, drained })
    }

    /// How many bytes [`Serial::receive`] would take now.
    pub fn room(&self) -> usize {
        Self::BACKLOG.saturating_sub(self.state.input.len())
    }

    /// Notified when the guest has read all input.
    pub fn drained(&self) -> &Notifier {
        &self.drained
    }

    /// Queues input for the guest, and drops what does not fit.
    pub fn receive(&mut self, bytes: &[u8]) {
        let taken = &bytes[..bytes.len().min(self.room())];
        self.state.input.splice(..0, taken.iter().rev().copied());
        self.update_line();
    }

    /// Hides input until an operating system opens the port. Firmware would take it for key presses,
    /// and a driver discards what it finds when it starts.
    pub fn hold_input_for_driver(&mut self) {
        self.state.input_held = !self.driver_is_listening();
    }

    pub fn driver_is_listening(&self) -> bool {
        let open = TERMINAL_READY | INTERRUPT_GATE;
        self.state.interrupt_enable & ON_RECEIVE != 0 && self.state.modem_control & open == open
    }

    fn in_loopback(&self) -> bool {
        self.state.modem_control & LOOPBACK != 0
    }

    fn data_ready(&self) -> bool {
        if self.in_loopback() {
            self.state.looped.is_some()
        } else {
            !self.state.input_held && !self.state.input.is_empty()
        }
    }

    fn interrupt_id(&self) -> u8 {
        if self.state.interrupt_enable & ON_RECEIVE != 0 && self.data_ready() {
            ID_RECEIVE
        } else if self.state.interrupt_enable & ON_TRANSMIT != 0 && self.state.transmit_pending {
            ID_TRANSMIT
        } else {
            ID_NONE
        }
    }

    fn update_line(&mut self) {
        let asserted = self.interrupt_id() != ID_NONE;
        if std::mem::replace(&mut self.asserted, asserted) != asserted {
            self.interrupts.set_line(SERIAL_LINE, asserted);
        }
    }

    fn take_byte(&mut self) -> u8 {
        if self.in_loopback() || !self.data_ready() {
            return self.state.looped.take().unwrap_or(0);
        }
        let byte = self.state.input.last_mut().map_or(0, std::mem::take);
        self.state.input.pop();
        if self.state.input.is_empty() {
            self.drained.notify();
        }
        byte
    }

    fn read(&mut self, register: usize) -> u8 {
        let value = match register {
            DATA | INTERRUPT_ENABLE if self.state.line_control & DIVISOR_LATCH != 0 => {
                self.state.divisor[register]
            }
            DATA => self.take_byte(),
            INTERRUPT_ENABLE => self.state.interrupt_enable,
            INTERRUPT_ID => {
                let id = self.interrupt_id();
                self.state.transmit_pending &= id != ID_TRANSMIT;
                id | if self.state.fifo_enabled { ID_FIFO } else { 0 }
            }
            LINE_CONTROL => self.state.line_control,
            MODEM_CONTROL => self.state.modem_control,
            LINE_STATUS => TRANSMITTER_EMPTY | u8::from(self.data_ready()),
            MODEM_STATUS if self.in_loopback() => {
                // DTR, RTS, OUT1 and OUT2 come back as DSR, CTS, RI and DCD.
                let outputs = self.state.modem_control;
                (outputs & 0x01) << 5 | (outputs & 0x02) << 3 | (outputs & 0x0c) << 4
            }
            MODEM_STATUS => CARRIER_READY_CLEAR,
            _ => self.state.scratch,
        };
        self.update_line();
        value
    }

    /// Returns the byte that the guest transmitted, if it did.
    fn write(&mut self, register: usize, value: u8) -> Option<u8> {
        let mut transmitted = None;
        match register {
            DATA | INTERRUPT_ENABLE if self.state.line_control & DIVISOR_LATCH != 0 => {
                self.state.divisor[register] = value;
            }
            DATA => {
                self.state.transmit_pending = true;
                let sink =
                    if self.in_loopback() { &mut self.state.looped } else { &mut transmitted };
                *sink = Some(value);
            }
            INTERRUPT_ENABLE => {
                self.state.transmit_pending |=
                    value & !self.state.interrupt_enable & ON_TRANSMIT != 0;
                self.state.interrupt_enable = value & 0x0f;
            }
            INTERRUPT_ID => self.state.fifo_enabled = value & 1 != 0,
            LINE_CONTROL => self.state.line_control = value,
            MODEM_CONTROL => self.state.modem_control = value & 0x1f,
            LINE_STATUS | MODEM_STATUS => {}
            _ => self.state.scratch = value,
        }
        self.state.input_held &= !self.driver_is_listening();
        self.update_line();
        transmitted
    }

    fn set_state(&mut self, state: SerialState) {
        self.state = state;
        self.update_line();
        self.drained.notify();
    }
}

impl BusDevice for Mutex<Serial> {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "16550a", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        vec![AddressRange::ports(SERIAL_PORT, 8)]
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        if let [byte] = data {
            *byte = self.lock().read(to_usize(offset));
        }
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let &[value] = data else { return None };
        self.lock().write(to_usize(offset), value).map(WriteEffect::Transmit)
    }

    fn reset(&self) {
        self.lock().set_state(SerialState::default());
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.lock().state)
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        state.decode().map(|state| self.lock().set_state(state))
    }
}
