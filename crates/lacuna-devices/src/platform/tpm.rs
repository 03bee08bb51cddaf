//! A TPM 2.0's Command Response Buffer interface, as the TCG's PC Client Platform TPM Profile describes it. It has
//! locality 0 alone, and no interrupt.

use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use lacuna_base::Notifier;
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_erase::to_usize;
use lacuna_sandbox::Policy;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::{Zeroize, Zeroizing};

use crate::device::{AddressRange, BusDevice, Region, Worker, WriteEffect};
use crate::layout::{TPM_ADDRESS, TPM_SIZE};
use crate::state::{DeviceModel, EncodedState};
use crate::{read_registers, write_registers};

const LOCALITY_STATE: u64 = 0x00;
const LOCALITY_CONTROL: u64 = 0x08;
const LOCALITY_STATUS: u64 = 0x0c;
const INTERFACE_ID: u64 = 0x30;
const VENDOR_ID: u64 = 0x34;
/// The control area begins here.
pub const TPM_REQUEST: u64 = 0x40;
const STATUS: u64 = 0x44;
const CANCEL: u64 = 0x48;
const START: u64 = 0x4c;
const COMMAND_SIZE: u64 = 0x58;
const COMMAND_ADDRESS: u64 = 0x5c;
const RESPONSE_SIZE: u64 = 0x64;
const RESPONSE_ADDRESS: u64 = 0x68;
const BUFFER: u32 = 0x80;

/// The longest command, and the longest response.
pub const TPM_BUFFER_SIZE: u32 = TPM_SIZE - BUFFER;

/// `tpmRegValidSts` and `tpmEstablished`.
const VALID_STATE: u32 = 0x81;
/// Version 1 of this interface is active and the only one, and takes transfers of 64 bytes.
const CRB_ONLY: u32 = 1 | 1 << 4 | 3 << 11 | 1 << 14 | 1 << 17;
/// IBM's first device, which is also what libtpms calls itself.
const IBM: u32 = 0x0001_1014;

/// `TPM2_Startup(TPM_SU_CLEAR)`.
const STARTUP: [u8; 12] = [0x80, 1, 0, 0, 0, 12, 0, 0, 1, 0x44, 0, 0];
/// A tag, a size and a code.
const HEADER: usize = 10;

/// What runs the commands. Only the device's worker calls it.
pub trait TpmBackend: Send {
    /// Switches the TPM on first, if it is off.
    fn execute(&mut self, command: &[u8]) -> Zeroizing<Vec<u8>>;

    /// It keeps only its non-volatile memory.
    fn power_off(&mut self);
}

/// A checkpoint holds this and nothing of the back end, so that no two sessions have the same seeds or identity.
#[derive(Serialize, Deserialize)]
struct Interface {
    has_locality: bool,
    is_idle: bool,
    is_cancelled: bool,
    is_started: bool,
    /// The firmware or the driver has sent its `TPM2_Startup`, and will not send another.
    is_in_use: bool,
    #[serde(with = "serde_bytes")]
    buffer: Vec<u8>,
}

#[derive(Default)]
struct Shared {
    interface: Interface,
    /// The back end must lose its power, and the response of a command that is running must be dropped.
    was_reset: bool,
    is_stopped: bool,
}

pub struct Tpm {
    shared: Mutex<Shared>,
    backend: Mutex<Box<dyn TpmBackend>>,
    changed: Notifier,
}

impl Default for Interface {
    fn default() -> Self {
        Self {
            has_locality: false,
            is_idle: true,
            is_cancelled: false,
            is_started: false,
            is_in_use: false,
            buffer: vec![0; TPM_BUFFER_SIZE as usize],
        }
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        self.buffer.zeroize();
    }
}

impl Interface {
    fn read(&self, register: u64) -> u32 {
        match register {
            LOCALITY_STATE => VALID_STATE | u32::from(self.has_locality) << 1,
            LOCALITY_STATUS => self.has_locality.into(),
            INTERFACE_ID => CRB_ONLY,
            VENDOR_ID => IBM,
            STATUS => u32::from(self.is_idle) << 1,
            CANCEL => self.is_cancelled.into(),
            START => self.is_started.into(),
            COMMAND_SIZE | RESPONSE_SIZE => TPM_BUFFER_SIZE,
            COMMAND_ADDRESS | RESPONSE_ADDRESS => TPM_ADDRESS + BUFFER,
            _ => 0,
        }
    }

