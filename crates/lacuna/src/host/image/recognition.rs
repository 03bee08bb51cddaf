//! Tells a disk image from any other file of the user's, which an image or a profile must not get unasked.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use lacuna_erase::PageBuffer;

const ENDINGS: [&str; 10] =
    ["qcow2", "qcow", "img", "iso", "raw", "vmdk", "vdi", "vhd", "vhdx", "ova"];

/// Each is an offset, and the bytes that a kind of image has there.
const SIGNATURES: [(usize, &[u8]); 6] = [
    (0, b"QFI\xfb"),
    (0x8000, b"\x01CD001"),
    (0, b"XFSB"),
    (0x1_0040, b"_BHRfS_M"),
    // SquashFS and EROFS.
    (0, b"hsqs"),
    (1024, b"\xe2\xe1\xf5\xe0"),
];
/// A boot sector, which GPT, FAT and NTFS have too, and ext2 to ext4. Any file can have two bytes by chance,
/// so it must also be whole sectors.
const SHORT_SIGNATURES: [(usize, &[u8]); 2] = [(510, b"\x55\xaa"), (1080, b"\x53\xef")];
/// Whole pages, for a direct read.
const START: usize = 68 << 10;

/// `path` has no links, since a link's name says nothing of its target.
pub fn is_named_as_disk_image(path: &Path) -> bool {
    path.extension().is_some_and(|it| ENDINGS.iter().any(|ending| it.eq_ignore_ascii_case(ending)))
}

/// By its name, or else by its first bytes.
pub fn is_disk_image(path: &Path, file: &File) -> bool {
    is_named_as_disk_image(path) || has_signature(file)
}

fn has_signature(file: &File) -> bool {
    let mut start = PageBuffer::new(START);
    let len = file.read_at(&mut start, 0).unwrap_or(0);
    let has = |(offset, bytes): &(usize, &[u8])| {
        start[..len].get(*offset..).is_some_and(|rest| rest.starts_with(bytes))
    };
    let is_whole_sectors = file.metadata().is_ok_and(|it| it.len().is_multiple_of(512));
    SIGNATURES.iter().any(has) || is_whole_sectors && SHORT_SIGNATURES.iter().any(has)
}
