//! A removable disk, by USB's bulk-only transport and SCSI's block commands.

use std::time::Instant;

use lacuna_disk::{Disk, DiskError, SECTOR};
use lacuna_erase::to_usize;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, IntoBytes};

use super::{TransferStatus, UsbDescription, UsbDevice, send};
use crate::cdrom::Sense;
use crate::disk_wait::DiskWait;

const TEST_UNIT_READY: u8 = 0x00;
const REQUEST_SENSE: u8 = 0x03;
const INQUIRY: u8 = 0x12;
const MODE_SENSE_6: u8 = 0x1a;
const START_STOP_UNIT: u8 = 0x1b;
const PREVENT_REMOVAL: u8 = 0x1e;
const READ_CAPACITY: u8 = 0x25;
const READ_10: u8 = 0x28;
const WRITE_10: u8 = 0x2a;
const VERIFY_10: u8 = 0x2f;
const SYNCHRONIZE_CACHE: u8 = 0x35;
const MODE_SENSE_10: u8 = 0x5a;

const INWARD: u8 = 0x80;
const WRITE_ERROR: Sense = Sense(0x03, 0x0c);

#[derive(FromBytes)]
#[repr(C)]
struct CommandBlockWrapper {
    signature: [u8; 4],
    tag: U32,
    len: U32,
    flags: u8,
    _lun_and_length: [u8; 2],
    cdb: [u8; 16],
}

/// Where the rest of a command's data comes from, or goes to.
enum Data {
    Bytes(Vec<u8>),
    Disk { offset: u64, len: usize },
}

struct Command {
    tag: U32,
    is_inward: bool,
    /// What the guest has announced, and has not been moved.
    residue: usize,
    /// What it will still transfer before it asks for the status.
    expected: usize,
    data: Result<Data, Sense>,
}

pub struct UsbStick {
    disk: Box<dyn Disk>,
    disk_wait: DiskWait,
    retry_at: Option<Instant>,
    /// After a restore there is none, so the guest's transfer stalls, and its driver repeats the command.
    command: Option<Command>,
    sense: Sense,
}

impl UsbStick {
    /// Its commands address no more than this.
    pub const LARGEST: u64 = (u32::MAX as u64 - 1) * SECTOR;

    pub fn new(disk: Box<dyn Disk>, disk_wait: DiskWait) -> Self {
        Self { disk, disk_wait, retry_at: None, command: None, sense: Sense::default() }
    }

    fn execute(&mut self, cdb: [u8; 16], is_inward: bool) -> Result<Data, Sense> {
        /// A removable disk that follows SCSI-2, so that guests ask it for little.
        const STANDARD_INQUIRY: &[u8] = b"\0\x80\x02\x02\x1f\0\0\0Lacuna  USB stick       1.0 ";
        let (sectors, last) =
            (self.disk.size().min(Self::LARGEST) / SECTOR, std::mem::take(&mut self.sense));
        let first = u64::from(u32::from_be_bytes([cdb[2], cdb[3], cdb[4], cdb[5]]));
        let count = u64::from(u16::from_be_bytes([cdb[7], cdb[8]]));
        Ok(Data::Bytes(match cdb[0] {
            READ_10 | WRITE_10 if first + count > sectors => return Err(Sense::OUT_OF_RANGE),
            READ_10 | WRITE_10 if is_inward == (cdb[0] == READ_10) => {
                return Ok(Data::Disk { offset: first * SECTOR, len: to_usize(count * SECTOR) });
            }
            INQUIRY if cdb[1] & 1 != 0 => return Err(Sense::INVALID_FIELD),
            INQUIRY => STANDARD_INQUIRY.into(),
            REQUEST_SENSE => last.data(),
            READ_CAPACITY => (sectors.saturating_sub(1) << 32 | SECTOR).to_be_bytes().into(),
            MODE_SENSE_6 => vec![3, 0, 0, 0],
            MODE_SENSE_10 => vec![0, 6, 0, 0, 0, 0, 0, 0],
            TEST_UNIT_READY | START_STOP_UNIT | PREVENT_REMOVAL | VERIFY_10 | SYNCHRONIZE_CACHE => {
                Vec::new()
            }
            _ => return Err(Sense::UNKNOWN_COMMAND),
        }))
    }

