//! The SCSI and MMC commands of a drive that always holds one data disc.

use std::ops::Range;

use lacuna_erase::to_usize;
use zerocopy::{Immutable, IntoBytes};

const BLOCK: u32 = 2048;

const TEST_UNIT_READY: u64 = 0x00;
const REQUEST_SENSE: u64 = 0x03;
const READ_6: u64 = 0x08;
const INQUIRY: u64 = 0x12;
const MODE_SENSE_6: u64 = 0x1a;
const START_STOP_UNIT: u64 = 0x1b;
const PREVENT_REMOVAL: u64 = 0x1e;
const READ_CAPACITY: u64 = 0x25;
const READ_10: u64 = 0x28;
const SEEK: u64 = 0x2b;
const READ_TOC: u64 = 0x43;
const GET_CONFIGURATION: u64 = 0x46;
const GET_EVENT_STATUS: u64 = 0x4a;
const READ_DISC_INFORMATION: u64 = 0x51;
const MODE_SENSE_10: u64 = 0x5a;
const READ_16: u64 = 0x88;
const REPORT_LUNS: u64 = 0xa0;
const READ_12: u64 = 0xa8;
const SET_CD_SPEED: u64 = 0xbb;

const WRITE_PROTECTED: u8 = 0x80;
const MODE_HEADER_6: &[u8] = &[25, 0, WRITE_PROTECTED, 0];
/// Without its length.
const MODE_HEADER_10: &[u8] = &[0, WRITE_PROTECTED, 0, 0, 0, 0];

/// A field of a command descriptor block: its bytes, which are big-endian, and the bits of them.
struct Field(Range<usize>, u64);

const OPERATION_CODE: Field = Field(0..1, 0xff);
// The logical block address, and the transfer or allocation length, by the size of the command.
const LBA_6: Field = Field(1..4, 0x1f_ffff);
const LBA_10_AND_12: Field = Field(2..6, 0xffff_ffff);
const LBA_16: Field = Field(2..10, u64::MAX);
const LENGTH_6: Field = Field(4..5, 0xff);
const LENGTH_10: Field = Field(7..9, 0xffff);
const LENGTH_12: Field = Field(6..10, 0xffff_ffff);
const LENGTH_16: Field = Field(10..14, 0xffff_ffff);
const INQUIRY_EVPD: Field = Field(1..2, 0x01);
const INQUIRY_PAGE_CODE: Field = Field(2..3, 0xff);
const INQUIRY_LENGTH: Field = Field(3..5, 0xffff);
const MODE_PAGE_CODE: Field = Field(2..3, 0x3f);
const TOC_MSF: Field = Field(1..2, 0x02);
const TOC_FORMAT: Field = Field(2..3, 0x0f);
const TOC_TRACK_NUMBER: Field = Field(6..7, 0xff);
/// Old drivers put the format in the control byte.
const TOC_OLD_FORMAT: Field = Field(9..10, 0xc0);
const NOTIFICATION_CLASS_REQUEST: Field = Field(4..5, 0xff);

impl Field {
    fn of(self, cdb: &[u8; 32]) -> u64 {
        let bytes = cdb[self.0].iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        (bytes & self.1) >> self.1.trailing_zeros()
    }
}

/// Sense data in the fixed format.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct SenseData {
    response_code: u8,
    obsolete: u8,
    sense_key: u8,
    information: [u8; 4],
    additional_length: u8,
    command_information: [u8; 4],
    asc: u8,
    ascq: u8,
    fru_code: u8,
    sense_key_specific: [u8; 3],
}

pub enum ScsiReply {
    Bytes(Vec<u8>),
    Disc { offset: u64, len: usize },
}

/// A sense key, and an additional sense code.
#[derive(Clone, Copy, Default)]
pub struct Sense(pub u8, pub u8);

impl Sense {
    pub const UNREADABLE: Self = Self(0x03, 0x11);
    pub const UNKNOWN_COMMAND: Self = Self(0x05, 0x20);
    pub const OUT_OF_RANGE: Self = Self(0x05, 0x21);
    pub const INVALID_FIELD: Self = Self(0x05, 0x24);
    const NO_SUCH_UNIT: Self = Self(0x05, 0x25);

