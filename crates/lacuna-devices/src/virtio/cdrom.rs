//! The SCSI and MMC commands of a drive that always holds one data disc.

use lacuna_erase::to_usize;

const BLOCK: u64 = 2048;

const TEST_UNIT_READY: u8 = 0x00;
const REQUEST_SENSE: u8 = 0x03;
const READ_6: u8 = 0x08;
const INQUIRY: u8 = 0x12;
const MODE_SENSE_6: u8 = 0x1a;
const START_STOP_UNIT: u8 = 0x1b;
const PREVENT_REMOVAL: u8 = 0x1e;
const READ_CAPACITY: u8 = 0x25;
const READ_10: u8 = 0x28;
const READ_TOC: u8 = 0x43;
const GET_CONFIGURATION: u8 = 0x46;
const GET_EVENT_STATUS: u8 = 0x4a;
const READ_DISC_INFORMATION: u8 = 0x51;
const MODE_SENSE_10: u8 = 0x5a;
const READ_16: u8 = 0x88;
const REPORT_LUNS: u8 = 0xa0;
const READ_12: u8 = 0xa8;

pub enum ScsiReply {
    Bytes(Vec<u8>),
    Disc { offset: u64, len: usize },
}

/// A sense key, and an additional sense code.
pub struct Sense(u8, u8);

impl Sense {
    const NONE: Self = Self(0x00, 0x00);
    pub const UNREADABLE: Self = Self(0x03, 0x11);
    const UNKNOWN_COMMAND: Self = Self(0x05, 0x20);
    const OUT_OF_RANGE: Self = Self(0x05, 0x21);
    const INVALID_FIELD: Self = Self(0x05, 0x24);
    const NO_SUCH_UNIT: Self = Self(0x05, 0x25);

    /// Sense data in the fixed format.
    pub fn data(&self) -> Vec<u8> {
        vec![0x70, 0, self.0, 0, 0, 0, 0, 10, 0, 0, 0, 0, self.1, 0, 0, 0, 0, 0]
    }
}

/// `is_drive` is false for any other unit of the target, which can only be asked what it is.
pub fn execute(is_drive: bool, disc_size: u64, command: &[u8; 32]) -> Result<ScsiReply, Sense> {
    let field = |at: usize, len: usize| {
        command[at..at + len].iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let blocks = u32::try_from(disc_size.div_ceil(BLOCK)).unwrap_or(u32::MAX);
    let read = |first: u64, count: u64| match first.checked_add(count) {
        Some(end) if end <= blocks.into() => {
            Ok(ScsiReply::Disc { offset: first * BLOCK, len: to_usize(count * BLOCK) })
        }
        _ => Err(Sense::OUT_OF_RANGE),
    };
    let (mut bytes, allowed) = match command[0] {
        INQUIRY => (inquiry(is_drive, command)?, field(3, 2)),
        REPORT_LUNS => ([[0, 0, 0, 8, 0, 0, 0, 0], [0; 8]].concat(), field(6, 4)),
        _ if !is_drive => return Err(Sense::NO_SUCH_UNIT),
        READ_6 => return read(field(1, 3) & 0x1f_ffff, (field(4, 1) + 255) % 256 + 1),
        READ_10 => return read(field(2, 4), field(7, 2)),
        READ_12 => return read(field(2, 4), field(6, 4)),
        READ_16 => return read(field(2, 8), field(10, 4)),
        TEST_UNIT_READY | START_STOP_UNIT | PREVENT_REMOVAL => (Vec::new(), 0),
        // Each failure came with its own sense data.
        REQUEST_SENSE => (Sense::NONE.data(), field(4, 1)),
        READ_CAPACITY => ([blocks.saturating_sub(1), 2048].map(u32::to_be_bytes).concat(), 8),
        MODE_SENSE_6 => ([&[25, 0, 0x80, 0], &capabilities(command)?[..]].concat(), field(4, 1)),
        MODE_SENSE_10 => (sized(&[&[0, 0x80, 0, 0, 0, 0], &capabilities(command)?]), field(7, 2)),
        READ_TOC => (table_of_contents(blocks, command)?, field(7, 2)),
        GET_CONFIGURATION => (configuration(), field(7, 2)),
        GET_EVENT_STATUS => (event_status(command), field(7, 2)),
        // A complete disc, with one session of one track.
        READ_DISC_INFORMATION => (sized(&[&[0x0e, 1, 1, 1, 1, 0x20], &[0; 26]]), field(7, 2)),
        _ => return Err(Sense::UNKNOWN_COMMAND),
    };
    bytes.truncate(to_usize(allowed));
    Ok(ScsiReply::Bytes(bytes))
}

/// Joins the parts, after two bytes that give their length.
fn sized(parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&body.len().to_be_bytes()[6..], &body].concat()
}