    fn begin(&mut self, bytes: &[u8]) -> Option<Command> {
        let wrapper = CommandBlockWrapper::read_from_bytes(bytes)
            .ok()
            .filter(|it| it.signature == *b"USBC")?;
        let (is_inward, len) = (wrapper.flags & INWARD != 0, wrapper.len.get() as usize);
        let data = self.execute(wrapper.cdb, is_inward).and_then(|data| match data {
            Data::Disk { len: needed, .. } if needed > len => Err(Sense::INVALID_FIELD),
            data => Ok(data),
        });
        Some(Command { tag: wrapper.tag, is_inward, residue: len, expected: len, data })
    }

    /// Returns how many bytes were of use, or `None` if the disk has no room for them yet.
    fn move_data(&mut self, command: &mut Command, buffer: &mut [u8]) -> Option<usize> {
        let (offset, left) = match &mut command.data {
            Ok(Data::Disk { offset, len }) => (offset, len),
            Ok(Data::Bytes(bytes)) if command.is_inward => {
                return Some(
                    buffer.iter_mut().zip(bytes.drain(..)).map(|(to, from)| *to = from).count(),
                );
            }
            _ => return Some(0),
        };
        let len = buffer.len().min(*left);
        let outcome = match command.is_inward {
            true => self.disk.read_at(*offset, &mut buffer[..len]).or(Err(Sense::UNREADABLE)),
            false => match self.disk.write_at(*offset, &buffer[..len]) {
                Err(DiskError::NoSpace) => return None,
                written => written.or(Err(WRITE_ERROR)),
            },
        };
        (*offset, *left) = (*offset + len as u64, *left - len);
        Some(outcome.map(|()| len).unwrap_or_else(|sense| {
            command.data = Err(sense);
            0
        }))
    }
}

impl UsbDevice for UsbStick {
    fn describe(&self) -> UsbDescription {
        UsbDescription {
            product_id: 3,
            name: "USB stick",
            class: [0x08, 0x06, 0x50],
            report_descriptor: &[],
        }
    }

    fn control(&mut self, request: u8) -> Option<Vec<u8>> {
        const GET_MAX_LUN: u8 = 0xfe;
        const MASS_STORAGE_RESET: u8 = 0xff;
        if request == MASS_STORAGE_RESET {
            self.reset();
            return Some(Vec::new());
        }
        (request == GET_MAX_LUN).then(|| vec![0])
    }

    fn transfer(&mut self, endpoint: u8, data: &mut Vec<u8>) -> Option<TransferStatus> {
        let is_inward = endpoint & INWARD != 0;
        match self.command.take() {
            None if !is_inward => self.command = self.begin(data),
            Some(command) if command.expected == 0 && is_inward => {
                self.sense = command.data.as_ref().err().copied().unwrap_or_default();
                let residue = U32::new(command.residue.try_into().unwrap_or(0));
                let status = [u8::from(command.data.is_err())];
                return send(
                    &[b"USBS", command.tag.as_bytes(), residue.as_bytes(), &status].concat(),
                    data,
                );
            }
            Some(mut command) if command.expected > 0 && command.is_inward == is_inward => {
                let room = data.len().min(command.expected);
                let moved = self.move_data(&mut command, &mut data[..room]);
                let command = self.command.insert(command);
                self.retry_at = moved.is_none().then(|| Instant::now() + self.disk_wait.begin());
                let moved = moved?;
                self.disk_wait.end();
                // A short packet ends the data that goes to the guest.
                command.expected =
                    if is_inward && moved < room { 0 } else { command.expected - room };
                command.residue -= moved;
                data.truncate(if is_inward { moved } else { room });
            }
            _ => {}
        }
        if self.command.is_some() {
            return Some(TransferStatus::Done);
        }
        data.clear();
        Some(TransferStatus::Stalled)
    }

    fn due(&self) -> Option<Instant> {
        self.retry_at
    }

    fn reset(&mut self) {
        (self.command, self.retry_at, self.sense) = (None, None, Sense::default());
        self.disk_wait.end();
    }
}