    pub fn data(&self) -> Vec<u8> {
        const CURRENT_ERROR: u8 = 0x70;
        let data = SenseData {
            response_code: CURRENT_ERROR,
            additional_length: 10,
            ..SenseData::default()
        };
        SenseData { sense_key: self.0, asc: self.1, ..data }.as_bytes().into()
    }
}

/// `is_drive` is false for any other unit of the target, which can only be asked what it is. `last` is the
/// failure that the guest has not been told of.
pub fn execute(
    is_drive: bool,
    disc_size: u64,
    last: Sense,
    cdb: &[u8; 32],
) -> Result<ScsiReply, Sense> {
    /// A list of 8 bytes, which are LUN 0.
    const LUN_LIST: [[u8; 8]; 2] = [[0, 0, 0, 8, 0, 0, 0, 0], [0; 8]];
    /// A complete disc for unrestricted use, with one session of one track.
    const DISC_INFORMATION: &[&[u8]] = &[&[0x0e, 1, 1, 1, 1, 0x20], &[0; 26]];
    let block = u64::from(BLOCK);
    let blocks = u32::try_from(disc_size.div_ceil(block)).unwrap_or(u32::MAX);
    let read = |first: u64, count: u64| match first.checked_add(count) {
        Some(end) if end <= blocks.into() => {
            Ok(ScsiReply::Disc { offset: first * block, len: to_usize(count * block) })
        }
        _ => Err(Sense::OUT_OF_RANGE),
    };
    let (mut bytes, allocation_length) = match OPERATION_CODE.of(cdb) {
        INQUIRY => (inquiry(is_drive, cdb)?, INQUIRY_LENGTH.of(cdb)),
        REPORT_LUNS => (LUN_LIST.concat(), LENGTH_12.of(cdb)),
        _ if !is_drive => return Err(Sense::NO_SUCH_UNIT),
        // A length of 0 means 256.
        READ_6 => return read(LBA_6.of(cdb), (LENGTH_6.of(cdb) + 255) % 256 + 1),
        READ_10 => return read(LBA_10_AND_12.of(cdb), LENGTH_10.of(cdb)),
        READ_12 => return read(LBA_10_AND_12.of(cdb), LENGTH_12.of(cdb)),
        READ_16 => return read(LBA_16.of(cdb), LENGTH_16.of(cdb)),
        TEST_UNIT_READY | START_STOP_UNIT | PREVENT_REMOVAL | SEEK | SET_CD_SPEED => {
            (Vec::new(), 0)
        }
        REQUEST_SENSE => (last.data(), LENGTH_6.of(cdb)),
        READ_CAPACITY => ([blocks.saturating_sub(1), BLOCK].map(u32::to_be_bytes).concat(), 8),
        MODE_SENSE_6 => ([MODE_HEADER_6, &capabilities(cdb)?].concat(), LENGTH_6.of(cdb)),
        MODE_SENSE_10 => (sized(&[MODE_HEADER_10, &capabilities(cdb)?]), LENGTH_10.of(cdb)),
        READ_TOC => (table_of_contents(blocks, cdb)?, LENGTH_10.of(cdb)),
        GET_CONFIGURATION => (configuration(blocks), LENGTH_10.of(cdb)),
        GET_EVENT_STATUS => (event_status(cdb), LENGTH_10.of(cdb)),
        READ_DISC_INFORMATION => (sized(DISC_INFORMATION), LENGTH_10.of(cdb)),
        _ => return Err(Sense::UNKNOWN_COMMAND),
    };
    bytes.truncate(to_usize(allocation_length));
    Ok(ScsiReply::Bytes(bytes))
}

/// Joins the parts, after two bytes that give their length.
fn sized(parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&body.len().to_be_bytes()[6..], &body].concat()
}

