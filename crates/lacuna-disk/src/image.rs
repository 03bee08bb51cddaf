//! Recognises an image by its content, and opens its chain of backing files.

use std::fs::File;
use std::io;

use crate::file::ImageFile;
use crate::qcow2::{self, Qcow2};
use crate::{Disk, DiskError, MAX_CHAIN, OpenError, Result};

/// Opens the backing file that the previously opened file names. The name is the image's own, and
/// so is hostile.
pub type OpenBacking<'a> = dyn FnMut(&[u8]) -> io::Result<File> + 'a;

const OTHER_FORMATS: [(usize, &[u8], &str); 8] = [
    (0x40, b"\x7f\x10\xda\xbe", "VDI"),
    (0, b"KDMV", "VMDK"),
    (0, b"COWD", "VMDK"),
    (0, b"# Disk DescriptorFile", "VMDK"),
    (0, b"vhdxfile", "VHDX"),
    (0, b"conectix", "VHD"),
    (0, b"QED\0", "QED"),
    (0, b"WithouFreSpacExt", "Parallels"),
];

const ARCHIVES: [(&[u8], &str); 6] = [
    (b"\xfd7zXZ\0", "xz"),
    (b"\x1f\x8b\x08", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"BZh91AY&SY", "bzip2"),
    (b"PK\x03\x04", "zip"),
    (b"7z\xbc\xaf\x27\x1c", "7-Zip"),
];

enum Layer {
    Raw(ImageFile),
    Qcow2(Box<Qcow2>),
}

/// Opens a raw, ISO or qcow2 image for reading.
pub fn open(file: File, open_backing: &mut OpenBacking) -> Result<Box<dyn Disk>, OpenError> {
    let mut overlays: Vec<Box<Qcow2>> = Vec::new();
    let mut next = Some((file, None));
    let mut disk: Option<Box<dyn Disk>> = None;
    while let Some((file, format)) = next.take() {
        let layer = overlays.len();
        let blame = |layer, cause| OpenError { layer, cause };
        match open_layer(file, format).map_err(|cause| blame(layer, cause))? {
            Layer::Raw(raw) => disk = Some(Box::new(raw)),
            Layer::Qcow2(image) => {
                if let Some(backing) = &image.header.backing {
                    if layer == MAX_CHAIN {
                        return Err(blame(0, DiskError::ChainTooLong));
                    }
                    let file = open_backing(&backing.name);
                    next =
                        Some((file.map_err(|e| blame(layer, DiskError::Read(e)))?, backing.format));
                }
                overlays.push(image);
            }
        }
    }
    while let Some(mut image) = overlays.pop() {
        image.base = disk;
        disk = Some(image);
    }
    disk.ok_or(OpenError { layer: 0, cause: DiskError::Empty })
}

fn open_layer(file: File, declared: Option<qcow2::BackingFormat>) -> Result<Layer> {
    let mut file = ImageFile::new(file)?;
    if file.len() == 0 {
        return Err(DiskError::Empty);
    }
    // A raw backing file is never recognised by its content: a guest wrote that, and may have forged a header.
    if declared == Some(qcow2::BackingFormat::Raw) {
        return Ok(Layer::Raw(file));
    }
    let mut start = [0; 512];
    file.read_at(0, &mut start)?;
    if start.starts_with(qcow2::MAGIC) {
        return Ok(Layer::Qcow2(Box::new(Qcow2::open(file)?)));
    }
    if declared == Some(qcow2::BackingFormat::Qcow2) {
        return Err(DiskError::Damaged(
            "its overlay says that it is qcow2, but it has no such header",
        ));
    }
    let mut others = OTHER_FORMATS.iter();
    if let Some((.., name)) = others.find(|(at, magic, _)| start[*at..].starts_with(magic)) {
        return Err(DiskError::OtherFormat(name));
    }
    if let Some((_, name)) = ARCHIVES.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(DiskError::Packed(name));
    }
    Ok(Layer::Raw(file))
}
