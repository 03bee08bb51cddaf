//! A sparse extent, whose grains are compressed if it is stream-optimized.

use lacuna_erase::to_usize;
use miniz_oxide::inflate::decompress_slice_iter_to_slice;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};
use zeroize::Zeroizing;

use super::descriptor::{self, Descriptor};
use crate::file::ImageFile;
use crate::table_cache::TableCache;
use crate::{Disk, DiskError, Result, SECTOR, read_struct};

pub const MAGIC: &[u8] = b"KDMV";
const HAS_ZERO_GRAINS: u32 = 1 << 2;
const IS_COMPRESSED: u32 = 1 << 16;
/// The directory comes after the grains, and a footer says where.
const AT_END: u64 = u64::MAX;
const ENTRIES_PER_TABLE: u64 = 512;
const MAX_GRAIN: u64 = 2 << 20;
/// With the usual grains, that is 8 TiB.
const MAX_TABLES: u64 = 256 << 10;
/// So many tables are checked before the guest starts. Damage in the others shows when it reads them.
const SURVEYED_TABLES: usize = 2048;
/// A compressed grain follows its position in the disk, and its length.
const MARKER: u64 = 12;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct SparseHeader {
    magic: [u8; 4],
    _version: U32,
    flags: U32,
    /// These and the next are in sectors.
    size: U64,
    grain_size: U64,
    descriptor_offset: U64,
    descriptor_len: U64,
    entries_per_table: U32,
    _spare_directory_offset: U64,
    directory_offset: U64,
}

pub struct SparseExtent {
    file: ImageFile,
    pub size: u64,
    pub grain_size: u64,
    flags: u32,
    /// The sector of each table, or 0.
    directory: Vec<u32>,
    tables: TableCache,
    /// The last compressed grain's offset, and its content.
    held: Option<(u64, Zeroizing<Vec<u8>>)>,
}

fn bytes(sectors: U64) -> u64 {
    sectors.get().saturating_mul(SECTOR)
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))
}

impl SparseExtent {
    /// Also returns the descriptor in it, which is empty for a part of a split image.
    pub fn open(mut file: ImageFile) -> Result<(Self, Descriptor)> {
        file.require(0, SECTOR, "the VMDK header")?;
        let mut header: SparseHeader = read_struct(&mut file, 0)?;
        if header.magic != MAGIC {
            return Err(DiskError::Invalid(
                "it is not the sparse extent that its descriptor names",
            ));
        }
        if header.directory_offset == AT_END {
            let footer = file.size().saturating_sub(2 * SECTOR);
            header = read_struct(&mut file, footer)?;
            if header.magic != MAGIC {
                return Err(DiskError::Truncated("the footer"));
            }
        }
        let [size, grain_size] = [header.size, header.grain_size].map(bytes);
        let is_possible = (SECTOR..=MAX_GRAIN).contains(&grain_size)
            && u64::from(header.entries_per_table) == ENTRIES_PER_TABLE;
        let tables = is_possible.then(|| size.div_ceil(grain_size * ENTRIES_PER_TABLE));
        let tables = tables.filter(|it| (1..=MAX_TABLES).contains(it));
        let tables =
            tables.ok_or(DiskError::Invalid("its size or its grain size is impossible"))?;
        let directory =
            file.read_whole(bytes(header.directory_offset), 4 * tables, "the grain directory")?;
        let text_len = bytes(header.descriptor_len).min(descriptor::MAX_LEN);
        let text = file.read_whole(bytes(header.descriptor_offset), text_len, "the descriptor")?;
        let (flags, directory) = (header.flags.get(), words(&directory).collect());
        let mut extent = Self {
            file,
            size,
            grain_size,
            flags,
            directory,
            tables: TableCache::default(),
            held: None,
        };
        extent.survey()?;
        Ok((extent, descriptor::parse(&text)?))
    }

    /// Finds a truncation, by the grain that lies last in the file.
    fn survey(&mut self) -> Result<()> {
        let mut last = None;
        let tables = self.directory.iter().enumerate().filter(|(_, sector)| **sector != 0);
        for (index, &sector) in tables.rev().take(SURVEYED_TABLES) {
            let table = self.file.read_whole(
                u64::from(sector) * SECTOR,
                4 * ENTRIES_PER_TABLE,
                "a grain table",
            )?;
            last = last.max(words(&table).zip(index as u64 * ENTRIES_PER_TABLE..).max());
        }
        let Some((2.., grain)) = last else { return Ok(()) };
        let end = self.size.min((grain + 1) * self.grain_size);
        self.read(end - 1, &mut [0]).map(drop)
    }

    /// `piece` lies within one grain. Returns whether this extent has it, and not the image's parent.
    pub fn read(&mut self, position: u64, piece: &mut [u8]) -> Result<bool> {
        let (grain, within) = (position / self.grain_size, position % self.grain_size);
        let Some(&table @ 1..) = self.directory.get(to_usize(grain / ENTRIES_PER_TABLE)) else {
            return Ok(false);
        };
        let entry = u64::from(table) * SECTOR + 4 * (grain % ENTRIES_PER_TABLE);
        self.file.require(entry, 4, "a grain table")?;
        let offset = match words(self.tables.entry(&mut self.file, entry)?).next() {
            Some(0) | None => return Ok(false),
            Some(1) if self.flags & HAS_ZERO_GRAINS != 0 => {
                piece.fill(0);
                return Ok(true);
            }
            Some(sector) => u64::from(sector) * SECTOR,
        };
        if self.flags & IS_COMPRESSED == 0 {
            self.file.require(offset + within, piece.len() as u64, "data")?;
            return self.file.read_at(offset + within, piece).map(|()| true);
        }
        let content =
            self.inflate(offset)?.get(to_usize(within)..).and_then(|it| it.get(..piece.len()));
        piece
            .copy_from_slice(content.ok_or(DiskError::Invalid("a compressed grain is too short"))?);
        Ok(true)
    }

    fn inflate(&mut self, offset: u64) -> Result<&[u8]> {
        const DAMAGED: DiskError = DiskError::Invalid("a compressed grain does not decompress");
        if self.held.as_ref().is_none_or(|(held, _)| *held != offset) {
            let marker = self.file.read_whole(offset, MARKER, "compressed data")?;
            let len = words(&marker)
                .last()
                .map(u64::from)
                .filter(|it| *it <= 2 * self.grain_size + SECTOR);
            let input = Zeroizing::new(self.file.read_whole(
                offset + MARKER,
                len.ok_or(DAMAGED)?,
                "compressed data",
            )?);
            let mut output = Zeroizing::new(vec![0; to_usize(self.grain_size)]);
            let len = decompress_slice_iter_to_slice(
                &mut output,
                std::iter::once(&input[..]),
                true,
                false,
            );
            output.truncate(len.or(Err(DAMAGED))?);
            self.held = Some((offset, output));
        }
        Ok(self.held.as_ref().map_or(&[], |(_, content)| content))
    }
}