fn inquiry(is_drive: bool, cdb: &[u8; 32]) -> Result<Vec<u8>, Sense> {
    const TYPE_ROM: u8 = 0x05;
    const TYPE_NO_LUN: u8 = 0x7f;
    const REMOVABLE: u8 = 0x80;
    const SPC_3: u8 = 5;
    const RESPONSE_DATA_FORMAT: u8 = 2;
    const VENDOR_PRODUCT_REVISION: &[u8] = b"Lacuna  CD-ROM          1.0 ";
    let kind = if is_drive { TYPE_ROM } else { TYPE_NO_LUN };
    let header = [kind, REMOVABLE, SPC_3, RESPONSE_DATA_FORMAT, 31, 0, 0, 0];
    match (INQUIRY_EVPD.of(cdb), INQUIRY_PAGE_CODE.of(cdb)) {
        (0, 0) => Ok([&header, VENDOR_PRODUCT_REVISION].concat()),
        // The list of vital product data pages, which holds only itself.
        (1, 0) => Ok(vec![kind, 0, 0, 1, 0]),
        _ => Err(Sense::INVALID_FIELD),
    }
}

/// The only mode page: a tray that locks, in a drive that writes nothing.
fn capabilities(cdb: &[u8; 32]) -> Result<Vec<u8>, Sense> {
    const PAGE: u8 = 0x2a;
    const ALL_PAGES: u8 = 0x3f;
    const TRAY: u8 = 1 << 5;
    const LOCK: u8 = 1;
    let page = [&[PAGE, 20, 0, 0, 0, 0, TRAY | LOCK][..], &[0; 15]].concat();
    let is_wanted = [PAGE, ALL_PAGES].map(u64::from).contains(&MODE_PAGE_CODE.of(cdb));
    is_wanted.then_some(page).ok_or(Sense::INVALID_FIELD)
}

fn table_of_contents(blocks: u32, cdb: &[u8; 32]) -> Result<Vec<u8>, Sense> {
    const LEAD_OUT: u8 = 0xaa;
    const ADR_CONTROL_DATA: u8 = 0x14;
    const FIRST_AND_LAST: &[u8] = &[1, 1];
    const TOC: u64 = 0;
    const SESSION_INFO: u64 = 1;
    let track = |number: u8, block: u32| {
        let address = if TOC_MSF.of(cdb) == 0 {
            block.to_be_bytes()
        } else {
            // Minutes, seconds and frames, after a gap of two seconds.
            let frames = block.saturating_add(150);
            [0, frames / 4500, frames / 75 % 60, frames % 75]
                .map(|part| u8::try_from(part).unwrap_or(u8::MAX))
        };
        [[0, ADR_CONTROL_DATA, number, 0], address].concat()
    };
    match (TOC_FORMAT.of(cdb) | TOC_OLD_FORMAT.of(cdb), u8::try_from(TOC_TRACK_NUMBER.of(cdb))) {
        (TOC, Ok(0 | 1)) => Ok(sized(&[FIRST_AND_LAST, &track(1, 0), &track(LEAD_OUT, blocks)])),
        (TOC, Ok(LEAD_OUT)) => Ok(sized(&[FIRST_AND_LAST, &track(LEAD_OUT, blocks)])),
        (SESSION_INFO, _) => Ok(sized(&[FIRST_AND_LAST, &track(1, 0)])),
        _ => Err(Sense::INVALID_FIELD),
    }
}

/// The current profile, and a list that holds only that one.
fn configuration(blocks: u32) -> Vec<u8> {
    const CD_ROM: u8 = 0x08;
    const DVD_ROM: u8 = 0x10;
    const PERSISTENT_AND_CURRENT: u8 = 0x03;
    // A CD holds 80 minutes.
    let profile = if blocks > 80 * 60 * 75 { DVD_ROM } else { CD_ROM };
    let feature_header = [0, 0, 0, 12, 0, 0, 0, profile];
    let profile_list = [0, 0, PERSISTENT_AND_CURRENT, 4, 0, profile, 1, 0];
    [feature_header, profile_list].concat()
}

fn event_status(cdb: &[u8; 32]) -> Vec<u8> {
    const MEDIA_CLASS: u8 = 4;
    const NO_EVENT: u8 = 0x80;
    const PRESENT: u8 = 2;
    let supported = 1 << MEDIA_CLASS;
    if NOTIFICATION_CLASS_REQUEST.of(cdb) & u64::from(supported) == 0 {
        sized(&[&[NO_EVENT, supported]])
    } else {
        sized(&[&[MEDIA_CLASS, supported, 0, PRESENT, 0, 0]])
    }
}
