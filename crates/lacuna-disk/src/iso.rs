//! Makes a small ISO 9660 file system (ECMA-119), with a few files and no folders.

const BLOCK: usize = 2048;
/// busybox finds no label on a disk that is too small for all its probes.
const SMALLEST: usize = 256 << 10;
const VOLUME: usize = 16;
const PATH_TABLES: [usize; 2] = [18, 19];
const ROOT: usize = 20;

fn little(number: usize) -> [u8; 4] {
    u32::try_from(number).unwrap_or(u32::MAX).to_le_bytes()
}

fn big(number: usize) -> [u8; 4] {
    u32::from_le_bytes(little(number)).to_be_bytes()
}

fn both_ways(number: usize) -> Vec<u8> {
    [little(number), big(number)].concat()
}

fn record(name: &[u8], block: usize, len: usize) -> Vec<u8> {
    const JANUARY_2000: [u8; 7] = [100, 1, 1, 0, 0, 0, 0];
    let flags = if block == ROOT { 2 } else { 0 };
    let mut record = [
        &[0; 2],
        &*both_ways(block),
        &both_ways(len),
        &JANUARY_2000,
        &[flags, 0, 0, 1, 0, 0, 1, little(name.len())[0]],
        name,
    ]
    .concat();
    record.resize(record.len().next_multiple_of(2), 0);
    record[0] = little(record.len())[0];
    record
}

/// The names are in order, and have at most one dot. Linux shows them in lower case.
pub fn make(label: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut image = vec![0; (ROOT + 1) * BLOCK];
    let mut listing = [record(b"\0", ROOT, BLOCK), record(b"\x01", ROOT, BLOCK)].concat();
    for (name, contents) in files {
        let (stem, ending) = name.split_once('.').unwrap_or((name, ""));
        let name = format!("{stem}.{ending};1").to_uppercase();
        listing.extend(record(name.as_bytes(), image.len() / BLOCK, contents.len()));
        image.extend(*contents);
        image.resize(image.len().next_multiple_of(BLOCK), 0);
    }
    image.resize(image.len().max(SMALLEST), 0);
    let pieces: [(usize, usize, &[u8]); 12] = [
        (VOLUME, 0, b"\x01CD001\x01"),
        (VOLUME, 8, &format!("{:32}{label:32}", "").into_bytes()),
        (VOLUME, 80, &both_ways(image.len() / BLOCK)),
        // One volume of one, the size of a block, and that of a path table.
        (VOLUME, 120, &[&[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0], &*both_ways(10)].concat()),
        (VOLUME, 140, &[little(PATH_TABLES[0]), [0; 4], big(PATH_TABLES[1])].concat()),
        (VOLUME, 156, &record(b"\0", ROOT, BLOCK)),
        (VOLUME, 190, &[b' '; 623]),
        (VOLUME, 881, &[1]),
        (VOLUME + 1, 0, b"\xffCD001\x01"),
        (PATH_TABLES[0], 0, &[&[1, 0], &little(ROOT)[..], &[1, 0]].concat()),
        (PATH_TABLES[1], 0, &[&[1, 0], &big(ROOT)[..], &[0, 1]].concat()),
        (ROOT, 0, &listing),
    ];
    for (block, offset, bytes) in pieces {
        image[block * BLOCK + offset..][..bytes.len()].copy_from_slice(bytes);
    }
    image
}
