//! What a drive says of itself. The words are numbered as in ATA8-ACS.

use zerocopy::IntoBytes;

type Words = [u16; 256];

/// Its two top bits show that a word is valid.
const VALID: u16 = 1 << 14;

fn put_text(words: &mut [u16], text: &str) {
    let mut bytes = text.bytes().chain(std::iter::repeat(b' '));
    words.fill_with(|| u16::from_be_bytes([(); 2].map(|()| bytes.next().unwrap_or(b' '))));
}

/// Makes the last byte such that all sum to zero.
pub fn with_checksum(mut sector: Vec<u8>) -> Vec<u8> {
    let sum = sector.iter().fold(0_u8, |sum, byte| sum.wrapping_add(*byte));
    sector.last_mut().into_iter().for_each(|last| *last = sum.wrapping_neg());
    sector
}

fn finish(mut words: Words, serial_number: &str, model: &str) -> Vec<u8> {
    put_text(&mut words[10..20], serial_number);
    put_text(&mut words[23..27], "1.0");
    put_text(&mut words[27..47], model);
    // DMA and LBA, and their modes: Ultra DMA 5 is selected.
    words[49] = 1 << 11 | 1 << 9 | 1 << 8;
    words[50] = VALID;
    words[53] = 0x0006;
    words[63..69].copy_from_slice(&[0x0007, 0x0003, 120, 120, 120, 120]);
    words[88] = 0x203f;
    // SATA at all three speeds, and ATA-4 to ATA8-ACS.
    words[76] |= 0x000e;
    words[80] = 0x01f0;
    words[83] |= VALID;
    (words[84], words[87]) = (VALID, VALID);
    words[255] = 0x00a5;
    with_checksum(words.as_bytes().into())
}

pub fn disk(sectors: u64, serial_number: &str) -> Vec<u8> {
    const FLUSH_CACHE_AND_LBA48: u16 = 1 << 13 | 1 << 12 | 1 << 10;
    const NCQ: u16 = 1 << 8;
    let mut words: Words = [0; _];
    words[0] = 0x0040;
    // Cylinders, heads and sectors, which firmware still reads.
    words[1] = u16::try_from(sectors / (16 * 63)).unwrap_or(u16::MAX).clamp(1, 16383);
    (words[3], words[6]) = (16, 63);
    // READ MULTIPLE's largest and current block.
    (words[47], words[59]) = (0x8010, 0x0110);
    words[60..62].as_mut_bytes().copy_from_slice(&sectors.min(0x0fff_ffff).to_le_bytes()[..4]);
    (words[75], words[76]) = (31, NCQ);
    // No write outlives the session, so there is no cache for the guest to flush.
    (words[83], words[86]) = (FLUSH_CACHE_AND_LBA48, FLUSH_CACHE_AND_LBA48);
    words[100..104].as_mut_bytes().copy_from_slice(&sectors.to_le_bytes());
    // It does not rotate, so Windows will not defragment it into the scratch file.
    words[217] = 1;
    finish(words, serial_number, "Lacuna disk")
}

pub fn cdrom() -> Vec<u8> {
    const PACKET_AND_DEVICE_RESET: u16 = 1 << 4 | 1 << 9;
    let mut words: Words = [0; _];
    // ATAPI, a CD-ROM, removable, quick to ask for its packet, which has 12 bytes.
    words[0] = 2 << 14 | 5 << 8 | 1 << 7 | 2 << 5;
    (words[82], words[85]) = (PACKET_AND_DEVICE_RESET, PACKET_AND_DEVICE_RESET);
    finish(words, "", "Lacuna CD-ROM")
}
