//! The ATA commands of a disk, and those of an ATAPI drive.

use lacuna_disk::{Disk, DiskError, SECTOR};
use lacuna_erase::{PageBuffer, to_usize};

use super::registers::Port;
use super::{AhciDrive, identify};
use crate::buffers::Buffers;
use crate::cdrom::{self, ScsiReply, Sense};

const DEVICE_RESET: u8 = 0x08;
const READ_SECTORS: u8 = 0x20;
const READ_SECTORS_EXT: u8 = 0x24;
const READ_DMA_EXT: u8 = 0x25;
const READ_MULTIPLE_EXT: u8 = 0x29;
const READ_LOG_EXT: u8 = 0x2f;
const WRITE_SECTORS: u8 = 0x30;
const WRITE_SECTORS_EXT: u8 = 0x34;
const WRITE_DMA_EXT: u8 = 0x35;
const WRITE_MULTIPLE_EXT: u8 = 0x39;
const READ_VERIFY: u8 = 0x40;
const READ_VERIFY_EXT: u8 = 0x42;
const READ_FPDMA_QUEUED: u8 = 0x60;
const WRITE_FPDMA_QUEUED: u8 = 0x61;
const INITIALIZE_PARAMETERS: u8 = 0x91;
const PACKET: u8 = 0xa0;
const IDENTIFY_PACKET_DEVICE: u8 = 0xa1;
const READ_MULTIPLE: u8 = 0xc4;
const WRITE_MULTIPLE: u8 = 0xc5;
const SET_MULTIPLE_MODE: u8 = 0xc6;
const READ_DMA: u8 = 0xc8;
const WRITE_DMA: u8 = 0xca;
const STANDBY_IMMEDIATE: u8 = 0xe0;
const IDLE: u8 = 0xe3;
const CHECK_POWER_MODE: u8 = 0xe5;
const FLUSH_CACHE: u8 = 0xe7;
const FLUSH_CACHE_EXT: u8 = 0xea;
const IDENTIFY_DEVICE: u8 = 0xec;
const SET_FEATURES: u8 = 0xef;

pub const STATUS_READY: u8 = 0x50;
pub const STATUS_ERROR: u8 = 0x01;
pub const ERROR_ABORTED: u8 = 0x04;
const ERROR_NOT_FOUND: u8 = 0x10;
const ERROR_UNCORRECTABLE: u8 = 0x40;

/// The start of a command table: a Register Host to Device FIS, and at 0x40 an ATAPI packet.
pub struct Command(pub [u8; 0x60]);

pub enum Failure {
    /// With the error register.
    Error(u8),
    /// The same write works once the user has freed some space.
    NoSpace,
}

const ABORTED: Failure = Failure::Error(ERROR_ABORTED);

impl Command {
    fn code(&self) -> u8 {
        self.0[2]
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.code(), READ_FPDMA_QUEUED | WRITE_FPDMA_QUEUED)
    }

    /// Whether a real drive would announce its data with a PIO Setup FIS.
    pub fn is_pio(&self) -> bool {
        match self.code() {
            READ_DMA | READ_DMA_EXT | WRITE_DMA | WRITE_DMA_EXT => false,
            PACKET => self.0[3] & 1 == 0,
            _ => !self.is_queued(),
        }
    }

    /// The count and the low bytes of the address that the drive answers with, as a signature has them.
    pub fn answer(&self, port: &Port) -> u32 {
        const COMMAND_IS_COMPLETE: u32 = 3;
        match self.code() {
            IDENTIFY_DEVICE | DEVICE_RESET if port.is_atapi => port.signature(),
            PACKET => COMMAND_IS_COMPLETE,
            CHECK_POWER_MODE => 0xff,
            _ => 0,
        }
    }

    /// The first sector, and how many. A count of 0 means one more than the largest.
    fn extent(&self) -> Option<(u64, u64)> {
        const USES_LBA: u8 = 0x40;
        let fis = &self.0;
        let lba48 = u64::from_le_bytes([fis[4], fis[5], fis[6], fis[8], fis[9], fis[10], 0, 0]);
        let count = |low, high| u64::from(u16::from_le_bytes([low, high]).wrapping_sub(1)) + 1;
        match self.code() {
            READ_SECTORS | WRITE_SECTORS | READ_MULTIPLE | WRITE_MULTIPLE | READ_DMA
            | WRITE_DMA => {
                let lba28 = u32::from_le_bytes([fis[4], fis[5], fis[6], fis[7] & 0xf]);
                let count = u64::from(fis[12].wrapping_sub(1)) + 1;
                (fis[7] & USES_LBA != 0).then_some((lba28.into(), count))
            }
            _ if self.is_queued() => Some((lba48, count(fis[3], fis[11]))),
            _ => Some((lba48, count(fis[12], fis[13]))),
        }
    }
}

/// One command, with the guest's buffers.
pub struct Execution<'a> {
    pub command: &'a Command,
    pub data: Buffers<'a>,
    /// A copy, of which the drive's own state is written back.
    pub port: &'a mut Port,
    pub bounce: &'a mut PageBuffer,
}

