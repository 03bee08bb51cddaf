//! An AHCI 1.0 controller with Intel's ICH9's IDs, and a disk or an ATAPI CD-ROM on each port.

mod ata;
mod identify;
mod registers;

use std::time::Instant;

use lacuna_disk::Disk;
use lacuna_erase::PageBuffer;
use lacuna_sandbox::Policy;
use vm_memory::{Bytes, GuestAddress};
use zeroize::Zeroize;

use self::ata::{Command, ERROR_ABORTED, Execution, Failure, STATUS_ERROR, STATUS_READY};
use self::registers::{AhciRegisters, MAX_PORTS, Port, TASK_FILE_AFTER_RESET};
use super::{Controller, Shared, add_power_management};
use crate::GuestMemory;
use crate::buffers::{Buffers, Pause};
use crate::disk_wait::DiskWait;
use crate::doorbell::WakeOn;
use crate::pci::{Bar, ConfigSpace, PciIdentity};
use crate::state::DeviceModel;

// A port's interrupts: for each kind of FIS, and for an error.
const DHRS: u32 = 1 << 0;
const PSS: u32 = 1 << 1;
const SDBS: u32 = 1 << 3;
const TFES: u32 = 1 << 30;

/// Each FIS from a drive has a type, and a place among the received ones.
const PIO_SETUP: (u8, u64) = (0x5f, 0x20);
const REGISTER_TO_HOST: (u8, u64) = (0x34, 0x40);
const SET_DEVICE_BITS: (u8, u64) = (0xa1, 0x58);

pub enum AhciDrive {
    Disk(Box<dyn Disk>),
    Cdrom(Box<dyn Disk>),
}

pub struct Ahci {
    drives: Vec<AhciDrive>,
    bounce: PageBuffer,
    disk_wait: DiskWait,
    /// The ports take turns.
    last_port: usize,
}

/// A command that has ended.
struct Completion {
    slot: u8,
    /// `None` if it lies outside RAM.
    command: Option<Command>,
    /// The bytes that have moved, or the error register.
    outcome: Result<usize, u8>,
}

fn header_address(port: &Port, slot: u8) -> u64 {
    (port.command_list & !0x3ff) + 32 * u64::from(slot)
}

/// Reads a command once, so that later changes to it have no effect.
fn fetch<'a>(
    memory: &'a GuestMemory,
    header: u64,
    pause: &'a Pause,
) -> Option<(Command, Buffers<'a>)> {
    const REGIONS: u64 = 0x80;
    let [first, table]: [u64; 2] = memory.read_obj(GuestAddress(header)).ok()?;
    let (mut command, mut data) = (Command([0; _]), Buffers::new(pause));
    memory.read_slice(&mut command.0, GuestAddress(table)).ok()?;
    for index in 0..first >> 16 & 0xffff {
        let entry = GuestAddress(table + REGIONS + 16 * index);
        let [address, rest]: [u64; 2] = memory.read_obj(entry).ok()?;
        data.push_range(memory, address, (rest >> 32 & 0x3f_ffff) as usize + 1)?;
    }
    Some((command, data))
}

/// Whether it only sets the device control register, which is how a driver resets a drive.
fn is_control(command: &Command) -> bool {
    const IS_COMMAND: u8 = 0x80;
    command.0[1] & IS_COMMAND == 0
}

impl Completion {
    fn apply(self, port: &mut Port, memory: &GuestMemory) {
        const INTERRUPTS: u8 = 0x40;
        let Self { slot, command, outcome } = self;
        let (moved, error) = (outcome.unwrap_or(0), outcome.err());
        let status = STATUS_READY | error.map_or(0, |_| STATUS_ERROR);
        port.task_file = u32::from_le_bytes([status, error.unwrap_or(0), 0, 0]);
        let answer = match &command {
            Some(command) if is_control(command) => {
                port.task_file = TASK_FILE_AFTER_RESET;
                port.signature()
            }
            other => other.as_ref().map_or(0, |command| command.answer(port)),
        };
        let [count, lba @ ..] = answer.to_le_bytes();
        let [status, error_register, ..] = port.task_file.to_le_bytes();
        let area = port.fis_area();
        let post = |(kind, offset): (u8, u64), rest: &[u8]| {
            let fis = [&[kind, INTERRUPTS, status, error_register], rest].concat();
            area.map(|area| memory.write_slice(&fis, GuestAddress(area + offset)));
        };
        let moved = u32::try_from(moved).unwrap_or(u32::MAX);
        let _ = memory.write_obj(moved, GuestAddress(header_address(port, slot) + 4));

        let done = u32::from(error.is_none()) << slot;
        if command.as_ref().is_some_and(Command::is_queued) {
            post(SET_DEVICE_BITS, &done.to_le_bytes());
            port.failed_tag = error.map(|_| slot);
            (port.issued, port.active) = (port.issued & !(1 << slot), port.active & !done);
            port.interrupt_status |= SDBS;
        } else {
            let mut rest = [0; 16];
            rest[..3].copy_from_slice(&lba);
            rest[8] = count;
            post(REGISTER_TO_HOST, &rest);
            if moved > 0 && command.as_ref().is_some_and(Command::is_pio) {
                rest[11] = status;
                rest[12..14].copy_from_slice(&moved.to_le_bytes()[..2]);
                post(PIO_SETUP, &rest);
                port.interrupt_status |= PSS;
            }
            port.issued &= !done;
            port.interrupt_status |= DHRS;
        }
        port.is_halted = error.is_some();
        port.interrupt_status |= error.map_or(0, |_| TFES);
    }
}

