//! Reads and checks a qcow2 image's header, as QEMU's `docs/interop/qcow2.rst` describes it.

use std::mem::offset_of;

use lacuna_erase::to_usize;

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use crate::file::ImageFile;
use crate::{Disk, DiskError, Result, SECTOR, read_struct};

pub const MAGIC: &[u8] = b"QFI\xfb";

const VERSION_2_LEN: usize = offset_of!(RawHeader, incompatible_features);
const VERSION_3_LEN: usize = offset_of!(RawHeader, compression_type);
/// QEMU's own limits.
const MAX_L1_ENTRIES: u64 = 4 << 20;
const MAX_BACKING_NAME: usize = 1023;

const DIRTY: u64 = 1 << 0;
const CORRUPT: u64 = 1 << 1;
const EXTERNAL_DATA: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;
const EXTENDED_L2: u64 = 1 << 4;

const LUKS: u32 = 2;
const LUKS_EXTENSION: u32 = 0x0537_be77;
const BACKING_FORMAT_EXTENSION: u32 = 0xe279_2aca;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct RawHeader {
    _magic: U32,
    version: U32,
    backing_file_offset: U64,
    backing_file_size: U32,
    cluster_bits: U32,
    size: U64,
    crypt_method: U32,
    l1_size: U32,
    l1_table_offset: U64,
    _refcounts_and_snapshots: [u8; 24],
    incompatible_features: U64,
    _other_features_and_refcount_order: [u8; 20],
    header_length: U32,
    compression_type: u8,
}

#[derive(Clone, Copy)]
pub enum Compression {
    Deflate,
    Zstd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BackingFormat {
    Raw,
    Qcow2,
}

pub struct Backing {
    pub name: Vec<u8>,
    pub format: Option<BackingFormat>,
}

pub struct Qcow2Header {
    pub size: u64,
    pub cluster_bits: u32,
    pub l1_offset: u64,
    pub extended_l2: bool,
    pub compression: Compression,
    pub backing: Option<Backing>,
    /// The offset and the length of its LUKS header.
    pub luks: Option<[u64; 2]>,
}

impl Qcow2Header {
    pub fn read(file: &mut ImageFile) -> Result<Self> {
        if !file.holds(0, VERSION_2_LEN as u64) {
            return Err(DiskError::Truncated("the qcow2 header"));
        }
        let raw: RawHeader = read_struct(file, 0)?;
        let (features, header_len) = match raw.version.get() {
            1 => return Err(DiskError::OtherFormat("qcow version 1")),
            2 => (0, VERSION_2_LEN),
            3 => (
                raw.incompatible_features.get(),
                (raw.header_length.get() as usize).max(VERSION_3_LEN),
            ),
            other => return Err(DiskError::Unsupported(format!("qcow version {other}"))),
        };
        if !file.holds(0, header_len as u64) {
            return Err(DiskError::Truncated("the qcow2 header"));
        }
        if ![0, LUKS].contains(&raw.crypt_method.get()) {
            return Err(DiskError::Encrypted);
        }
        check_features(features)?;
        let compression = match if header_len > VERSION_3_LEN { raw.compression_type } else { 0 } {
            0 => Compression::Deflate,
            1 => Compression::Zstd,
            other => return Err(DiskError::Unsupported(format!("compression type {other}"))),
        };
        let mut header = Self {
            size: raw.size.get() / SECTOR * SECTOR,
            cluster_bits: raw.cluster_bits.get(),
            l1_offset: raw.l1_table_offset.get(),
            extended_l2: features & EXTENDED_L2 != 0,
            compression,
            backing: None,
            luks: None,
        };
        header.check_geometry(raw.l1_size.into(), file)?;
        if header_len as u64 > header.cluster_size() {
            return Err(DiskError::Damaged("its header is longer than a cluster"));
        }
        let name_offset = raw.backing_file_offset.get();
        let name_len = raw.backing_file_size.get() as usize;
        if name_offset != 0 && name_len != 0 {
            if name_len > MAX_BACKING_NAME || name_offset > header.cluster_size() {
                return Err(DiskError::Damaged("its backing file's name lies outside the header"));
            }
            header.backing = Some(read_backing(file, header_len, name_offset, name_len)?);
        }
        if raw.crypt_method == LUKS {
            let cluster = file.read_whole(0, header.cluster_size(), "the qcow2 header")?;
            let place = extension(&cluster[header_len..], LUKS_EXTENSION)?
                .and_then(|it| <[U64; 2]>::read_from_bytes(it).ok());
            header.luks =
                Some(place.ok_or(DiskError::Damaged("it has no LUKS header"))?.map(U64::get));
        }
        Ok(header)
    }