    /// A cancelled command runs to its end, as the specification allows.
    fn write(&mut self, register: u64, value: u8) {
        match (register, value) {
            (LOCALITY_CONTROL, 1 | 2) => self.has_locality = value == 1,
            (TPM_REQUEST, 1 | 2) => self.is_idle = value == 2,
            (CANCEL, _) => self.is_cancelled = value == 1,
            (START, 1) => self.is_started = true,
            _ => {}
        }
    }

    /// The back end refuses a command whose header gives another size than this has.
    fn command(&self) -> Zeroizing<Vec<u8>> {
        let mut size = [0; 4];
        read_registers(&self.buffer, 2, &mut size);
        let size = (u32::from_be_bytes(size) as usize).clamp(HEADER, self.buffer.len());
        Zeroizing::new(self.buffer[..size].to_vec())
    }
}

impl Tpm {
    pub fn new(backend: Box<dyn TpmBackend>) -> io::Result<Self> {
        Ok(Self { shared: Mutex::default(), backend: backend.into(), changed: Notifier::new()? })
    }

    pub fn policy() -> Policy {
        Policy::default().calls(&[libc::SYS_ppoll, libc::SYS_read])
    }

    fn replace(&self, interface: Interface) {
        let mut shared = self.shared.lock();
        (shared.interface, shared.was_reset) = (interface, true);
        self.changed.notify();
    }
}

impl BusDevice for Tpm {
    fn model(&self) -> DeviceModel {
        DeviceModel { name: "tpm-crb", version: 1 }
    }

    fn fixed_ranges(&self) -> Vec<AddressRange> {
        vec![AddressRange::memory(TPM_ADDRESS.into(), TPM_SIZE.into())]
    }

    fn read(&self, _: Region, offset: u64, data: &mut [u8]) {
        let interface = &self.shared.lock().interface;
        match offset.checked_sub(BUFFER.into()) {
            Some(at) => read_registers(&interface.buffer, to_usize(at), data),
            None => {
                let words = [0, 4, 8].map(|it| interface.read((offset & !3) + it).to_le_bytes());
                read_registers(words.as_flattened(), to_usize(offset % 4), data);
            }
        }
    }

    fn write(&self, _: Region, offset: u64, data: &[u8]) -> Option<WriteEffect> {
        let interface = &mut self.shared.lock().interface;
        match offset.checked_sub(BUFFER.into()) {
            Some(at) => write_registers(&mut interface.buffer, to_usize(at), data),
            None => interface.write(offset, *data.first()?),
        }
        (offset == START).then(|| self.changed.notify());
        None
    }

    fn reset(&self) {
        self.replace(Interface::default());
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.shared.lock().interface)
    }

    fn restore(&self, state: &EncodedState) -> Result<()> {
        let interface: Interface = state.decode()?;
        ensure!(interface.buffer.len() == TPM_BUFFER_SIZE as usize, "its buffer has another size");
        self.replace(interface);
        Ok(())
    }

    /// It never touches guest memory, so it goes on during a pause.
    fn worker(self: Arc<Self>) -> Option<Worker> {
        let body = Box::new(move || {
            loop {
                self.changed.clear();
                self.serve_pending();
                if self.shared.lock().is_stopped {
                    return;
                }
                let _ = until_ready(&self.changed, PollFlags::IN, None);
            }
        });
        Some(Worker { name: "tpm", policy: Self::policy(), body })
    }

    fn stop_worker(&self) {
        self.shared.lock().is_stopped = true;
        self.changed.notify();
    }

    /// Making a key can take seconds, so the registers are not locked meanwhile.
    fn serve_pending(&self) {
        let (mut backend, mut shared) = (self.backend.lock(), self.shared.lock());
        let was_reset = std::mem::take(&mut shared.was_reset);
        let was_restored = was_reset && shared.interface.is_in_use;
        let command = shared.interface.is_started.then(|| shared.interface.command());
        drop(shared);
        was_reset.then(|| backend.power_off());
        was_restored.then(|| backend.execute(&STARTUP));
        let Some(response) = command.map(|command| backend.execute(&command)) else { return };
        let Shared { interface, was_reset: false, .. } = &mut *self.shared.lock() else { return };
        interface.buffer.fill(0);
        write_registers(&mut interface.buffer, 0, &response);
        (interface.is_started, interface.is_in_use) = (false, true);
    }
}