impl<'a> Execution<'a> {
    /// Returns how many bytes have moved.
    pub fn run(mut self, drive: &mut AhciDrive, index: usize) -> Result<usize, Failure> {
        match (self.command.code(), drive) {
            (
                SET_FEATURES
                | STANDBY_IMMEDIATE..=IDLE
                | CHECK_POWER_MODE
                | FLUSH_CACHE
                | FLUSH_CACHE_EXT,
                _,
            )
            | (DEVICE_RESET, AhciDrive::Cdrom(_)) => Ok(0),
            (IDENTIFY_PACKET_DEVICE, AhciDrive::Cdrom(_)) => {
                Ok(self.data.write(&identify::cdrom()))
            }
            (PACKET, AhciDrive::Cdrom(disc)) => self.run_packet(&mut **disc),
            (_, AhciDrive::Cdrom(_)) => Err(ABORTED),
            (_, AhciDrive::Disk(disk)) => self.run_on_disk(&mut **disk, index),
        }
    }

    fn run_on_disk(&mut self, disk: &mut dyn Disk, index: usize) -> Result<usize, Failure> {
        match self.command.code() {
            IDENTIFY_DEVICE => {
                let serial_number = format!("lacuna-{}", index + 1);
                Ok(self.data.write(&identify::disk(disk.size() / SECTOR, &serial_number)))
            }
            READ_SECTORS | READ_SECTORS_EXT | READ_MULTIPLE | READ_MULTIPLE_EXT | READ_DMA
            | READ_DMA_EXT | READ_FPDMA_QUEUED => {
                let (offset, mut part) = self.take_extent(disk)?;
                let len = part.len();
                let worked = part.fill_from(disk, offset, self.bounce);
                worked.then_some(len).ok_or(Failure::Error(ERROR_UNCORRECTABLE))
            }
            WRITE_SECTORS | WRITE_SECTORS_EXT | WRITE_MULTIPLE | WRITE_MULTIPLE_EXT | WRITE_DMA
            | WRITE_DMA_EXT | WRITE_FPDMA_QUEUED => {
                let (offset, mut part) = self.take_extent(disk)?;
                let len = part.len();
                match part.drain_to(disk, offset, self.bounce) {
                    Ok(true) => Ok(len),
                    Err(DiskError::NoSpace) => Err(Failure::NoSpace),
                    _ => Err(ABORTED),
                }
            }
            READ_LOG_EXT => self.read_log(),
            READ_VERIFY | READ_VERIFY_EXT | INITIALIZE_PARAMETERS | SET_MULTIPLE_MODE => Ok(0),
            _ => Err(ABORTED),
        }
    }

    fn take_extent(&mut self, disk: &dyn Disk) -> Result<(u64, Buffers<'a>), Failure> {
        let (first, count) = self.command.extent().ok_or(ABORTED)?;
        if first + count > disk.size() / SECTOR {
            return Err(Failure::Error(ERROR_NOT_FOUND));
        }
        Ok((first * SECTOR, self.data.split_front(to_usize(count * SECTOR)).or(Err(ABORTED))?))
    }

    fn read_log(&mut self) -> Result<usize, Failure> {
        const DIRECTORY: u8 = 0x00;
        const NCQ_ERROR: u8 = 0x10;
        const NOT_QUEUED: u8 = 0x80;
        let mut page = vec![0; to_usize(SECTOR)];
        match self.command.0[4] {
            DIRECTORY => (page[0], page[2 * usize::from(NCQ_ERROR)]) = (1, 1),
            NCQ_ERROR => {
                let tag = self.port.failed_tag.take().unwrap_or(NOT_QUEUED);
                page[..4].copy_from_slice(&[tag, 0, STATUS_READY | STATUS_ERROR, ERROR_ABORTED]);
                page = identify::with_checksum(page);
            }
            _ => return Err(ABORTED),
        }
        Ok(self.data.write(&page))
    }

    fn run_packet(&mut self, disc: &mut dyn Disk) -> Result<usize, Failure> {
        let mut cdb = [0; 32];
        cdb[..12].copy_from_slice(&self.command.0[0x40..][..12]);
        let [key, code] = std::mem::take(&mut self.port.sense);
        let moved = match cdrom::execute(true, disc.size(), Sense(key, code), &cdb) {
            Ok(ScsiReply::Bytes(bytes)) => Ok(self.data.write(&bytes)),
            Ok(ScsiReply::Disc { offset, len }) => {
                let mut part = self.data.split_front(len).or(Err(ABORTED))?;
                part.fill_from(disc, offset, self.bounce).then_some(len).ok_or(Sense::UNREADABLE)
            }
            Err(sense) => Err(sense),
        };
        moved.map_err(|Sense(key, code)| {
            self.port.sense = [key, code];
            Failure::Error(key << 4 | ERROR_ABORTED)
        })
    }
}
