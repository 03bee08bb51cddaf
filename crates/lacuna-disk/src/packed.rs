//! Unpacks a compressed image, which can only be read from its start, into an encrypted scratch file.

use std::cell::Cell;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};

use lacuna_erase::{PageBuffer, to_usize};
use liblzma::stream::{CONCATENATED, Stream};

use crate::file::ImageFile;
use crate::{BLOCK, Disk, DiskError, ImageHost, Overlay, PaddedDisk, Result};

const PIECE: usize = 1 << 20;
const LARGEST: u64 = 64 << 40;
/// Four times what `xz -9` needs. Without `--long`, zstd keeps to half of it by itself.
const MAX_DICTIONARY: u64 = 256 << 20;

#[derive(Clone, Copy)]
enum Packing {
    Xz,
    Gzip,
    Zstd,
    Zip,
}

const MAGICS: [(&[u8], Packing); 5] = [
    (b"\xfd7zXZ\0", Packing::Xz),
    (b"\x1f\x8b\x08", Packing::Gzip),
    (b"\x28\xb5\x2f\xfd", Packing::Zstd),
    // pzstd begins with a frame that others skip.
    (b"\x50\x2a\x4d\x18", Packing::Zstd),
    (b"PK\x03\x04", Packing::Zip),
];

fn packing(start: &[u8]) -> Option<Packing> {
    MAGICS.iter().find(|(magic, _)| start.starts_with(magic)).map(|it| it.1)
}

pub fn is_packed(start: &[u8]) -> bool {
    packing(start).is_some()
}

struct Cursor<'a> {
    file: ImageFile,
    position: &'a Cell<u64>,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(to_usize(self.file.len().saturating_sub(self.position.get())));
        self.file.read_at(self.position.get(), &mut buffer[..len]).map_err(io::Error::other)?;
        self.position.update(|it| it + len as u64);
        Ok(len)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.file.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.get().checked_add_signed(offset),
        };
        position.inspect(|it| self.position.set(*it)).ok_or(ErrorKind::InvalidInput.into())
    }
}

/// Returns any other file as it is. Of a zip archive, it takes the largest file.
pub fn unpack(file: ImageFile, start: &[u8], host: &mut dyn ImageHost) -> Result<ImageFile> {
    let Some(packing) = packing(start) else { return Ok(file) };
    let (len, position) = (file.len(), Cell::new(0));
    let input = BufReader::with_capacity(PIECE, Cursor { file, position: &position });
    let unpackable = |error: &dyn std::error::Error| DiskError::Unpackable(error.to_string());
    let mut archive;
    let mut stream: Box<dyn Read> = match packing {
        Packing::Xz => {
            let decoder = Stream::new_stream_decoder(MAX_DICTIONARY, CONCATENATED);
            Box::new(liblzma::bufread::XzDecoder::new_stream(
                input,
                decoder.map_err(|it| unpackable(&it))?,
            ))
        }
        Packing::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Packing::Zstd => Box::new(zstd::Decoder::with_buffer(input).map_err(|it| unpackable(&it))?),
        Packing::Zip => {
            archive = zip::ZipArchive::new(input).map_err(|it| unpackable(&it))?;
            let metadata = archive.metadata();
            let largest = (0..metadata.len())
                .max_by_key(|&index| metadata.entry(index).map_or(0, |it| it.size()));
            Box::new(archive.by_index(largest.unwrap_or(0)).map_err(|it| unpackable(&it))?)
        }
    };
    let (scratch, limits) = host.scratch().map_err(DiskError::Scratch)?;
    let zeros = Box::new(PaddedDisk { image: None, size: LARGEST });
    let mut unpacked = Overlay::new(zeros, scratch, limits).map_err(DiskError::Scratch)?;
    let (mut piece, mut size) = (PageBuffer::new(PIECE), 0);
    loop {
        let filled = io::copy(&mut stream.by_ref().take(PIECE as u64), &mut &mut piece[..]);
        let filled = to_usize(filled.map_err(|it| unpackable(&it))?);
        if filled == 0 {
            return Ok(ImageFile::unpacked(unpacked, size));
        }
        write_all_but_zeros(&mut unpacked, size, &piece[..filled])?;
        size += filled as u64;
        let percent = u8::try_from(position.get().saturating_mul(100) / len).unwrap_or(100);
        host.report_progress(percent).map_err(DiskError::Read)?;
    }
}

fn write_all_but_zeros(disk: &mut Overlay, offset: u64, bytes: &[u8]) -> Result<()> {
    let is_zero = Vec::from_iter(bytes.chunks(BLOCK).map(|block| *block == [0; BLOCK]));
    let mut start = 0;
    for run in is_zero.chunk_by(|first, second| first == second) {
        let end = bytes.len().min(start + run.len() * BLOCK);
        if !run[0] {
            disk.write_at(offset + start as u64, &bytes[start..end])?;
        }
        start = end;
    }
    Ok(())
}