fn inquiry(is_drive: bool, command: &[u8; 32]) -> Result<Vec<u8>, Sense> {
    let kind = if is_drive { 0x05 } else { 0x7f };
    match (command[1] & 1 != 0, command[2]) {
        (false, 0) => {
            Ok([&[kind, 0x80, 5, 2, 31, 0, 0, 0], &b"Lacuna  CD-ROM          1.0 "[..]].concat())
        }
        // The list of vital product data pages, which holds only itself.
        (true, 0) => Ok(vec![kind, 0, 0, 1, 0]),
        _ => Err(Sense::INVALID_FIELD),
    }
}

/// The only mode page: a tray that locks, in a drive that writes nothing.
fn capabilities(command: &[u8; 32]) -> Result<[u8; 22], Sense> {
    const PAGE: u8 = 0x2a;
    const ALL_PAGES: u8 = 0x3f;
    let mut page = [0; 22];
    page[..7].copy_from_slice(&[PAGE, 20, 0, 0, 0, 0, 0x21]);
    matches!(command[2] & 0x3f, PAGE | ALL_PAGES).then_some(page).ok_or(Sense::INVALID_FIELD)
}

fn table_of_contents(blocks: u32, command: &[u8; 32]) -> Result<Vec<u8>, Sense> {
    const LEAD_OUT: u8 = 0xaa;
    let track = |number: u8, block: u32| {
        let address = if command[1] & 2 == 0 {
            block.to_be_bytes()
        } else {
            // Minutes, seconds and frames, after a gap of two seconds.
            let frames = block.saturating_add(150);
            [0, frames / 4500, frames / 75 % 60, frames % 75]
                .map(|part| u8::try_from(part).unwrap_or(u8::MAX))
        };
        [[0, 0x14, number, 0], address].concat()
    };
    // Old drivers put the format in the control byte.
    match (command[2] & 0x0f | command[9] >> 6, command[6]) {
        (0, 0 | 1) => Ok(sized(&[&[1, 1], &track(1, 0), &track(LEAD_OUT, blocks)])),
        (0, LEAD_OUT) => Ok(sized(&[&[1, 1], &track(LEAD_OUT, blocks)])),
        (1, _) => Ok(sized(&[&[1, 1], &track(1, 0)])),
        _ => Err(Sense::INVALID_FIELD),
    }
}

/// The current profile, and a list that holds only that one.
fn configuration() -> Vec<u8> {
    const CD_ROM: u8 = 0x08;
    vec![0, 0, 0, 12, 0, 0, 0, CD_ROM, 0, 0, 0x03, 4, 0, CD_ROM, 1, 0]
}

fn event_status(command: &[u8; 32]) -> Vec<u8> {
    const MEDIA_CLASS: u8 = 4;
    const NO_EVENT: u8 = 0x80;
    const PRESENT: u8 = 2;
    let supported = 1 << MEDIA_CLASS;
    if command[4] & supported == 0 {
        sized(&[&[NO_EVENT, supported]])
    } else {
        sized(&[&[MEDIA_CLASS, supported, 0, PRESENT, 0, 0]])
    }
}