    fn check_geometry(&self, l1_entries: u64, file: &ImageFile) -> Result<()> {
        let smallest_cluster_bits = if self.extended_l2 { 14 } else { 9 };
        if !(smallest_cluster_bits..=21).contains(&self.cluster_bits) {
            return Err(DiskError::Damaged("its cluster size is impossible"));
        }
        if l1_entries > MAX_L1_ENTRIES {
            return Err(DiskError::Damaged("its L1 table is too large"));
        }
        if l1_entries < self.l1_entries() {
            return Err(DiskError::Damaged("its L1 table is too small for its virtual size"));
        }
        if self.size == 0 {
            return Err(DiskError::Damaged("its virtual size is zero"));
        }
        if self.l1_offset == 0 || !self.l1_offset.is_multiple_of(self.cluster_size()) {
            return Err(DiskError::Damaged("its L1 table is misplaced"));
        }
        if !file.holds(self.l1_offset, l1_entries * 8) {
            return Err(DiskError::Truncated("the L1 table"));
        }
        Ok(())
    }

    pub fn cluster_size(&self) -> u64 {
        1 << self.cluster_bits
    }

    pub fn l2_entry_size(&self) -> u64 {
        if self.extended_l2 { 16 } else { 8 }
    }

    /// How many of the guest's bytes one L2 table maps.
    pub fn l2_span(&self) -> u64 {
        (self.cluster_size() / self.l2_entry_size()) << self.cluster_bits
    }

    /// The L1 entries that the virtual size needs.
    pub fn l1_entries(&self) -> u64 {
        self.size.div_ceil(self.l2_span())
    }
}

fn check_features(features: u64) -> Result<()> {
    // A dirty image has stale reference counts, which a reader never looks at.
    let unknown = features & !(DIRTY | CORRUPT | EXTERNAL_DATA | COMPRESSION_TYPE | EXTENDED_L2);
    if unknown != 0 {
        Err(DiskError::Unsupported(format!(
            "an unknown feature (bit {})",
            unknown.trailing_zeros()
        )))
    } else if features & EXTERNAL_DATA != 0 {
        Err(DiskError::Unsupported("an external data file".into()))
    } else if features & CORRUPT != 0 {
        Err(DiskError::Damaged("it is marked as corrupt"))
    } else {
        Ok(())
    }
}

fn read_backing(
    file: &mut ImageFile,
    header_len: usize,
    name_offset: u64,
    name_len: usize,
) -> Result<Backing> {
    if !file.holds(name_offset, name_len as u64) {
        return Err(DiskError::Truncated("the backing file's name"));
    }
    let mut area = vec![0; to_usize(name_offset) + name_len];
    file.read_at(0, &mut area)?;
    let (head, name) = area.split_at(to_usize(name_offset));
    // Any other format is recognised by its content.
    let format =
        match extension(head.get(header_len..).unwrap_or_default(), BACKING_FORMAT_EXTENSION)? {
            Some(b"raw") => Some(BackingFormat::Raw),
            Some(b"qcow2") => Some(BackingFormat::Qcow2),
            _ => None,
        };
    Ok(Backing { name: name.to_vec(), format })
}

fn extension(mut extensions: &[u8], wanted: u32) -> Result<Option<&[u8]>> {
    // Each extension begins with its type and its length.
    while let Ok(([kind, len], rest)) = <[U32; 2]>::read_from_prefix(extensions)
        && kind != 0
    {
        let len = len.get() as usize;
        let data = rest.get(..len).ok_or(DiskError::Damaged("a header extension is too long"))?;
        if kind == wanted {
            return Ok(Some(data));
        }
        extensions = rest.get(len.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(None)
}