impl Ahci {
    pub fn new(mut drives: Vec<AhciDrive>, disk_wait: DiskWait) -> Self {
        drives.truncate(MAX_PORTS);
        Self { drives, bounce: PageBuffer::default(), disk_wait, last_port: 0 }
    }

    /// The next port that has a command, a copy of its registers, and the command's slot.
    fn next_command(&self, registers: &AhciRegisters) -> Option<(usize, Port, u8)> {
        let count = self.drives.len();
        (1..=count).map(|step| (self.last_port + step) % count).find_map(|index| {
            let port = registers.ports.get(index)?;
            port.next_slot().map(|slot| (index, port.clone(), slot))
        })
    }
}

impl Controller for Ahci {
    type Registers = AhciRegisters;
    const MODEL: DeviceModel = DeviceModel { name: "ahci", version: 1 };
    const THREAD_NAME: &'static str = "disk";

    fn config_space() -> ConfigSpace {
        const PORT_CONTROL_AND_STATUS: usize = 0x92;
        let mut config =
            ConfigSpace::new(PciIdentity { vendor: 0x8086, device: 0x2922, class: 0x01_06_01 });
        config.add_bar(5, Bar::memory32(0x2000));
        config.add_msi(1);
        add_power_management(&mut config);
        config.allow(PORT_CONTROL_AND_STATUS, &[0xff]);
        config
    }

    fn policy() -> Policy {
        Policy::default().calls(&[libc::SYS_getrandom, libc::SYS_pread64, libc::SYS_pwrite64])
    }

    fn power_on(&self) -> AhciRegisters {
        let ports = self.drives.iter().map(|it| Port::new(matches!(it, AhciDrive::Cdrom(_))));
        AhciRegisters::new(ports.collect())
    }

    fn serve(&mut self, shared: &Shared<AhciRegisters>) -> Option<WakeOn> {
        let Some((index, mut port, slot)) = shared.change(|it| self.next_command(it)) else {
            self.disk_wait.end();
            return Some(WakeOn::Driver);
        };
        let pause = Pause::new(&shared.is_paused);
        let (command, data) = fetch(&shared.memory, header_address(&port, slot), &pause).unzip();
        let outcome = match command.as_ref().zip(data) {
            None => Err(Failure::Error(ERROR_ABORTED)),
            Some((command, _)) if is_control(command) => Ok(0),
            Some((command, data)) => {
                let execution =
                    Execution { command, data, port: &mut port, bounce: &mut self.bounce };
                execution.run(&mut self.drives[index], index)
            }
        };
        let outcome = match outcome {
            _ if pause.has_cut_short() => return Some(WakeOn::Driver),
            Err(Failure::NoSpace) => {
                return Some(WakeOn::Anything(Some(Instant::now() + self.disk_wait.begin())));
            }
            Err(Failure::Error(error)) => Err(error),
            Ok(moved) => Ok(moved),
        };
        self.disk_wait.end();
        self.last_port = index;
        shared.change(|registers| {
            // The driver may have stopped the port meanwhile.
            if let Some(now) =
                registers.ports.get_mut(index).filter(|it| it.issued >> slot & 1 != 0)
            {
                (now.sense, now.failed_tag, now.current_slot) = (port.sense, port.failed_tag, slot);
                Completion { slot, command, outcome }.apply(now, &shared.memory);
            }
        });
        None
    }

    fn reset(&mut self) {
        self.bounce.zeroize();
        self.disk_wait.end();
    }
}
